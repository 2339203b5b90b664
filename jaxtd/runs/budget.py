"""How long a run lasts."""

import dataclasses
from typing import Any

import numpy as np

from jaxtd.core import Env
from jaxtd.core.fields import require_count
from jaxtd.runs.state import Limits

MAX_STEPS = 2**31 - 1
"""The most steps that one run can take."""

EPISODE_GUARD = 10**7
"""With an episode budget and no time limit, an episode of this length is a fault."""


@dataclasses.dataclass(frozen=True)
class Budget:
    """A number of "episodes" or of "steps" for each run."""

    unit: str
    amount: int
    max_episode_steps: int | None

    def time_limit(self, env: Env) -> int | None:
        """Return the caller's time limit, or else the environment's."""
        limit = self.max_episode_steps or env.time_limit()
        return None if limit is None else require_count(f"{type(env).__name__}.time_limit()", limit)

    def limits(self, time_limit: int | None, every: int = 1) -> Limits:
        """Return the limits of a whole run."""
        if self.unit == "steps":
            values = self.amount, MAX_STEPS, time_limit or MAX_STEPS
        else:
            values = MAX_STEPS, self.amount, time_limit or EPISODE_GUARD
        return Limits._make(np.asarray(value, np.int32) for value in (*values, every, 0))


def parse_budget(episodes: Any, steps: Any, max_episode_steps: Any) -> Budget:
    """Check the arguments that say how long a run lasts."""
    if (episodes is None) == (steps is None):
        raise ValueError("give exactly one budget: episodes=... or steps=...")
    unit, amount = ("steps", steps) if episodes is None else ("episodes", episodes)
    if max_episode_steps is not None:
        max_episode_steps = require_count("max_episode_steps", max_episode_steps)
    return Budget(unit, require_count(unit, amount), max_episode_steps)


def page_limits(limits: Limits, clock: str, first: int, slots: int) -> Limits:
    """Narrow `limits` to the `slots` points that begin at number `first`."""
    end = min(int(getattr(limits, clock)), (first + slots) * int(limits.every))
    page: dict[str, Any] = {
        clock: np.array(end, np.int32),
        "first_point": np.array(first, np.int32),
    }
    return limits._replace(**page)
