"""Episodes of a fixed policy, as a table of steps."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from jaxtd.agents import Prediction
from jaxtd.core import Env, Transition, Update
from jaxtd.core.fields import require_count
from jaxtd.exact.dynamics import require_one_setting
from jaxtd.runs.state import MAX_STEPS, Fault, Limits, Run
from jaxtd.runs.step import Task
from jaxtd.runs.streams import run_key

MOST_STEPS = 10**7
STEPS_PER_CALL = 256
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
    episodes = require_count("episodes", episodes, high=MOST_STEPS)
    count = 1 if runs is None else require_count("runs", runs, high=MOST_STEPS // episodes)
    seed = require_count("seed", seed, 0, 2**32 - 1)
    limit = env.time_limit() if max_episode_steps is None else max_episode_steps
    limit = MAX_STEPS if limit is None else require_count("max_episode_steps", limit)
    task = Task(env, _Follower(alpha=0.0, policy=policy), time_limited=True, record_steps=True)

    def step(run: Run, _: None) -> tuple[Run, Any]:
        limits = Limits(jnp.int32(MAX_STEPS), jnp.int32(episodes), jnp.int32(limit), run.steps)
        stepped = task.step(run, limits)
        columns = {name: getattr(stepped.records, name)[0] for name in COLUMNS}
        return stepped, columns | {"fault": jnp.where(run.fault != 0, run.fault, stepped.fault)}

    start = jax.jit(jax.vmap(lambda number: task.start(run_key(jnp.uint32(seed), number))))
    length = min(STEPS_PER_CALL, MOST_STEPS // count)
    advance = jax.jit(jax.vmap(lambda run: jax.lax.scan(step, run, length=length)))
    state, parts, total = start(np.arange(count, dtype=np.uint32)), [], 0
    while (np.asarray(state.episodes) < episodes).any():
        state, steps = advance(state)
        wanted = np.asarray(steps["episode"]) < episodes
        part = {"run": np.nonzero(wanted)[0]}
        part |= {name: np.asarray(steps[name])[wanted] for name in COLUMNS}
        faults = np.asarray(steps["fault"])[wanted]
        for row in np.flatnonzero(faults)[:1]:
            fault = Fault(faults[row]).name.lower().replace("_", " ")
            raise ValueError(f"simulate: {fault} in run {part['run'][row]}")
        parts.append(part)
        if (total := total + len(faults)) > MOST_STEPS:
            raise ValueError(
                f"simulate: the episodes take more than {MOST_STEPS:,} steps in all. "
                "Ask for fewer, or set max_episode_steps if they may never end"
            )
    frame = pd.DataFrame({name: np.concatenate([p[name] for p in parts]) for name in parts[0]})
    frame = frame.sort_values("run", kind="stable", ignore_index=True)
    return frame.drop(columns="run") if runs is None else frame
