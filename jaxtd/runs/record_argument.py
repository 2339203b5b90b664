"""From the `record`, `every` and `reduce` arguments to a `Recorder`."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from jaxtd.core import Agent
from jaxtd.core.fields import require_count
from jaxtd.runs.budget import Budget
from jaxtd.runs.measures import FINALS, MEASURES, TABLES, Measure, UsersMeasure, table_of
from jaxtd.runs.outcome import TOTALS
from jaxtd.runs.recorder import Recorder

RESERVED = ("agent", "run", "episode", "step", "state", "action", "finished", "q", "v", *TOTALS)
"""Names that every result may have its own use for."""


def parse_record(
    record: Any, agents: Iterable[Agent], budget: Budget, every: Any = None, reduce: Any = False
) -> Recorder:
    """Check the arguments. By default, returns, lengths and the final tables are recorded."""
    if reduce not in (True, False):
        raise TypeError(f"reduce must be True or False, not {reduce!r}")
    every = every if every is None else require_count("every", every)
    clock = budget.unit if every else "episodes"
    if reduce and clock != budget.unit:
        raise ValueError(
            "reduce=True under steps= needs every=...: runs end different numbers of episodes"
        )
    learned = sorted({table_of(agent) for agent in agents} & TABLES.keys())
    if record is None:
        record = ("episode_return", "episode_length", *["reward"] * (clock == "steps"), *learned)
    wanted: dict[str, Any] = {}
    for name, measure in _entries(record):
        if name in wanted:
            raise ValueError(f"record: {name!r} is given twice")
        if name in TABLES and not measure and name not in learned:
            raise ValueError(f"record: no agent here learns {name!r}; they learn {learned}")
        wanted[name] = measure
    if isinstance(wanted.get("greedy_return"), Measure):
        wanted.setdefault("greedy_truncated", MEASURES["greedy_truncated"])
    measures = tuple((name, wanted[name]) for name in sorted(wanted) if wanted[name])
    finals = tuple(name for name in FINALS if name in wanted and not wanted[name])
    return Recorder(measures, finals, clock, every, bool(reduce))


def _entries(record: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(record, str):
        if record not in (*MEASURES, *FINALS):
            raise ValueError(
                f"record: unknown name {record!r}. Choose from {', '.join([*MEASURES, *FINALS])}, "
                "or give a function of a td.Episode"
            )
        yield record, MEASURES.get(record)
    elif isinstance(record, Mapping):
        yield from (_named(name, function) for name, function in record.items())
    elif callable(record):
        yield _named(getattr(record, "__name__", None), record)
    elif isinstance(record, Iterable):
        for item in record:
            yield from _entries(item)
    else:
        raise TypeError(f"record must hold names and functions of a td.Episode, not {record!r}")


def _named(name: Any, function: Any) -> tuple[str, UsersMeasure]:
    if not callable(function):
        raise TypeError(f"record: {name!r} must map to a function, not {function!r}")
    if not (isinstance(name, str) and name.isidentifier()):
        raise ValueError(
            f"record: {name!r} cannot name a variable. Write record={{'my_name': function}}"
        )
    if name in (*RESERVED, "episode_length"):  # Curves against steps rely on that one.
        raise ValueError(f"record: the name {name!r} is taken. Choose another for your function")
    return name, UsersMeasure(name, function)
