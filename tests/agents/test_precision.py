"""Tables against float64 arithmetic, where float32 alone would lose the steps."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from marks import both_engines
from sweep_problems import Pays, Treadmill, assert_same_bits, paying

import jaxtd as td
from jaxtd.cli.agents import built_in_agents
from jaxtd.schedules import Exponential, Inverse, Linear

pytestmark = pytest.mark.traced_once

NEAR_1000 = paying(lambda key: 1000.0 + 10 * jax.random.bernoulli(key, 0.1))
DISCOUNTING = [kind for name, kind in built_in_agents().items() if "differential" not in name]
OWN = {td.DynaQ: ({"planning_steps": 2}, 3), td.MaxminQLearning: ({"tables": 1}, 1)}
"""Fields of an agent's own, and the updates that its table then gets in a step."""
OWN |= dict.fromkeys([td.DoubleQLearning, td.DoubleExpectedSarsa], ({}, 0.5))


def table_of(env, agent, **options):
    ds = td.sweep(env, agent, record=agent.table, **options)
    return ds, ds[agent.table].values.ravel()


@pytest.mark.parametrize("kind", [td.QLearning, td.TD0, td.MonteCarlo])
def test_one_over_n_gives_the_sample_mean(kind):
    ds, table = table_of(NEAR_1000, kind(alpha=Inverse()), episodes=2_000_000)
    assert table == pytest.approx(ds.mean_return.item(), rel=1e-6)


@pytest.mark.routine("^(Sarsa|DoubleQLearning|MonteCarlo|NStepTD|TDLambda)$")
@pytest.mark.parametrize("kind", DISCOUNTING)
def test_steps_below_the_tables_last_place_add_up(kind):
    alphas, n = np.array([1e-9, 1e-6, 0.5]), 1_000_000
    own, updates = OWN.get(kind, ({}, 1))
    agent = kind(alpha=td.vary(alphas), initial_value=1.03, **own)
    table = table_of(Pays(), agent, episodes=n)[1]
    np.testing.assert_allclose(table, 1 + 0.03 * (1 - alphas) ** (n * updates), rtol=1e-6)


def test_a_differential_value_and_its_rate_add_up_too():
    """With one state, δ = 1 − R̄, so the value gains α/β of what R̄ does."""
    alphas, n = np.array([1e-9, 1e-6]), 1_000_000
    agent = td.DifferentialSarsa(alpha=td.vary(alphas), beta=1e-6, initial_value=1.03)
    expected = 1.03 + alphas / 1e-6 * (1 - (1 - 1e-6) ** n)
    np.testing.assert_allclose(table_of(Pays(), agent, episodes=n)[1], expected, rtol=1e-6)


@pytest.mark.routine("TD0-kernel")
@both_engines
@pytest.mark.parametrize("kind", [td.TD0, td.MonteCarlo])
def test_a_large_step_has_the_same_bits_beside_a_small_one_and_when_traced(kind, engine):
    env, key = td.envs.RandomWalk(), jax.random.fold_in(jax.random.key(0), 0)
    mixed = td.sweep(env, kind(alpha=td.vary([1e-5, 0.001])), episodes=300, engine=engine)
    assert_same_bits(mixed.sel(alpha=0.001), td.sweep(env, kind(alpha=0.001), episodes=300))
    traced = jax.vmap(lambda alpha: td.train(env, kind(alpha=alpha), key, episodes=300).v)
    np.testing.assert_array_equal(traced(jnp.float32([1e-5, 0.001])), mixed.v.sel(run=0))


@pytest.mark.parametrize("gamma", [1.0, 0.9])
def test_monte_carlo_within_one_long_episode(gamma):
    class Long(Treadmill):
        def step(self, state, action, key):
            return td.Step(state + 1, 1.0, state == 299_999)

        def index(self, state):
            return 0 * state

    alpha, value, total = 1e-6, 5.0, 0.0
    for _ in range(300_000):
        total = 1 + float(np.float32(gamma)) * total
        value += alpha * (total - value)
    agent = td.MonteCarlo(alpha=alpha, gamma=gamma, initial_value=5)
    assert table_of(Long(), agent, episodes=1)[1] == pytest.approx(value, rel=1e-5)


def test_a_slow_decay_is_the_one_that_was_given():
    decays, n = np.array([0.5, 0.999999, 1 - 1e-8]), 1_000_000
    agent = td.TD0(alpha=Exponential(1e-6, td.vary(decays), clock="step"))
    expected = [1 - np.prod(1 - 1e-6 * decay ** np.arange(n)) for decay in decays]
    np.testing.assert_allclose(table_of(Pays(), agent, episodes=n)[1], expected, rtol=1e-5)


def test_a_schedule_that_ends_at_zero_is_precise_too():
    starts, n = np.array([1e-7, 1e-6]), 500_000
    agent = td.TD0(alpha=Linear(td.vary(starts), 0, n, clock="step"), initial_value=1.03)
    expected = 1 + 0.03 * np.exp(-starts * n / 2)
    np.testing.assert_allclose(table_of(Pays(), agent, episodes=n)[1], expected, rtol=1e-6)
