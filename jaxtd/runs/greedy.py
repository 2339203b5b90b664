"""One episode of acting greedily on the side, which the run itself never notices."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxtd.agents.draws import uniform_from
from jaxtd.core.conform import clip
from jaxtd.core.sums import Sum
from jaxtd.features.base import read
from jaxtd.policies import Greedy, Options
from jaxtd.runs.world import World
from jaxtd.schedules import clock


def longest_trial(num_states: int | None) -> int:
    """Return where to stop with no time limit. A greedy policy may well go round for ever."""
    return min(max(1_000, 10 * (num_states or 1_000)), 2**31 - 1)


def greedy_episode(world: World, q: Array, key: Array, most_steps: Any) -> tuple[Array, Array]:
    """Return an episode's undiscounted return, and whether it was stopped at `most_steps`.

    The return is NaN if the episode meets what would be a fault in a run.
    """
    reset_key, steps_key = jax.random.split(key)

    def step(trial: tuple[Any, ...]) -> tuple[Any, ...]:
        state, total, steps, _ = trial
        tie_key, step_key = jax.random.split(jax.random.fold_in(steps_key, steps))
        sight = world.look(state)
        seen = sight.at(steps, steps)
        options = Options(seen.state, read(q, seen.state), seen.legal, clock(seen, None))
        action = clip(Greedy().sample(options, uniform_from(tie_key)), len(seen.legal))
        broken = sight.out_of_range | ~seen.legal.any()
        state, reward, terminated = world.step(state, action, step_key)
        return (
            state,
            total.add_any(jnp.where(broken, jnp.nan, reward)),
            steps + 1,
            terminated | broken,
        )

    first = world.reset(reset_key), Sum.zero(), jnp.int32(0), jnp.bool_(False)
    _, total, _, terminated = jax.lax.while_loop(lambda x: ~x[3] & (x[2] < most_steps), step, first)
    return total.high, ~terminated
