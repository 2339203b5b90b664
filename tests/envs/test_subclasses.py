"""A change to a built-in environment reaches everything, or is refused."""

import jax.numpy as jnp
import numpy as np
import pytest

import jaxtd as td
from jaxtd.envs import AccessControl, CliffWalking, Switching

SARSA = td.Sarsa(alpha=0.5)


def test_a_tables_model_has_the_mask_of_its_subclass():
    class Choosy(AccessControl):
        def legal_actions(self, state):
            return super().legal_actions(state) & jnp.stack([True, state % 4 == 3])

    legal = AccessControl().model().legal & [[True, state % 4 == 3] for state in range(44)]
    np.testing.assert_array_equal(Choosy().model().legal, legal)


def test_methods_that_would_never_be_called_are_refused():
    class Shaped(AccessControl):
        def transition(self, state, action, outcome):
            return td.Step(state, 0.0, False)

    class Still(Switching):
        def step(self, state, action, key):
            return td.Step(state, 0.0, False)

    for make in (Shaped, lambda: Still(CliffWalking(), CliffWalking(), 5)):
        with pytest.raises(TypeError, match="would never be called"):
            make()


def test_other_rows_disown_the_model_and_the_cells():
    class Backwards(CliffWalking):
        def index(self, state):
            return 47 - state

    for use in (td.exact.learned_value, td.plot.greedy_path):
        with pytest.raises(TypeError, match="Backwards overrides index"):
            use(Backwards(), np.zeros((48, 4)))
    steps = td.replay(Backwards(), SARSA, steps=1)
    assert steps.state.item() == 11 and "cell" not in steps


def test_a_gridworld_may_start_in_one_state_of_its_own():
    class Corner(CliffWalking):
        def start(self):
            return 11

    assert td.exact.solve(Corner()).start_value == -3
    assert td.replay(Corner(), SARSA, steps=1).state.item() == 11


class Coin(td.envs.FiniteEnv):
    heads: float = 0.5
    tails: float = 0.5
    first: float = 0.5
    num_states, num_actions = 2, 1

    def start(self):
        return [self.first, 0.5]

    def probabilities(self, state, action):
        return [self.heads, self.tails]

    def transition(self, state, action, outcome):
        return td.Step(state, outcome, True)


def test_a_run_fails_on_probabilities_that_are_no_distribution():
    chances = {"heads": [0.3, 0.9, -0.2, 0.5], "tails": [0.7, 0.5, 1.2, 0.5]}
    coins = td.vary_together("coin", first=[0.5, 0.5, 0.5, 1], **chances)
    call = Coin(**coins), td.TD0(alpha=0.1)
    assert td.sweep(*call, episodes=3, on_failure="mark").failed.values.T.tolist() == [[0, 1, 1, 1]]
    for coin in Coin(heads=0.9), Coin(first=0.1):
        with pytest.raises(td.SweepError, match="do not sum to 1"):
            td.sweep(coin, call[1], episodes=3)
