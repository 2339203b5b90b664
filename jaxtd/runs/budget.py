"""How long a run lasts, and what to say when one stops before its time."""

import dataclasses
from typing import Any

import numpy as np

from jaxtd.core import Env
from jaxtd.core.fields import require_count
from jaxtd.runs.state import EPISODE_GUARD, MAX_STEPS, Fault, Limits

CAUSES = {
    Fault.ENDLESS_EPISODE: (
        f"an episode reached {EPISODE_GUARD:,} steps without ending. "
        "Set max_episode_steps, or give a budget of steps"
    ),
    Fault.ILLEGAL_ACTION: "the agent chose an action that is illegal or out of range",
    Fault.NON_FINITE_VALUE: "a value in the agent's table is not finite",
    Fault.NO_LEGAL_ACTION: "a state that is not terminal has no legal action",
    Fault.STATE_OUT_OF_RANGE: "a state's index is out of range: it must be below num_states",
    Fault.NON_FINITE_REWARD: "the environment gave a reward that is not finite",
}
OUT_OF_STEPS = f"the run reached {MAX_STEPS:,} steps, the most one can take, with episodes to go"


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

    def limits(self, time_limit: int | None) -> Limits:
        """Return the limits of a whole run."""
        if self.unit == "steps":
            values = self.amount, MAX_STEPS, time_limit or MAX_STEPS, 0
        else:
            values = MAX_STEPS, self.amount, time_limit or EPISODE_GUARD, 0
        return Limits._make(np.asarray(value, np.int32) for value in values)


def parse_budget(episodes: Any, steps: Any, max_episode_steps: Any) -> Budget:
    """Check the arguments that say how long a run lasts."""
    if (episodes is None) == (steps is None):
        raise ValueError("give exactly one budget: episodes=... or steps=...")
    unit, amount = ("steps", steps) if episodes is None else ("episodes", episodes)
    if max_episode_steps is not None:
        max_episode_steps = require_count("max_episode_steps", max_episode_steps)
    return Budget(unit, require_count(unit, amount), max_episode_steps)


def page_limits(limits: Limits, clock: str, first: int, slots: int) -> Limits:
    """Narrow `limits` to the `slots` "episodes" or "steps" that begin at number `first`."""
    end = min(int(getattr(limits, clock)), first + slots)
    page: dict[str, Any] = {clock: np.array(end, np.int32), "first_slot": np.array(first, np.int32)}
    return limits._replace(**page)
