"""`td.sweep`."""

import dataclasses
import importlib
import os
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

from jaxtd.core import Agent, Env
from jaxtd.sweeps.execute.driver import Driver
from jaxtd.sweeps.execute.plan import Plan
from jaxtd.sweeps.plan.jobs import make_jobs
from jaxtd.sweeps.plan.request import parse_request
from jaxtd.sweeps.plan.variables import TOTALS_BYTES, make_schema
from jaxtd.system.memory import require_memory

if TYPE_CHECKING:
    import xarray as xr


def sweep(
    env: Env | Mapping[str, Env],
    agent: Agent | Mapping[str, Agent],
    *,
    episodes: int | None = None,
    steps: int | None = None,
    runs: int | Iterable[int] = 1,
    seed: int = 0,
    max_episode_steps: int | None = None,
    engine: str = "auto",
    device: Any = None,
    record: Any = None,
    every: int | None = None,
    reduce: bool = False,
    on_failure: str = "raise",
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
) -> "xr.Dataset":
    """Run agents in an environment, at every combination of the fields given as `td.vary`.

    Args:
        env: One environment, a `td.per_run`, or a dict of them whose keys label `env`.
        agent: One agent, or a dict of them whose keys label the `agent` dimension.
        episodes, steps: The budget of each run. Give exactly one.
        runs: A count, or the ids of the runs. A run's random numbers depend on `seed` and its
            id alone.
        max_episode_steps: A time limit, in place of the environment's own.
        engine: "auto", "kernel" or "xla".
        device: "cpu", "gpu", a `jax.Device` or a list of them. By default, work that would
            repay a GPU goes to one if there is one.
        record: Any of "episode_return", "episode_length", "episodes_ended", "reward",
            "cumulative_reward", "greedy_return", "rms_error", "td_error", "abs_td_error", "q",
            "v", "weights", "final_rms_error", functions of a `td.Episode`, and dicts of such
            functions. The default is the first two and the agent's table or weights, with
            "reward" on a step clock.
        every: Record at every so many of the budget's episodes or steps, not at each episode.
        reduce: Keep `X_mean`, `X_std` and `X_count` over runs in place of each curve `X`.
        on_failure: "raise", or "mark" to note a run that goes wrong in `failed`, and go on.
        checkpoint: A file in which to save work as it is done, and from which to go on.
        progress: Whether to show a bar. By default it shows after a moment, on a terminal or
            in a notebook.

    Returns:
        A dataset over (env, agent, varied fields, run) with `mean_return`, `steps`, `episodes`,
        `truncations`, `total_reward` and what was recorded.

    Raises:
        SweepError: A run went wrong. This and `SweepInterrupted`, for Ctrl-C, hold the
            finished runs in `.results`.
    """
    if not isinstance(checkpoint, str | os.PathLike | None):
        raise TypeError(f"checkpoint must be the path of a file, not {checkpoint!r}")
    request = parse_request(
        env,
        agent,
        episodes=episodes,
        steps=steps,
        runs=runs,
        seed=seed,
        max_episode_steps=max_episode_steps,
        record=record,
        every=every,
        reduce=reduce,
        on_failure=on_failure,
    )
    require_memory(
        request.settings.size * len(request.runs) * TOTALS_BYTES,
        "That is for the totals alone: use a smaller grid, or take the runs in parts with "
        "runs=range(...)",
    )
    jobs = make_jobs(request)
    schema = make_schema(request, jobs)
    with ThreadPoolExecutor(1) as background:
        # This import takes as long as a small sweep, and compiling and running free the GIL.
        background.submit(importlib.import_module, "xarray")
        plan = Plan.make(request, jobs, engine, device)
        where = {"engine": plan.engine_name, "device": plan.dispatcher.device_name}
        schema = dataclasses.replace(schema, attrs=where | schema.attrs)
        return Driver(plan, schema, checkpoint).run(progress)
