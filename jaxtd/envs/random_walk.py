"""The random walk of Example 6.2."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxtd.core import Step
from jaxtd.core.fields import checked_size, require_between
from jaxtd.envs.finite import FiniteEnv


class RandomWalk(FiniteEnv):
    """A row of `size` states, starting in the middle. The one action steps left or right at random.

    Leaving the row ends the episode, with `right_reward` or `left_reward`. Other steps pay 0.
    """

    size: int = 5
    right_probability: float = 0.5
    left_reward: float = 0.0
    right_reward: float = 1.0

    num_actions = 1

    def __check_init__(self) -> None:
        object.__setattr__(self, "size", checked_size("size", self.size))
        require_between("right_probability", self.right_probability, 0, 1)
        require_between("left_reward", self.left_reward)
        require_between("right_reward", self.right_reward)

    @property
    def num_states(self) -> int:
        return self.size

    def start(self) -> int:
        return self.size // 2

    def probabilities(self, state: Array, action: Array) -> Any:
        return [1 - self.right_probability, self.right_probability]

    def transition(self, state: Array, action: Array, outcome: Array) -> Step:
        state = state + 2 * outcome - 1
        off_left, off_right = state < 0, state >= self.size
        reward = jnp.where(off_right, self.right_reward, jnp.where(off_left, self.left_reward, 0))
        return Step(state=state, reward=reward, terminated=off_left | off_right)
