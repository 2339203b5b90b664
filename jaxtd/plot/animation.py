"""An animation of one run learning on a grid."""

import base64
import dataclasses
import io
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from PIL import Image

import jaxtd as td
from jaxtd.plot.frames import Board, Move
from jaxtd.plot.layouts import Layout, layout
from jaxtd.plot.scenes import choose_steps

STEP_MS, EPISODE_END_MS, LAST_FRAME_MS = 100, 500, 3000
TRAIL_STEPS = 8


@dataclasses.dataclass(frozen=True, repr=False)
class Animation:
    """What `watch` made. A notebook plays it."""

    gif: bytes
    steps: tuple[int, ...]
    """The step of the run that each frame shows."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the GIF."""
        Path(path).write_bytes(self.gif)

    def __repr__(self) -> str:
        return f"<Animation of {self.steps[-1]:,} steps in {len(self.steps):,} frames>"

    def _repr_html_(self) -> str:
        source = f"data:image/gif;base64,{base64.b64encode(self.gif).decode()}"
        return f'<img src="{source}" alt="An agent learning on a grid">'


def watch(
    env: Any,
    agent: td.Agent,
    *,
    episodes: int | None = None,
    steps: int | None = None,
    run: int = 0,
    seed: int = 0,
    max_episode_steps: int | None = None,
    shape: tuple[int, int] | None = None,
    title: str | None = None,
) -> Animation:
    """Animate one run on a grid: the agent, its values and its greedy actions.

    It is the run that `td.sweep` makes with the same arguments. A long one is shown as a few
    stretches of steps, with the learning between them sped up. `shape` is as for `layout`.
    """
    if not isinstance(env, td.Env):
        raise TypeError(f"env must be a td.Env, not {env!r}")
    first = layout(env.as_of(0), shape)
    if len(first.places) != env.num_states:
        raise ValueError(f"{type(env).__name__} has more states than its grid has cells")
    if getattr(agent, "features", None) and type(env.as_of(0)).observe is not td.Env.observe:
        raise ValueError("features of a problem's own `observe` cannot be drawn. Watch a table")
    call: dict[str, Any] = {"seed": seed, "max_episode_steps": max_episode_steps}
    # This refuses a grid of settings before the sweep would run them all.
    td.snapshots(env, agent, [1], run=run, **call)
    ds = td.sweep(
        env, agent, episodes=episodes, steps=steps, runs=[run], record="episode_length",
        on_failure="mark", **call,
    ).squeeze("run")  # fmt: skip
    if ds["failed"]:
        raise ValueError(
            f"the run failed after {int(ds['steps']):,} steps: {ds['failure'].item()}. "
            "To watch what led to that, give a budget of fewer steps"
        )
    chosen = choose_steps(ds["episode_length"].values, int(ds["steps"]))
    shots = td.snapshots(env, agent, chosen, run=run, engine=ds.attrs["engine"], **call)
    worlds = [env.as_of(step - 1) for step in chosen.tolist()]
    distinct = {id(world): world for world in worlds}
    plans = {key: layout(world, shape) for key, world in distinct.items()}
    shown, tables = [plans[id(world)] for world in worlds], _tables(env, agent, shots)
    frames = _frames(shown, tables, shots, title or type(agent).__name__)
    ended = (shots["terminated"] | shots["truncated"]).values & _walked(chosen)
    durations = [*np.where(ended, EPISODE_END_MS, STEP_MS)[:-1].tolist(), LAST_FRAME_MS]
    return Animation(_gif(frames, durations), tuple(chosen.tolist()))


def _tables(env: Any, agent: Any, shots: xr.Dataset) -> np.ndarray:
    if "weights" not in shots:
        return shots[agent.table].values
    states = np.arange(env.num_states)
    return td.features.values(env.as_of(0), agent.features, shots["weights"], states).values


def _walked(steps: np.ndarray) -> np.ndarray:
    """Return whether each frame is one of a stretch of consecutive steps."""
    adjacent = np.diff(steps) == 1
    return np.append(True, adjacent) | np.append(adjacent, True)


def _frames(
    plans: list[Layout], tables: np.ndarray, shots: xr.Dataset, title: str
) -> Iterator[Image.Image]:
    rows = shots[["episode", "from_state", "next_state", "reward"]].to_dataframe().reset_index()
    # A terminal state needs no row, and so may have no cell.
    placed = rows["next_state"].between(0, len(plans[0].places) - 1)
    rows["next_state"] = rows["next_state"].where(placed, rows["from_state"])
    values = [plan.values(table) for plan, table in zip(plans, tables, strict=True)]
    low, high = min(map(np.nanmin, values)), max(map(np.nanmax, values))
    boards = {plan: Board(plan, title, low, high) for plan in set(plans)}
    trail: list[Move] = []
    last = None
    walked = _walked(rows["step"].to_numpy())
    for row, plan, table, walking in zip(rows.itertuples(), plans, tables, walked, strict=True):
        goes_on = last == (row.episode, row.step - 1)
        trail = [*(trail[1 - TRAIL_STEPS :] if goes_on else []), (row.from_state, row.next_state)]
        last = row.episode, row.step
        caption = f"episode {row.episode:,}, step {row.step:,}"
        caption += f", reward {row.reward:g}" if walking else "  ▶▶"
        yield boards[plan].frame(table, caption, trail if walking else [])


def _gif(frames: Iterator[Image.Image], durations: list[int]) -> bytes:
    file = io.BytesIO()
    next(frames).save(
        file, "GIF", save_all=True, append_images=frames, duration=durations, loop=0, optimize=False
    )
    return file.getvalue()
