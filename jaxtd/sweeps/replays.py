"""`td.replay`: one run of a sweep, step by step."""

from typing import TYPE_CHECKING, Any

import numpy as np

from jaxtd.runs.budget import parse_budget
from jaxtd.runs.measures import STEP_COLUMNS, TABLES
from jaxtd.runs.outcome import first_difference
from jaxtd.sweeps.plan.settings import one_setting
from jaxtd.sweeps.step_tables import TooManySteps, flat_columns, list_steps, plan_steps
from jaxtd.system.memory import require_memory

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr


def replay(env: Any, agent: Any, run: "xr.Dataset", *, device: Any = None) -> "pd.DataFrame":
    """Run one run of a sweep again, and return a row for each of its steps.

    `env` and `agent` are those of the sweep, and `run` is its dataset narrowed to one run:
    `ds.sel(agent="Sarsa", alpha=0.5, run=7)`. Episodes and steps count from 1. It is an error
    if the outcome differs from the dataset's. A run that failed is listed up to its failure.
    """
    import pandas as pd

    run = _one_run(run)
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
    return pd.DataFrame(
        flat_columns(columns), index=pd.RangeIndex(1, steps + 1, name="step"), copy=False
    )


def _one_run(run: Any) -> "xr.Dataset":
    import xarray as xr

    if not (isinstance(run, xr.Dataset) and "steps" in run and {"seed", "engine"} <= {*run.attrs}):
        raise TypeError("run must be a sweep's whole dataset, narrowed with .sel(...) to one run")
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
