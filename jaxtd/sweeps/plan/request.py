"""The checked arguments of a sweep."""

import dataclasses
import functools
from typing import Any

import numpy as np

from jaxtd.core.fields import require_count
from jaxtd.runs.budget import Budget, parse_budget
from jaxtd.runs.record_argument import parse_record
from jaxtd.runs.recorder import Recorder
from jaxtd.sweeps.plan.settings import Settings

MAX_RUN_ID = 2**31 - 1


@dataclasses.dataclass(frozen=True)
class Request:
    """What to run, for how long, and what to keep."""

    settings: Settings
    budget: Budget
    runs: range | np.ndarray
    seed: int
    recorder: Recorder
    marks_failures: bool = False

    @functools.cached_property
    def run_ids(self) -> np.ndarray:
        runs = self.runs
        if isinstance(runs, range):
            return np.arange(runs.start, runs.stop, runs.step)
        return runs.astype(np.int64)


def parse_request(
    env: Any,
    agent: Any,
    *,
    episodes: Any = None,
    steps: Any = None,
    runs: Any = 1,
    seed: Any = 0,
    max_episode_steps: Any = None,
    record: Any = None,
    every: Any = None,
    reduce: Any = False,
    on_failure: Any = "raise",
) -> Request:
    """Check those arguments of `sweep` that decide its result."""
    if on_failure not in ("raise", "mark"):
        raise ValueError(f"on_failure must be 'raise' or 'mark', not {on_failure!r}")
    budget, runs = parse_budget(episodes, steps, max_episode_steps), _parse_runs(runs)
    seed = require_count("seed", seed, 0, 2**32 - 1)
    settings = Settings(env, agent, int(runs[0]))
    recorder = parse_record(record, settings.given["agent"].values(), budget, every, reduce)
    return Request(settings, budget, runs, seed, recorder, on_failure == "mark")


def _parse_runs(runs: Any) -> range | np.ndarray:
    """Return the run ids. A range stays one until the result is known to fit in memory."""
    if not np.iterable(runs):
        return range(require_count("runs", runs[()] if isinstance(runs, np.ndarray) else runs))
    ids = runs if isinstance(runs, range) else np.asarray(list(runs))
    if len(ids[:1]) == 0:
        raise ValueError("runs: the list of run ids is empty")
    if isinstance(ids, range):
        ends = ids[0], ids[-1]
    elif ids.ndim != 1 or ids.dtype.kind not in "iu":
        raise TypeError(f"runs must be a count or a flat list of whole numbers, not {runs!r}")
    else:
        distinct, counts = np.unique(ids, return_counts=True)
        if counts.max() > 1:
            raise ValueError(f"runs: the id {distinct[counts.argmax()]} is given twice")
        ends = distinct[0], distinct[-1]
    for end in ends:
        require_count("runs: an id", end, 0, MAX_RUN_ID)
    return ids
