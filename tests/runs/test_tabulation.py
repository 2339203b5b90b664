"""A model is compiled once for all the values of its fields."""

import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats

import jaxtd as td
from jaxtd.runs import tabulation
from jaxtd.runs.memo import Memo


class Gamble(td.envs.FiniteEnv):
    chance: float
    prizes: np.ndarray
    num_states = num_actions = 1

    def probabilities(self, state, action):
        return [1 - self.chance, self.chance]

    def transition(self, state, action, outcome):
        return td.Step(state, self.prizes[outcome], True)


def test_new_floats_and_arrays_share_a_program(monkeypatch):
    kept, keep = [], Memo.keep
    monkeypatch.setattr(tabulation, "_by_digest", Memo())
    monkeypatch.setattr(Memo, "keep", lambda *given: kept.append(given) or keep(*given))
    for chance, prize in [(0.1, 0.3), (0.7, 5.0), (1 / 3, -2.0)]:
        value = td.exact.solve(Gamble(chance, np.array([0, prize]))).start_value
        assert value == pytest.approx(chance * prize, rel=1e-15)
    assert len(kept) == 1


def test_code_that_is_only_solved_may_use_its_fields_in_python():
    class Arrivals(Gamble):
        def probabilities(self, state, action):
            none = scipy.stats.poisson.pmf(0, self.chance)
            return [none, 1 - none]

    for rate in (0.5, 2.0):
        value = td.exact.solve(Arrivals(rate, np.array([0.0, 1.0]))).start_value
        assert value == pytest.approx(1 - np.exp(-rate), rel=1e-14)


def test_a_program_is_not_reused_once_its_constants_have_been_overwritten():
    def value(table):
        class Reading(Gamble):
            def transition(self, state, action, outcome):
                return td.Step(state, jnp.asarray(table)[outcome], True)

        return td.exact.solve(Reading(0.5, np.zeros(2))).start_value

    first = np.full(3000, 3, np.float32)
    assert value(first) == 3
    second, first[:] = first.copy(), 0
    assert (value(second), value(first)) == (3, 0)


@pytest.mark.filterwarnings("error:Explicitly requested dtype")
def test_a_models_precision_does_not_reach_a_later_sweep():
    prizes = np.array([0.1, 0.1])

    class Reading(Gamble):
        def transition(self, state, action, outcome):
            return td.Step(state, (state == 0) * jnp.asarray(prizes)[outcome], True)

    env = Reading(0.5, np.zeros(2))
    assert td.exact.solve(env).start_value == 0.1
    assert td.sweep(env, td.TD0(alpha=1.0), episodes=1).v.item() == np.float32(0.1)
