"""The random walks of Examples 6.2 and 9.1."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from jaxtd.agents.draws import below, uniform_of
from jaxtd.core import Step
from jaxtd.core.fields import checked_size, overrides, require_between
from jaxtd.envs.finite import FiniteEnv

LONGEST_JUMP = 2**16


class RandomWalk(FiniteEnv):
    """A row of `size` states, starting in the middle. The one action steps left or right at random.

    It goes from 1 to `jump` states, each as likely. Leaving the row ends the episode, with
    `right_reward` or `left_reward`. Other steps pay 0.
    """

    size: int = 5
    right_probability: float = 0.5
    left_reward: float = 0.0
    right_reward: float = 1.0
    jump: int = eqx.field(default=1, kw_only=True, metadata={"optional": True})

    num_actions = 1

    def __check_init__(self) -> None:
        object.__setattr__(self, "size", checked_size("size", self.size))
        object.__setattr__(self, "jump", checked_size("jump", self.jump, high=LONGEST_JUMP))
        require_between("right_probability", self.right_probability, 0, 1)
        require_between("left_reward", self.left_reward)
        require_between("right_reward", self.right_reward)

    @property
    def num_states(self) -> int:
        return self.size

    def start(self) -> int:
        return self.size // 2

    def probabilities(self, state: Array, action: Array) -> Any:
        return [
            x / self.jump for x in (1 - self.right_probability, self.right_probability)
        ] * self.jump

    def _outcome(self, state: Array, action: Array, key: Array) -> Array:
        """Draw the side and the distance apart, so that a step's cost does not grow with `jump`."""
        if self.jump == 1 or overrides(self, RandomWalk, "probabilities"):
            return super()._outcome(state, action, key)
        side, far = jax.random.bits(key, (2,), jnp.uint32)
        return 2 * below(far, self.jump) + (uniform_of(side) < self.right_probability)

    def transition(self, state: Array, action: Array, outcome: Array) -> Step:
        distance = 1 if self.jump == 1 else (outcome >> 1) + 1
        state = state + (2 * (outcome & 1) - 1) * distance
        off_left, off_right = state < 0, state >= self.size
        reward = jnp.where(off_right, self.right_reward, jnp.where(off_left, self.left_reward, 0))
        return Step(state=state, reward=reward, terminated=off_left | off_right)
