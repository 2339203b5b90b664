"""What a run comes to. `xp` is NumPy for a batch of runs, or `jax.numpy` for one in `train`."""

from typing import Any

import numpy as np

from jaxtd.runs.budget import MAX_STEPS
from jaxtd.runs.faults import Fault
from jaxtd.runs.measures import TABLES
from jaxtd.runs.state import Run

TOTALS = {
    "mean_return": "float64",
    "steps": "int64",
    "episodes": "int64",
    "truncations": "int64",
    "total_reward": "float64",
}
"""In every result."""


def fault_so_far(run: Run, spent: Any, xp: Any = np) -> Any:
    """Return the run's fault. `spent` says whether it has used up its budget."""
    out_of_steps = (run.fault == 0) & (run.tally.steps == MAX_STEPS) & ~spent
    return xp.where(out_of_steps, int(Fault.OUT_OF_STEPS), run.fault)


def conclude(
    run: Run, finals: dict[str, Any], fault: Any, xp: Any = np
) -> tuple[dict[str, Any], Any]:
    """Return the totals and finals, and the fault once the tables have been looked over."""
    tally, finals = run.tally, dict(finals)
    with np.errstate(invalid="ignore"):
        ended, total = (x.high.astype(float) + x.low for x in (tally.ended_reward, tally.reward))
    totals = {
        "mean_return": ended / xp.where(tally.episodes > 0, tally.episodes, np.nan),
        "steps": tally.steps,
        "episodes": tally.episodes,
        "truncations": tally.truncations,
        "total_reward": total,
    }
    legal = finals.pop("legal", None)
    for name in finals.keys() & TABLES.keys():
        sound = xp.isfinite(finals[name])
        if legal is not None and name == "q":
            sound, finals[name] = sound | ~legal, xp.where(legal, finals[name], np.nan)
        broken = ~sound.all(tuple(range(fault.ndim, sound.ndim)))
        fault = xp.where((fault == 0) & broken, int(Fault.NON_FINITE_VALUE), fault)
    return totals | finals, fault


def first_difference(
    ours: dict[str, Any], theirs: dict[str, Any], rough_totals: bool
) -> str | None:
    """Name a variable that both have, in which their bits differ.

    Release 0.1.0 summed each episode's return as a float32, which `rough_totals` allows for.
    """
    for name in (name for name in ours if name in theirs):
        same = np.array_equal(ours[name], theirs[name], equal_nan=True)
        if rough_totals and name in ("mean_return", "total_reward"):
            margin = 1e-5 * (ours["steps"] if name == "total_reward" else 1)
            same = np.allclose(ours[name], theirs[name], 1e-5, margin, equal_nan=True)
        if not same:
            return name
    return None
