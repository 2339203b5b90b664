"""The mountain car of Example 10.1 on one tiling: a real-valued state, `uniform` and `scan`."""

import jax
import jax.numpy as jnp

import jaxtd as td

LOW, HIGH = (-1.2, -0.07), (0.5, 0.07)
TILES = 12
TICKS = 4


class MountainCar(td.Env):
    """The state is [position, velocity]. An action (reverse, coast, forward) lasts four ticks."""

    power: float = 0.001

    num_states = TILES * TILES
    num_actions = 3

    def reset(self, key):
        return jnp.array([jax.random.uniform(key, minval=-0.6, maxval=-0.4), 0.0])

    def index(self, state):
        low, high = jnp.array(LOW), jnp.array(HIGH)
        tile = jnp.clip(((state - low) / (high - low) * TILES).astype(jnp.int32), 0, TILES - 1)
        return tile[0] * TILES + tile[1]

    def step(self, state, action, key):
        def tick(state, _):
            position, velocity = state
            velocity += self.power * (action - 1) - 0.0025 * jnp.cos(3 * position)
            velocity = jnp.clip(velocity, LOW[1], HIGH[1])
            position = jnp.maximum(position + velocity, LOW[0])
            return jnp.array([position, jnp.where(position == LOW[0], 0, velocity)]), position

        state, positions = jax.lax.scan(tick, state, length=TICKS)
        return td.Step(state=state, reward=-1.0, terminated=positions.max() >= HIGH[0])

    def time_limit(self):
        return 500
