"""The maximization-bias task of Example 6.7."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxtd.core import Step
from jaxtd.core.fields import checked_size, require_between
from jaxtd.envs.finite import FiniteEnv

A, B = 0, 1
LEFT, RIGHT = 0, 1


class MaximizationBias(FiniteEnv):
    """From A (state 0), left (action 0) leads to B and right (action 1) ends the episode, for 0.

    Each of B's actions ends the episode with a normally distributed reward.
    """

    actions_in_b: int = 10
    reward_mean: float = -0.1
    reward_std: float = 1.0

    num_states = 2

    def __check_init__(self) -> None:
        object.__setattr__(self, "actions_in_b", checked_size("actions_in_b", self.actions_in_b))
        require_between("reward_mean", self.reward_mean)
        require_between("reward_std", self.reward_std, 0, np.inf)

    @property
    def num_actions(self) -> int:
        return max(self.actions_in_b, 2)

    def legal_actions(self, state: Array) -> Array:
        actions = np.arange(self.num_actions)
        return jnp.where(state == A, actions <= RIGHT, actions < self.actions_in_b)

    def transition(self, state: Array, action: Array, outcome: Array) -> Step:
        return Step(
            state=jnp.int32(B),
            reward=jnp.where(state == B, self.reward_mean, 0.0),
            terminated=(state == B) | (action == RIGHT),
        )

    def step(self, state: Array, action: Array, key: Array) -> Step:
        mean = self.transition(state, action, jnp.int32(0))
        noise = self.reward_std * jax.random.normal(key, dtype=jnp.float32)
        return mean._replace(reward=mean.reward + jnp.where(state == B, noise, 0))

    model = FiniteEnv.model  # The noise leaves the mean reward as it is.
