"""RiverSwim, a task that never ends and rewards exploring: `categorical` and a time limit."""

import jax
import jax.numpy as jnp

import jaxtd as td

DOWNSTREAM, UPSTREAM = 0, 1


class RiverSwim(td.Env):
    """Drifting at the mouth pays a little. Swimming at the source, against the current, pays 1."""

    length: int = 6
    current: float = 0.1
    progress: float = 0.3

    num_actions = 2

    @property
    def num_states(self):
        return self.length

    def reset(self, key):
        return jnp.int32(0)

    def step(self, state, action, key):
        chances = jnp.array([self.current, 1 - self.current - self.progress, self.progress])
        swim = jax.random.categorical(key, jnp.log(chances)) - 1
        move = jnp.where(action == UPSTREAM, swim, -1)
        at_mouth = (state == 0) & (action == DOWNSTREAM)
        at_source = (state == self.length - 1) & (action == UPSTREAM)
        return td.Step(
            state=jnp.clip(state + move, 0, self.length - 1),
            reward=0.005 * at_mouth + 1.0 * at_source,
            terminated=False,
        )

    def time_limit(self):
        return 50
