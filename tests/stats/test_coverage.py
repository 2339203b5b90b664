"""Statistics credit only what was run, once."""

import numpy as np
import pytest
import xarray as xr
from sweep_problems import SARSA, Conveyor, Corridor

import jaxtd as td

CLIFF = td.envs.CliffWalking()
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def test_an_agents_copies_are_one_setting():
    agents = {"S": td.Sarsa(alpha=td.vary([0.1, 0.2])), "Q": td.QLearning(alpha=0.9)}
    ds = td.sweep(CLIFF, agents, episodes=100, runs=30)
    best = td.stats.best(ds.episode_return.mean("episode"))
    assert best.setting == {"agent": "Q"} and "alpha" not in str(best)
    assert "Every other ranked setting is worse" in str(best)
    alone = td.stats.best(ds.mean_return.sel(agent="Q"))
    assert alone.setting == {} and not alone.tied
    assert alone.high == td.stats.mean_interval(ds.mean_return.sel(agent="Q", alpha=0.1)).high


def test_a_value_that_an_agent_was_not_given_is_neither_ranked_nor_missing():
    agents = {
        "S": td.Sarsa(alpha=td.vary([0.1, 0.5])),
        "Q": td.QLearning(alpha=td.vary([0.05, 0.9])),
    }
    ds = td.sweep(CLIFF, agents, episodes=50, runs=30)
    assert (td.stats.mean_interval(ds.mean_return)["mean"].notnull() == ds.tried).all()
    assert "missing" not in td.stats.curve(ds).coords
    best = td.stats.best(ds.mean_return.sel(agent="S"))
    assert (best.setting, best.at_edge) == ({"alpha": 0.5}, ("alpha",))
    assert not best.unranked.any() and "Not ranked" not in str(best)
    assert td.stats.compare(*ds.mean_return)["mean"].isnull().all()


def test_the_best_configuration_is_given_with_its_values():
    env = Conveyor(**td.vary_together("config", reward=[1.5, 2.5], length=[3, 2]))
    best = td.stats.best(td.sweep(env, td.TD0(alpha=0.5), episodes=1, runs=4).mean_return)
    assert "Best: config=1 (length=2, reward=2.5)" in str(best) and not best.at_edge


def test_a_setting_that_loses_every_run_is_no_contender():
    scores = np.random.default_rng(0).normal([[0.26], [1]], 0.02, (2, 30))
    scores[1, 0] = 1e6
    best = td.stats.best(
        xr.DataArray(scores, {"alpha": [0.4, 0.9], "run": range(30)}), maximize=False
    )
    assert best.contenders.values.tolist() == [True, False]


def test_when_all_tie_none_is_named():
    best = td.stats.best(td.sweep(Conveyor(), SARSA, episodes=2, runs=5).mean_return)
    assert best.tied and best.contenders.all() and "alpha" not in str(best)


def test_a_run_that_is_there_twice_is_refused():
    ds = td.sweep(Corridor(), SARSA, episodes=5, runs=50)
    twice = xr.concat([ds, ds], "run")
    stats = td.stats
    for use in (
        stats.mean_interval,
        stats.tolerance_interval,
        stats.best,
        lambda x: stats.compare(x, x),
    ):
        with pytest.raises(ValueError, match="run 0 is there twice"):
            use(twice.mean_return)
    with pytest.raises(ValueError, match="run 0 is there twice"):
        stats.curve(twice)


def test_a_reduced_curve_counts_its_own_runs():
    ds = td.sweep(CLIFF, SARSA, episodes=5, runs=400, reduce=True)
    whole = td.stats.curve(ds)
    assert td.stats.curve(ds.isel(run=slice(10))).identical(whole)
    fewer = td.stats.curve(ds.assign(episode_return_count=ds.episode_return_count // [1, 4, 4]))
    widths = ((fewer.high - fewer.low) / (whole.high - whole.low)).mean("episode")
    np.testing.assert_allclose(widths, [1, 2.02, 2.02], atol=0.01)


def test_other_configurations_are_not_paired():
    agents = (td.Sarsa(**td.vary_together("config", alpha=x)) for x in ([0.1, 0.2], [0.8, 0.9]))
    with pytest.raises(ValueError, match="the same alpha along config"):
        td.stats.compare(*(td.sweep(Corridor(), x, episodes=3, runs=3).mean_return for x in agents))


def test_a_sum_over_episodes_gives_no_score_to_what_was_not_run():
    agents = {"low": td.TD0(alpha=td.vary([0.1, 0.5])), "high": td.TD0(alpha=td.vary([0.5, 0.9]))}
    ds = td.sweep(Conveyor(reward=-1.0), agents, episodes=2, runs=4)
    area = ds.episode_return.sum("episode")
    assert td.stats.best(area).observed == -6
    expected = [[-6, -6, np.nan], [np.nan, -6, -6]]
    np.testing.assert_array_equal(td.stats.mean_interval(area)["mean"], expected)
    np.testing.assert_array_equal(td.stats.compare(*area)["mean"], [np.nan, 0, np.nan])


def test_the_manuals_ways_to_score_a_failed_run():
    env = Conveyor(reward=td.vary([-1, -3e38]))
    ds = td.sweep(env, td.TD0(alpha=0.5), episodes=2, runs=4, on_failure="mark")
    assert td.stats.best(ds.episode_return.sum("episode", skipna=False)).observed == -6
    assert td.stats.best(ds.steps.where(~ds.failed), maximize=False).observed == 6
    assert td.stats.mean_interval(ds.mean_return.fillna(-9))["mean"].values.tolist() == [-3, -9]


def test_the_best_of_one_agent_selects_that_agent():
    coords = {"agent": ["a", "b"], "alpha": [0.1, 0.5], "run": [0]}
    scores = xr.DataArray([[[1], [2]], [[4], [3]]], coords)
    assert [td.stats.best(own).select(scores).item() for own in scores] == [2, 4]


def test_a_mean_over_environments_still_knows_what_each_agent_ran():
    envs = {"a": Conveyor(), "b": Conveyor(reward=2.0)}
    agents = {"fixed": td.TD0(alpha=1.0), "varied": td.TD0(alpha=td.vary([0.1, 0.5]))}
    values = td.sweep(envs, agents, episodes=1, runs=2).v.sel(state=0)
    assert td.stats.best(values.mean("env")).setting == {"agent": "fixed"}


def test_one_run_has_a_curve():
    ds = td.sweep(Conveyor(), td.TD0(alpha=0.5), episodes=2, runs=2)
    assert td.stats.curve(ds.isel(run=1))["mean"].values.tolist() == [3, 3]
