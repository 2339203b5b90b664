"""`td.replay`: one run, step by step."""

import numbers
import warnings
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxtd.runs.budget import parse_budget
from jaxtd.runs.measures import STEP_COLUMNS, TABLES
from jaxtd.runs.outcome import first_difference
from jaxtd.sweeps.api import sweep
from jaxtd.sweeps.names import named_columns
from jaxtd.sweeps.plan.settings import Settings, one_setting
from jaxtd.sweeps.step_tables import TooManySteps, flat_columns, list_steps, plan_steps
from jaxtd.system.memory import require_memory

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr


def replay(
    env: Any,
    agent: Any,
    run: "int | xr.Dataset" = 0,
    *,
    episodes: int | None = None,
    steps: int | None = None,
    seed: int | None = None,
    max_episode_steps: int | None = None,
    device: Any = None,
) -> "pd.DataFrame":
    """Return a row for each step of one run. Episodes and steps count from 1.

    Give a budget as for `sweep`, and `run` is the run's id. Or give a sweep's `env` and `agent`,
    and as `run` its dataset narrowed to one run: `ds.sel(agent="Sarsa", alpha=0.5, run=7)`. It
    is then an error if the outcome differs from the dataset's.

    A run that fails is listed up to its failure. On a grid, `cell` and `next_cell` are
    (row, column), and `move` is a word such as "up". An estimated problem has its own
    `observation` and `next_observation`.
    """
    call = {
        "episodes": episodes, "steps": steps, "seed": seed, "max_episode_steps": max_episode_steps
    }  # fmt: skip
    given = {name: value for name, value in call.items() if value is not None}
    if isinstance(run, numbers.Integral):
        run = _new_run(env, agent, int(run), device=device, **given)
    elif given:
        raise TypeError(f"{', '.join(given)}: give these with a run's id. A dataset has its own")
    return _listed(env, agent, _one_run(run), device)


def _new_run(env: Any, agent: Any, run: int, **call: Any) -> "xr.Dataset":
    """Run it unrecorded first, to learn whether its steps will fit in memory."""
    if Settings(env, agent, run).size > 1:
        raise ValueError(
            "a replay is of one setting. Give one environment and one agent with no td.vary, "
            "or a sweep's dataset narrowed with .sel(...)"
        )
    ds = sweep(env, agent, runs=[run], record=(), on_failure="mark", **call)
    if ds["failed"].item():
        warnings.warn(
            f"the run failed after {ds['steps'].item():,} steps: {ds['failure'].item()}",
            RuntimeWarning,
            stacklevel=3,
        )
    return ds


def _listed(env: Any, agent: Any, run: "xr.Dataset", device: Any) -> "pd.DataFrame":
    import pandas as pd

    attrs = run.attrs
    budget = parse_budget(attrs.get("episodes"), attrs.get("steps"), attrs.get("max_episode_steps"))
    labels = {str(name): x.item() for name, x in run.coords.items() if not x.ndim}
    steps, failed = int(run["steps"]), bool(run.get("failed", False))
    require_memory(12 * steps * len(STEP_COLUMNS), "Replay a shorter run")
    plan = plan_steps(
        one_setting(env, agent, labels),
        budget,
        np.array([labels["run"]]),
        int(attrs["seed"]),
        finals=tuple(
            name
            for name in TABLES
            if name in run and "step" not in run[name].dims and "episode" not in run[name].dims
        ),
        engine="auto" if "+" in attrs["engine"] else attrs["engine"],
        device=device,
    )
    try:
        columns, end = list_steps(plan, steps)
    except TooManySteps:
        raise _differs("steps") from None
    ours = {
        name: x[0] for name, x in end.items() if name in run and (name == "steps" or not failed)
    }
    theirs = {name: run[name].values[tuple(map(slice, x.shape))] for name, x in ours.items()}
    if "q" in ours:  # A result from release 0.1.0 has numbers for illegal actions.
        theirs["q"] = np.where(np.isnan(ours["q"]), np.nan, theirs["q"])
    if name := first_difference(ours, theirs, rough_totals=True):
        raise _differs(name)
    columns["episode"] += 1
    table = flat_columns(columns) | named_columns(plan.jobs[0].rows.env.as_of(0), columns)
    return pd.DataFrame(table, index=pd.RangeIndex(1, steps + 1, name="step"), copy=False)


def _one_run(run: Any) -> "xr.Dataset":
    import xarray as xr

    if not (isinstance(run, xr.Dataset) and "steps" in run and {"seed", "engine"} <= {*run.attrs}):
        raise TypeError(
            "run must be an id, or a sweep's whole dataset narrowed with .sel(...) to one run"
        )
    if "unused_axes" in run.coords and run["unused_axes"].size == 1:
        copies = str(run["unused_axes"].item()).split()
        run = run.isel(dict.fromkeys(copies, 0), missing_dims="ignore")
    if run["steps"].size != 1:
        wide = ", ".join(f"{dim}=..." for dim, size in run["steps"].sizes.items() if size != 1)
        raise ValueError(f"run holds {run['steps'].size:,} runs. Choose one with .sel({wide})")
    run = run.squeeze(run["steps"].dims)
    if not run.coords.get("tried", True):
        raise ValueError("run: its agent was not run at these values")
    if "run" not in run.coords or run["steps"].isnull():
        raise ValueError("run must be one finished run, with its `run` coordinate")
    return run


def _differs(name: str) -> ValueError:
    return ValueError(
        f"the replay differs from the dataset in {name}. Give the environment and agent of the "
        "sweep, and use the same versions and kind of device"
    )
