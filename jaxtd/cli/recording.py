"""What `jaxtd sweep` records. A checkpoint goes on only with the choice that began it."""

import math
from typing import Any, NamedTuple

from jaxtd.cli.agents import grid_sizes

MOST_CURVE_POINTS = 10**7
"""Learning curves that nobody asked for are thinned to about this many points."""
POINTS_AGAINST_STEPS = 200


class Recording(NamedTuple):
    record: tuple[str, ...]
    reduce: bool
    every: int | None


class Wishes(NamedTuple):
    """The parts of a command that decide its recording."""

    env: Any
    agents: dict[str, Any]
    names: list[str]
    """Those given to --record."""
    episodes: Any
    steps: Any
    runs: int
    every: int | None

    @property
    def settings(self) -> int:
        return len(self.agents) * math.prod(grid_sizes(self.env, self.agents))

    @property
    def agent(self) -> Any:
        return next(iter(self.agents.values()))

    @property
    def predicts(self) -> bool:
        return self.agent.table == "v"


def recording_for(wishes: Wishes, with_table: bool) -> Recording:
    """Return the names asked for, or else reduced curves, and what the score needs."""
    names, every, predicts = wishes.names, wishes.every, wishes.predicts
    if not names:
        # The second is drawn if the returns say nothing.
        control = ["episode_return", "episode_length" if wishes.steps is None else "reward"]
        names = ["rms_error"] if predicts else control
        every = _affordable_stride(wishes) if every is None else every
    learned = "weights" if wishes.agent.features else wishes.agent.table
    finals = [learned] * (predicts or with_table) + ["final_rms_error"] * predicts
    reduce = not wishes.names and wishes.runs > 1
    return Recording(tuple(dict.fromkeys(names + finals)), reduce, every)


def _affordable_stride(wishes: Wishes) -> int | None:
    """Return `every` for the default curves, or None for each episode."""
    points = max(MOST_CURVE_POINTS // wishes.settings, 1)
    if wishes.steps is not None:
        return max(-(-wishes.steps // min(points, POINTS_AGAINST_STEPS)), 1)
    return -(-wishes.episodes // points) if wishes.episodes > points else None


def recording_of_first_release(wishes: Wishes) -> Recording:
    """Return what the same command recorded in 0.1.0, whose checkpoints must still open."""
    by_step, names = wishes.steps is not None, wishes.names
    points = wishes.steps * wishes.runs if by_step else wishes.episodes
    if not names and wishes.settings * points <= 10**7:
        names = ["rms_error" if wishes.predicts else "episode_return"]
        names += ["episode_length"] * by_step
    reduce = bool(names) and not wishes.names and not by_step
    return Recording(tuple(dict.fromkeys(names + ["v"] * wishes.predicts)), reduce, wishes.every)
