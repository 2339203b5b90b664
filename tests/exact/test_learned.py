"""What learned tables earn beside the best, on problems that are solved by hand."""

import numpy as np
import pytest
import xarray as xr

import jaxtd as td

# Staying on the left pays 1. Moving right pays nothing, and staying there 3.
TWO_BANKS = td.envs.TabularMDP.from_outcomes(
    [
        [[(1.0, 0, 1.0, False)], [(1.0, 1, 0.0, False)]],
        [[(1.0, 0, 0.0, False)], [(1.0, 1, 3.0, False)]],
    ]
)
LEFT, RIGHT = np.array([[1.0, 0]] * 2), np.array([[0, 1.0]] * 2)


@pytest.mark.parametrize(("steps", "best"), [(1, 1), (2, 3), (20, 57)])
def test_the_best_value_within_a_time_limit(steps, best):
    assert td.exact.best_value(TWO_BANKS, max_episode_steps=steps) == best


def test_the_best_value_when_exploring_or_discounting():
    assert td.exact.best_value(TWO_BANKS, 0.5, max_episode_steps=1) == 0.75
    for limit in (None, 10**9):
        value = td.exact.best_value(TWO_BANKS, gamma=0.9, max_episode_steps=limit)
        assert value == pytest.approx(27)


def test_the_rate_of_each_run():
    q = xr.DataArray([LEFT, RIGHT, LEFT * np.nan], {"run": [4, 5, 6]}, ["run", "state", "action"])
    rates = td.exact.learned_rate(TWO_BANKS, q)
    np.testing.assert_allclose(rates, [1, 3, np.nan])
    assert td.exact.learned_rate(td.per_run(lambda _: TWO_BANKS), q).identical(rates)
    assert td.exact.learned_rate(TWO_BANKS, RIGHT, epsilon=1) == pytest.approx(1)


def test_only_padding_is_dropped_from_a_larger_table():
    padded = np.pad(RIGHT, [(0, 2), (0, 1)], constant_values=np.nan)
    assert td.exact.learned_value(TWO_BANKS, padded, gamma=0.9) == pytest.approx(27)
    with pytest.raises(ValueError, match=r"shape \(2, 2\)"):
        td.exact.learned_value(TWO_BANKS, np.nan_to_num(padded), gamma=0.9)


def test_each_table_acts_in_its_own_environment():
    def walk(size, chance):
        return td.envs.RandomWalk(size=size, right_probability=chance)

    envs = {"walk": walk(td.vary([1, 3]), td.vary([0.5, 0.25]))}
    coords = {"env": ["walk"], "right_probability": [0.25, 0.5], "size": [1, 3]}
    q = xr.DataArray([[0.0]] * 3, {"state": range(3), "action": [0]}).expand_dims(coords)
    values = td.exact.learned_value(envs, q.where(q.state < q["size"]))
    assert values.dims == tuple(coords)
    np.testing.assert_allclose(values[0], [[0.25, 0.1], [0.5, 0.5]])
    with pytest.raises(ValueError, match="q has right_probability=0.25"):
        td.exact.learned_value(walk(3, td.vary([0.5])), q.sel(size=3))


@pytest.mark.parametrize("rare", [3e-16, 7e-16, 1e-15, 1e-14])
def test_a_rare_way_out_of_a_loop_leads_to_the_policys_own_rate(rare):
    loop = [[[(1 - rare, 1, 0, False), (rare, 2, 0, False)]] * 3, [[(1, 0, 0, False)]] * 3]
    ends = [[[(1, 2, reward, False)] for reward in (-9, 1, 9)]]
    q = np.eye(3)[:, None].repeat(3, 1)
    rates = td.exact.learned_rate(td.envs.TabularMDP.from_outcomes(loop + ends), q)
    np.testing.assert_allclose(rates, [-9, 1, 9])


def test_rates_side_by_side_are_those_of_each_policy_alone():
    env, q = td.envs.DynaMaze(slip=0.2), np.random.default_rng(0).random((6, 54, 4))
    alone = [td.exact.reward_rate(env, table.argmax(-1)) for table in q]
    np.testing.assert_allclose(td.exact.learned_rate(env, q), alone, atol=1e-12)
    env, q = td.envs.RandomMDP(54, 4), q[:3]
    alone = [td.exact.reward_rate(env, table.argmax(-1)) for table in q]
    np.testing.assert_allclose(td.exact.learned_rate(env, q), alone)
