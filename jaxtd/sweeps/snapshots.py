"""`td.snapshots`: what one run had learned at chosen steps."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxtd.core import Agent, Env
from jaxtd.core.fields import require_count, require_one_setting
from jaxtd.engines.base import size_in_bytes
from jaxtd.runs.blueprint import require_components
from jaxtd.runs.budget import MAX_STEPS
from jaxtd.runs.faults import cause
from jaxtd.runs.measures import TABLES, table_of
from jaxtd.runs.outcome import conclude
from jaxtd.sweeps.plan.request import parse_request
from jaxtd.sweeps.step_tables import flat_columns, plan_steps
from jaxtd.system.memory import require_memory

if TYPE_CHECKING:
    import xarray as xr


def snapshots(
    env: Env,
    agent: Agent,
    steps: Iterable[int],
    *,
    run: int = 0,
    seed: int = 0,
    max_episode_steps: int | None = None,
    engine: str = "auto",
    device: Any = None,
) -> "xr.Dataset":
    """Return one run's table just after each of `steps`, with a replay's columns for that step.

    The steps count from 1. Memory grows with how many there are, and not with the run's length.
    """
    import xarray as xr

    require_components(env, agent)
    require_one_setting("env", env)
    require_one_setting("agent", agent)
    stops = sorted({require_count("steps: each", x) for x in steps}) if np.iterable(steps) else []
    if not stops:
        raise ValueError(f"steps must list some steps, such as [1, 10, 100], not {steps!r}")
    call = parse_request(
        env, agent, steps=stops[-1], runs=[run], seed=seed, max_episode_steps=max_episode_steps
    )
    table = table_of(agent)
    # With the longest stride, a step is recorded only where the run is made to stop.
    plan = plan_steps(
        call.settings, call.budget, call.runs, call.seed,
        finals=(table,), engine=engine, device=device, every=MAX_STEPS,
    )  # fmt: skip
    (job,) = plan.jobs
    require_memory(2 * len(stops) * size_in_bytes(job.traced.finals), "Choose fewer steps")
    batch = plan.engines[0].batch(job.shared, job.inputs(np.arange(1)))
    rows, tables = [], []
    for point, stop in enumerate(stops):
        ends: Any = {"steps": np.array(stop, np.int32), "first_point": np.array(point, np.int32)}
        shared = job.shared._replace(limits=job.shared.limits._replace(**ends))
        while batch.advance(shared):
            pass
        state = batch.state()
        outcome, (fault,) = conclude(state, batch.finish(shared), state.fault)
        if fault:
            raise ValueError(f"after {outcome['steps'][0]:,} steps: {cause(fault, agent)}")
        rows.append({name: np.array(kept[0, 0]) for name, kept in state.records.items()})
        tables.append(np.array(outcome[table][0]))
    columns = {name: np.stack([row[name] for row in rows]) for name in plan.request.recorder.names}
    columns["episode"] += 1
    # `state` and `action` name the table's dimensions.
    renamed = {"state": "from_state", "action": "action_taken"}
    columns = {renamed.get(name, name): x for name, x in columns.items()}
    variables: dict[str, Any] = {name: ("step", x) for name, x in flat_columns(columns).items()}
    variables[table] = ("step", *TABLES[table][: tables[0].ndim]), np.stack(tables)
    return xr.Dataset(variables, {"step": stops})
