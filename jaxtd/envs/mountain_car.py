"""The mountain car of Example 10.1."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from jaxtd.core import Env, Step
from jaxtd.core.fields import require_between


class MountainCar(Env):
    """Reverse (0), coast (1) or drive forward (2), at −1 a step, until the top on the right.

    The state and the observation are [position, velocity], between `low` and `high`. An episode
    starts at rest between −0.6 and −0.4. The wall on the left stops the car.
    """

    power: float = 0.001
    gravity: float = 0.0025

    num_actions = 3
    low: ClassVar[tuple[float, float]] = -1.2, -0.07
    high: ClassVar[tuple[float, float]] = 0.5, 0.07

    def __check_init__(self) -> None:
        require_between("power", self.power, 0)
        require_between("gravity", self.gravity, 0)

    def reset(self, key: Array) -> Array:
        position = jax.random.uniform(key, (), jnp.float32, -0.6, -0.4)
        return jnp.stack([position, jnp.float32(0)])

    def observe(self, state: Array) -> Array:
        return state

    def step(self, state: Array, action: Array, key: Array) -> Step:
        position, velocity = state
        push = self.power * (action - 1).astype(jnp.float32) - self.gravity * jnp.cos(3 * position)
        velocity = jnp.clip(velocity + push, self.low[1], self.high[1])
        position = jnp.clip(position + velocity, self.low[0], self.high[0])
        velocity = jnp.where(position == self.low[0], 0, velocity)
        return Step(jnp.stack([position, velocity]), -1.0, position == self.high[0])
