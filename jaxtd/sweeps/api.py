"""`td.sweep`."""

import importlib
import os
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

from jaxtd.core import Agent, Env
from jaxtd.core.fields import require_count
from jaxtd.engines.choose import choose
from jaxtd.runs.budget import parse_budget
from jaxtd.runs.recorder import parse_record
from jaxtd.sweeps.execute.driver import Driver
from jaxtd.sweeps.plan.jobs import Request, make_jobs
from jaxtd.sweeps.plan.settings import make_grid, parse_runs
from jaxtd.sweeps.results.assembly import TOTALS_BYTES, Schema
from jaxtd.system.memory import require_memory

if TYPE_CHECKING:
    import xarray as xr


def sweep(
    env: Env,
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
    reduce: bool = False,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
) -> "xr.Dataset":
    """Run agents in an environment, at every combination of the fields given as `td.vary`.

    Args:
        agent: One agent, or a dict of them whose keys label the `agent` dimension.
        episodes, steps: The budget of each run. Give exactly one.
        runs: A count, or the ids of the runs. A run's random numbers depend on `seed` and its
            id alone.
        max_episode_steps: A time limit, in place of the environment's own.
        engine: "auto", "kernel" or "xla".
        device: "cpu", "gpu", a `jax.Device` or a list of them.
        record: Any of "episode_return", "episode_length", "rms_error", "td_error",
            "abs_td_error", "q", "v", functions of a `td.Episode`, and dicts of such functions.
            The default is the first two and the agent's table.
        reduce: Keep `X_mean` and `X_std` over runs in place of each per-episode variable `X`.
        checkpoint: A file in which to save work as it is done, and from which to go on.
        progress: Whether to show a bar. By default it shows on a terminal, after a moment.

    Returns:
        A dataset over (agent, varied fields, run) with `mean_return`, `steps`, `episodes`,
        `truncations`, `total_reward` and what was recorded.

    Raises:
        SweepError: A run went wrong. This and `SweepInterrupted`, for Ctrl-C, hold the
            finished runs in `.results`.
    """
    budget = parse_budget(episodes, steps, max_episode_steps)
    grid = make_grid(env, agent)
    recording = parse_record(record, grid.agents.values())
    if reduce not in (True, False):
        raise TypeError(f"reduce must be True or False, not {reduce!r}")
    if reduce and budget.unit == "steps":
        raise ValueError("reduce=True needs episodes=...: under steps=, runs differ in length")
    if not isinstance(checkpoint, str | os.PathLike | None):
        raise TypeError(f"checkpoint must be the path of a file, not {checkpoint!r}")
    seed = require_count("seed", seed, 0, 2**32 - 1)
    request = Request(grid, budget, parse_runs(runs), seed, recording, bool(reduce))
    require_memory(
        grid.size * len(request.runs) * TOTALS_BYTES,
        "That is for the totals alone: use a smaller grid, or take the runs in parts with "
        "runs=range(...)",
    )
    jobs = make_jobs(request)
    schema = Schema(request, jobs)

    sizes = [len(job.cells) * len(request.runs) for job in jobs]
    with ThreadPoolExecutor(1) as background:
        # This import takes as long as a small sweep, and compiling and running free the GIL.
        background.submit(importlib.import_module, "xarray")
        engines = [
            choose(job.traced.program, engine=engine, device=device, runs=size)
            for job, size in zip(jobs, sizes, strict=True)
        ]
        return Driver(schema, jobs, engines, checkpoint).run(progress)
