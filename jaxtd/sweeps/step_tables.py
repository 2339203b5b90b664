"""Every step of some runs, as columns: the recorder with a stride of one step."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from jaxtd.runs.budget import Budget
from jaxtd.runs.measures import STEP_COLUMNS
from jaxtd.runs.recorder import Recorder
from jaxtd.sweeps.execute.plan import Plan
from jaxtd.sweeps.plan.jobs import make_jobs
from jaxtd.sweeps.plan.request import Request
from jaxtd.sweeps.plan.settings import Settings
from jaxtd.sweeps.results.pieces import Kind
from jaxtd.sweeps.results.schema import cut_blocks

Columns = dict[str, np.ndarray]


class TooManySteps(ValueError):
    """The runs went on for longer than the caller would have them."""


def plan_steps(
    setting: Settings,
    budget: Budget,
    runs: range | np.ndarray,
    seed: int,
    columns: Iterable[str] = STEP_COLUMNS,
    finals: tuple[str, ...] = (),
    engine: str = "auto",
    device: Any = None,
    every: int = 1,
) -> Plan:
    """Return a plan that lists the steps of one setting. A run that fails stops there."""
    recorder = Recorder(tuple((x, STEP_COLUMNS[x]) for x in columns), finals, "steps", every)
    request = Request(setting, budget, runs, seed, recorder, marks_failures=True)
    return Plan.make(request, make_jobs(request), engine, device)


def list_steps(plan: Plan, most_steps: int) -> tuple[Columns, Columns]:
    """Return a row for each step, run after run, and a row for how each run ended."""
    (job,), names = plan.jobs, plan.request.recorder.names
    steps, ends = [], []
    for block in cut_blocks([job.footprint], plan.partition()):
        pages = []
        for piece in plan.run_here(block):
            if piece.kind == Kind.PAGE:
                pages.append(piece.arrays)
            elif (taken := int(np.sum(piece.arrays["steps"]))) > most_steps:
                raise TooManySteps
        most_steps -= taken
        ends.append(piece.arrays)
        whole = _joined(pages, names, axis=1)
        valid = np.arange(whole[names[0]].shape[1]) < piece.arrays["steps"][:, None]
        dtypes = {name: job.traced.state.records[name].dtype for name in names}
        steps.append({name: whole[name][valid].astype(dtypes[name]) for name in names})
    return _joined(steps, names), _joined(ends, ends[0])


def _joined(parts: list[Columns], names: Iterable[str], axis: int = 0) -> Columns:
    return {name: np.concatenate([part[name] for part in parts], axis) for name in names}


def flat_columns(columns: Columns) -> Columns:
    """Give each element of an observation a column: `state_0`, `state_1` and so on."""
    flat: Columns = {}
    for name, x in columns.items():
        parts = enumerate(x.reshape(len(x), -1).T) if x.ndim > 1 else ()
        flat |= {f"{name}_{k}": part for k, part in parts} or {name: x}
    return flat
