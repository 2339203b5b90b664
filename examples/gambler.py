"""The gambler of Example 4.3: a legal-action mask, and an exact model from `FiniteEnv`."""

import jax.numpy as jnp

import jaxtd as td


class Gambler(td.envs.FiniteEnv):
    """The state is the capital, and action `a` stakes `a + 1` on a coin. The goal pays 1."""

    heads: float = 0.4
    goal: int = 32

    @property
    def num_states(self):
        return self.goal

    @property
    def num_actions(self):
        return self.goal // 2

    def start(self):
        return self.goal // 4

    def legal_actions(self, state):
        return jnp.arange(self.num_actions) < jnp.minimum(state, self.goal - state)

    def probabilities(self, state, action):
        return [self.heads, 1 - self.heads]

    def transition(self, state, action, outcome):
        capital = state + jnp.where(outcome == 0, action + 1, -action - 1)
        won = capital == self.goal
        return td.Step(state=capital, reward=won, terminated=won | (capital == 0))
