"""What a run keeps: the `record=` argument of `sweep` and `train`."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxtd.core import Agent
from jaxtd.runs.state import Episode

TOTALS = {
    "mean_return": "float64",
    "steps": "int64",
    "episodes": "int64",
    "truncations": "int64",
    "total_reward": "float64",
}
"""In every result."""

TABLES = {"q": ("state", "action"), "v": ("state",)}
"""The final estimates, and their dimensions."""

RESERVED = ("agent", "run", "episode", "step", "state", "action", "finished", *TOTALS, *TABLES)
"""Names that a result has its own use for."""

_EPISODE_FIELDS = {
    "episode_return": "total_reward",
    "episode_length": "length",
    "td_error": "td_error",
    "abs_td_error": "abs_td_error",
}
_BUILT_IN = (*_EPISODE_FIELDS, "rms_error", *TABLES)

Measure = Callable[[Episode], Any]


@dataclasses.dataclass(frozen=True)
class Recording:
    """A checked `record=` argument. Equal recordings share compiled code."""

    per_episode: tuple[tuple[str, Measure | None], ...] = ()
    """Names, each with the user's function unless it is built in."""
    tables: tuple[str, ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(name for name, _ in self.per_episode)

    @property
    def needs_truth(self) -> bool:
        return "rms_error" in self.names

    @property
    def needs_errors(self) -> bool:
        return any(function or "td_error" in name for name, function in self.per_episode)

    def measure(self, episode: Episode, truth: Array | None) -> dict[str, Array]:
        """Return what to keep of an episode."""
        entry = {}
        for name, function in self.per_episode:
            if function is not None:
                entry[name] = _as_float(name, function(episode))
            elif name == "rms_error":
                entry[name] = _rms_error(episode.values, truth)
            else:
                entry[name] = getattr(episode, _EPISODE_FIELDS[name])
        return entry

    def table(self, agent: Agent, memory: Any) -> dict[str, Array]:
        """Return the agent's estimates under their name, if they are recorded."""
        if agent.table not in self.tables:
            return {}
        values, dims = agent.values(memory), TABLES[agent.table]
        if not isinstance(values, jax.Array) or values.ndim != len(dims):
            raise TypeError(
                f"record: {type(agent).__name__}.values(memory) must return one array shaped "
                f"({', '.join(dims)}) for {agent.table!r} to be recorded"
            )
        return {agent.table: values.astype(jnp.float32)}


def parse_record(record: Any, agents: Iterable[Agent]) -> Recording:
    """Check a `record=` argument. None means returns, lengths and the final tables."""
    learned = sorted({agent.table for agent in agents} & TABLES.keys())
    if record is None:
        record = ("episode_return", "episode_length", *learned)
    wanted: dict[str, Measure | None] = {}
    for name, function in _entries(record):
        if name in wanted:
            raise ValueError(f"record: {name!r} is given twice")
        if function is None and name in TABLES and name not in learned:
            raise ValueError(f"record: no agent here learns {name!r}; they learn {learned}")
        wanted[name] = function
    return Recording(
        tuple((name, wanted[name]) for name in sorted(wanted) if name not in TABLES),
        tuple(name for name in TABLES if name in wanted),
    )


def _entries(record: Any) -> Iterator[tuple[str, Measure | None]]:
    if isinstance(record, str):
        if record not in _BUILT_IN:
            raise ValueError(
                f"record: unknown name {record!r}. Choose from {', '.join(_BUILT_IN)}, "
                "or give a function of a td.Episode"
            )
        yield record, None
    elif isinstance(record, Mapping):
        yield from (_named(name, function) for name, function in record.items())
    elif callable(record):
        yield _named(getattr(record, "__name__", None), record)
    elif isinstance(record, Iterable):
        for item in record:
            yield from _entries(item)
    else:
        raise TypeError(f"record must hold names and functions of a td.Episode, not {record!r}")


def _named(name: Any, function: Any) -> tuple[str, Measure]:
    if not callable(function):
        raise TypeError(f"record: {name!r} must map to a function, not {function!r}")
    if not (isinstance(name, str) and name.isidentifier()):
        raise ValueError(
            f"record: {name!r} cannot name a variable. Write record={{'my_name': function}}"
        )
    if name in RESERVED or name in _BUILT_IN:
        raise ValueError(f"record: the name {name!r} is taken. Choose another for your function")
    return name, function


def _as_float(name: str, value: Any) -> Array:
    try:
        return jnp.asarray(value).astype(jnp.float32)
    except (TypeError, ValueError) as error:
        raise TypeError(f"record: {name} must return a number or one array: {error}") from None


def _rms_error(values: Array, truth: Any) -> Array:
    if jnp.shape(values) != truth.shape:
        raise ValueError(
            f"record: rms_error compares with true values of shape {truth.shape}, "
            f"but the agent's have shape {jnp.shape(values)}"
        )
    counts = ~jnp.isnan(truth)
    squares = jnp.where(counts, values - truth, 0).astype(jnp.float32) ** 2
    return jnp.sqrt(squares.sum() / counts.sum(dtype=jnp.float32))
