"""Baird's counterexample (Example 11.1), on which off-policy TD(0) with features diverges."""

import jax.numpy as jnp
import numpy as np

import jaxtd as td


class Baird(td.envs.FiniteEnv):
    """Action 0 leads to any of the first six states, and action 1 to the seventh. Nothing pays."""

    num_states = 7
    num_actions = 2

    def start(self):
        return np.full(7, 1 / 7)

    def probabilities(self, state, action):
        return np.full(6, 1 / 6)

    def transition(self, state, action, outcome):
        return td.Step(jnp.where(action == 0, outcome, 6), 0.0, False)


class Star(td.features.Features):
    """State s is worth 2 w[s] + w[7], and the seventh w[6] + 2 w[7]."""

    num_features = 8

    def active(self, observation):
        values = jnp.where(observation == 6, jnp.array([1, 2]), jnp.array([2, 1]))
        return td.features.Active([observation, 7], values)


def learner(alpha):
    return td.TD0(
        alpha=alpha,
        gamma=0.99,
        features=Star(),
        initial_value=[1, 1, 1, 1, 1, 1, 10, 1],
        policy=[6 / 7, 1 / 7],
        target_policy=[0.0, 1.0],
    )
