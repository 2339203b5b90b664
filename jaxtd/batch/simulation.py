"""Episodes of a fixed policy, as a table of steps."""

from typing import Any

import jax
import numpy as np
import pandas as pd

from jaxtd.agents.prediction import Prediction
from jaxtd.core import Env, Transition, Update
from jaxtd.core.fields import require_count, require_one_setting
from jaxtd.runs.budget import MAX_STEPS, Budget
from jaxtd.runs.faults import Fault
from jaxtd.sweeps.plan.settings import Settings
from jaxtd.sweeps.step_tables import TooManySteps, list_steps, plan_steps

MOST_STEPS = 10**7
COLUMNS = ("episode", "state", "action", "reward", "next_state", "terminated")


class _Follower(Prediction):
    """Follows its policy and learns nothing."""

    def init(self, env: Env, key: jax.Array) -> None:
        self.behaviour().check_shape(env.num_states, env.num_actions)

    def learn(self, memory: None, transition: Transition, key: jax.Array) -> Update:
        return Update(memory, value=0.0)


def simulate(
    env: Env,
    episodes: int,
    *,
    runs: int | None = None,
    policy: Any = None,
    seed: int = 0,
    max_episode_steps: int | None = None,
) -> pd.DataFrame:
    """Return one row per step of a policy, which is uniform by default.

    With `runs` there is a `run` column too. Run r meets the same episodes as run r of a
    prediction sweep with this seed.
    """
    if not isinstance(env, Env):
        raise TypeError(f"env must be a td.Env, not {env!r}")
    require_one_setting("env", env)
    if env._rows() is None:
        raise TypeError(f"batch updating needs numbered states, and {type(env).__name__} has none")
    require_one_setting("policy", policy)
    episodes = require_count("episodes", episodes, high=MOST_STEPS)
    count = 1 if runs is None else require_count("runs", runs, high=MOST_STEPS // episodes)
    seed = require_count("seed", seed, 0, 2**32 - 1)
    limit = env.time_limit() if max_episode_steps is None else max_episode_steps
    limit = MAX_STEPS if limit is None else require_count("max_episode_steps", limit)
    setting = Settings(env, _Follower(alpha=0.0, policy=policy))
    plan = plan_steps(setting, Budget("episodes", episodes, limit), range(count), seed, COLUMNS)
    try:
        steps, ends = list_steps(plan, MOST_STEPS)
    except TooManySteps:
        raise ValueError(
            f"simulate: the episodes take more than {MOST_STEPS:,} steps in all. "
            "Ask for fewer, or set max_episode_steps if they may never end"
        ) from None
    for run in np.flatnonzero(ends["fault"])[:1]:
        raise ValueError(f"simulate: {Fault(ends['fault'][run]).label} in run {run}")
    numbers = {} if runs is None else {"run": np.repeat(np.arange(count), ends["steps"])}
    return pd.DataFrame(numbers | steps)
