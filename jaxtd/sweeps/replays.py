"""`td.replay`: one run of a sweep, step by step."""

import dataclasses
import itertools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxtd.core import Agent, Env
from jaxtd.core.fields import Vary
from jaxtd.engines.choose import choose
from jaxtd.runs.budget import page_limits, parse_budget
from jaxtd.runs.programs import size_in_bytes
from jaxtd.runs.recorder import TABLES, Recording
from jaxtd.runs.state import Moment
from jaxtd.sweeps.execute.blocks import totals
from jaxtd.sweeps.plan.jobs import Request, make_jobs
from jaxtd.sweeps.plan.settings import Grid, make_grid
from jaxtd.system.memory import require_memory

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr


def replay(
    env: Env, agent: Agent | Mapping[str, Agent], run: "xr.Dataset", *, device: Any = None
) -> "pd.DataFrame":
    """Run one run of a sweep again, and return a row for each of its steps.

    `env` and `agent` are those of the sweep, and `run` is its dataset narrowed to one run:
    `ds.sel(agent="Sarsa", alpha=0.5, run=7)`. Episodes and steps count from 1. It is an error
    if the outcome differs from the dataset's.
    """
    import pandas as pd

    run = _one_run(run)
    attrs = run.attrs
    budget = parse_budget(attrs.get("episodes"), attrs.get("steps"), attrs.get("max_episode_steps"))
    recording = Recording(tables=tuple(name for name in TABLES if name in run))
    grid, ids = _one_cell(env, agent, run), np.array([run["run"].item()])
    request = Request(grid, budget, ids, int(attrs["seed"]), recording, record_steps=True)
    (job,) = make_jobs(request)
    steps, slots = int(run["steps"]), job.traced.slots
    require_memory(2 * steps * size_in_bytes(job.traced.entry), "Replay a shorter run")

    name = "auto" if "+" in attrs["engine"] else attrs["engine"]
    engine = choose(job.traced.program, engine=name, device=device, runs=1)
    batch = engine.batch(job.shared, job.inputs(request.run_ids, 0, 1))
    pages = []
    for first in itertools.count(0, slots):
        shared = job.shared._replace(limits=page_limits(job.shared.limits, "steps", first, slots))
        while batch.advance(shared):
            pass
        state = batch.state()
        filled = int(state.steps[0]) - first
        pages.append([np.array(column[0, :filled]) for column in state.records])
        if filled < slots or first + filled > steps:
            break

    _require_same(run, totals(state) | (batch.finish(shared) if job.traced.table else {}))
    columns = dict(zip(Moment._fields, map(np.concatenate, zip(*pages, strict=True)), strict=True))
    columns["episode"] += 1
    return pd.DataFrame(columns, index=pd.RangeIndex(1, steps + 1, name="step"), copy=False)


def _one_run(run: Any) -> "xr.Dataset":
    import xarray as xr

    if not (isinstance(run, xr.Dataset) and "steps" in run and {"seed", "engine"} <= {*run.attrs}):
        raise TypeError("run must be a sweep's whole dataset, narrowed with .sel(...) to one run")
    if run["steps"].size != 1:
        wide = ", ".join(f"{dim}=..." for dim, size in run["steps"].sizes.items() if size != 1)
        raise ValueError(f"run holds {run['steps'].size:,} runs. Choose one with .sel({wide})")
    run = run.squeeze(run["steps"].dims)
    if "run" not in run.coords or run["steps"].isnull():
        raise ValueError("run must be one finished run, with its `run` coordinate")
    return run


def _one_cell(env: Env, agent: Any, run: "xr.Dataset") -> Grid:
    """Narrow each grid to the run's value. It stays a grid, so it is traced as in the sweep."""
    if isinstance(agent, Mapping):
        label = run["agent"].item() if "agent" in run.coords else None
        if label not in agent:
            raise ValueError(f"agent: the run is of {label!r}, which is not among {list(agent)}")
        agent = agent[label]
    grid = make_grid(env, agent)

    def narrow(leaf: Any) -> Any:
        if not isinstance(leaf, Vary):
            return leaf
        if leaf.name not in run.coords:
            raise ValueError(f"run has no coordinate {leaf.name!r}, but that field is varied")
        return dataclasses.replace(leaf, values=(run[leaf.name].item(),))

    env, agents = jax.tree.map(narrow, (grid.env, grid.agents))
    return Grid(env, agents, False, {name: (run[name].item(),) for name in grid.axes})


def _require_same(run: "xr.Dataset", outcome: dict[str, np.ndarray]) -> None:
    for name, (ours,) in outcome.items():
        if name not in run:
            continue
        theirs = run[name].values[tuple(map(slice, ours.shape))]
        if not np.array_equal(ours, theirs, equal_nan=True):
            raise ValueError(
                f"the replay differs from the dataset in {name}. Give the environment and agent "
                "of the sweep, and use the same versions and kind of device"
            )
