"""The statistics against scipy, hand-worked cases and seeded simulations of their coverage."""

import numpy as np
import pytest
import scipy.stats
import xarray as xr

import jaxtd as td
from jaxtd.stats import best, compare, curve, mean_interval, tolerance_interval

TRIALS = 20_000
NAN = np.nan


def samples(distribution, runs, seed=0):
    return xr.DataArray(distribution.rvs((TRIALS, runs), random_state=seed), dims=("trial", "run"))


def covered(interval, truth):
    return float(((interval.low <= truth) & (truth <= interval.high)).mean())


def settings(means, runs, rng, noise=1.0):
    values = np.asarray(means)[:, None] + noise * rng.normal(size=(len(means), runs))
    return xr.DataArray(values, {"alpha": np.arange(1, len(means) + 1) / 10}, ("alpha", "run"))


@pytest.mark.parametrize("confidence", [0.8, 0.95])
def test_a_symmetric_sample_gets_students_interval(confidence):
    data = [1.0, 3, 4, 5, 7]
    interval = mean_interval(data, confidence)
    expected = scipy.stats.ttest_1samp(data, 0).confidence_interval(confidence)
    np.testing.assert_allclose([interval.low, interval.high], expected)


@pytest.mark.parametrize(
    "distribution, runs, lowest, highest",
    [
        (scipy.stats.norm(), 10, 0.95, 0.965),
        (scipy.stats.uniform(), 10, 0.95, 0.975),
        (scipy.stats.expon(), 10, 0.92, 0.96),
        (scipy.stats.expon(), 100, 0.945, 0.965),
        (scipy.stats.lognorm(1), 10, 0.87, 0.96),
        (scipy.stats.lognorm(1), 100, 0.93, 0.96),
    ],
)
def test_coverage_of_the_mean(distribution, runs, lowest, highest):
    data = samples(distribution, runs)
    assert lowest < covered(mean_interval(data), distribution.mean()) < highest
    assert lowest < covered(mean_interval(-data), -distribution.mean()) < highest


def test_coverage_on_real_runs():
    agent = td.QLearning(alpha=0.5)
    ds = td.sweep(td.envs.CliffWalking(), agent, episodes=10, runs=10_000, record=())
    groups = xr.DataArray(ds.mean_return.values.reshape(-1, 10), dims=("trial", "run"))
    assert 0.93 < covered(mean_interval(groups), groups.mean()) < 0.98


def test_many_float32_runs_keep_their_precision():
    data = np.random.default_rng(0).normal(1e4, 0.1, (50_000, 20)).astype(np.float32)
    interval = mean_interval(xr.DataArray(data, dims=("run", "episode")))
    width = 2 * 1.96 * scipy.stats.sem(data.astype(float))
    np.testing.assert_allclose(interval.high - interval.low, width, rtol=1e-3)
    np.testing.assert_allclose(interval["mean"], data.astype(float).mean(0), rtol=1e-12)


@pytest.mark.filterwarnings("error")
def test_one_run_has_no_interval_and_equal_runs_have_no_width():
    np.testing.assert_array_equal(mean_interval([3]).to_dataarray(), [3, NAN, NAN])
    np.testing.assert_array_equal(mean_interval([3, 3, 3]).to_dataarray(), [3, 3, 3])


@pytest.mark.parametrize("function", [mean_interval, tolerance_interval, lambda x: compare(x, x)])
def test_no_run_is_dropped(function):
    data = settings([0, 0], 50, np.random.default_rng(0))
    data[0, 7] = NAN
    with pytest.warns(RuntimeWarning, match="1 of 50 runs"):
        result = function(data).to_dataarray()
    assert result[:, 0].isnull().all() and result[:, 1].notnull().all()


@pytest.mark.parametrize(
    "distribution, runs, assume_normal",
    [
        (scipy.stats.lognorm(1), 46, False),
        (scipy.stats.cauchy(), 200, False),
        (scipy.stats.norm(), 10, True),
    ],
)
def test_coverage_of_tolerance_intervals(distribution, runs, assume_normal):
    interval = tolerance_interval(samples(distribution, runs), assume_normal=assume_normal)
    held = distribution.cdf(interval.high) - distribution.cdf(interval.low)
    assert 0.944 < np.mean(held >= 0.9) < 0.985  # Whole ranks overshoot a little.


def test_compare_pairs_the_runs():
    luck = np.array([100.0, -300, 50, 900, 0])
    first, second = luck + [1, 3, 4, 5, 7], luck
    expected, result = scipy.stats.ttest_rel(first, second), compare(first, second)
    np.testing.assert_allclose([result.low, result.high], expected.confidence_interval())
    assert result.p_value == pytest.approx(expected.pvalue)


def test_p_values_agree_with_the_intervals():
    luck = 10 * samples(scipy.stats.norm(), 10, seed=1)
    result = compare(luck + samples(scipy.stats.expon(-1), 10), luck)
    np.testing.assert_array_equal(result.p_value < 0.05, (result.low > 0) | (result.high < 0))
    assert 0.04 < (result.p_value < 0.05).mean() < 0.08


def test_best_removes_the_bias_of_the_maximum():
    rng = np.random.default_rng(0)
    found = [best(settings(np.zeros(19), 10, rng)) for _ in range(400)]
    assert np.mean([b.observed for b in found]) > 0.5
    assert abs(np.mean([b.mean for b in found])) < 0.06
    assert np.mean([b.low < 0 < b.high for b in found]) >= 0.95
    # All are equally good, so the first is as truly the best as any.
    assert np.mean([b.contenders[0] for b in found]) >= 0.93


def test_best_tells_apart_what_pairing_can():
    rng = np.random.default_rng(0)
    data = settings([0, 1, 1, 0.5], 20, rng, noise=0.1) + 100 * rng.normal(size=20)
    found = best(data)
    assert found.contenders.values.tolist() == [False, True, True, False]
    assert found.at_edge == () and "Cannot be told apart from: alpha=0." in str(found)
    lowest = best(data, maximize=False)
    assert lowest.setting == {"alpha": 0.1} and lowest.at_edge == ("alpha",)
    assert lowest.low < lowest.mean < lowest.high and "edge" in str(lowest)
    assert lowest.mean == pytest.approx(data[0].mean().item()) == lowest.observed


def test_the_edge_is_by_value_and_only_where_the_field_matters():
    data = settings([1, 0, 0], 4, np.random.default_rng(0), noise=0.01)
    data = data.assign_coords(alpha=[0.5, 0.1, 0.9]).expand_dims(agent=["a", "b"], unused=[1, 2])
    assert best(data).at_edge == ()


def test_best_names_the_settings_that_it_cannot_rank():
    data = settings([0, 9], 6, np.random.default_rng(0))
    data[1, 0] = NAN
    found = best(data)
    assert found.setting == {"alpha": 0.1}
    assert "Not ranked (NaN or infinite runs): alpha=0.2" in str(found)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("runs", [1, 2, 3])
def test_best_with_too_few_runs(runs):
    assert "Too few runs" in str(best(settings([0, 1], runs, np.random.default_rng(0))))


def step_budget(lengths):
    lengths = xr.DataArray(lengths, dims=("run", "episode"))
    variables = {"episode_length": lengths, "episode_return": -lengths}
    variables |= {"episodes": lengths.count("episode"), "steps": ("run", [6, 6])}
    return xr.Dataset(variables, attrs={"steps": 6})


def test_a_curve_against_steps_counts_every_run_at_every_point():
    ds = step_budget([[2, 1, 1, 2], [3, NAN, NAN, NAN]])
    returns = curve(ds)
    np.testing.assert_array_equal(returns.step, [1, 2, 3, 4, 5, 6])
    np.testing.assert_array_equal(returns["mean"], [NAN, NAN, -2, -2, -2, -2.5])
    np.testing.assert_array_equal(curve(ds, "episodes", points=3)["mean"], [0.5, 2, 2.5])
    with pytest.raises(ValueError, match="all of each run's episodes"):
        curve(ds.isel(episode=slice(2)))
    with pytest.warns(RuntimeWarning, match="No run is left out"):
        assert curve(step_budget([[2, 4], [NAN, NAN]]))["mean"].isnull().all()


def test_curves_of_real_sweeps():
    env, agent = td.envs.RandomWalk(), td.TD0(alpha=td.vary([0.1, 0.2]))
    ds = td.sweep(env, agent, steps=300, runs=20)
    last = curve(ds, "episodes")["mean"].sel(step=300)
    np.testing.assert_allclose(last, ds.episodes.mean("run"))
    full, reduced = (
        curve(td.sweep(env, agent, episodes=5, runs=2_000, reduce=reduce))
        for reduce in (False, True)
    )
    assert full["mean"].dims == ("alpha", "episode")
    xr.testing.assert_allclose(full, reduced, atol=1e-4)


RUNS = xr.DataArray([1.0, 2, 4], {"run": [0, 1, 2]})


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: mean_interval(RUNS, 95), "confidence"),
        (lambda: mean_interval(RUNS.rename(run="seed")), "no runs"),
        (lambda: mean_interval([]), "no runs"),
        (lambda: mean_interval(np.eye(2)), "flat list"),
        (lambda: mean_interval(RUNS.to_dataset(name="x")), "one variable"),
        (lambda: tolerance_interval(np.arange(45)), "needs 46 runs"),
        (lambda: tolerance_interval(RUNS, coverage=1), "coverage"),
        (lambda: compare(RUNS, RUNS.assign_coords(run=[1, 2, 3])), "same runs"),
        (lambda: best(RUNS.expand_dims(episode=2)), "episode"),
        (lambda: best(RUNS * NAN), "not finite"),
        (lambda: curve(step_budget([[1], [1]]), "rms_error"), "not recorded"),
        (lambda: curve(RUNS), "Dataset"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_one_setting_keeps_its_whole_interval():
    score = td.sweep(td.envs.CliffWalking(), td.Sarsa(alpha=0.5), episodes=5, runs=8).mean_return
    best, plain = td.stats.best(score), td.stats.mean_interval(score)
    assert (best.low, best.high) == pytest.approx((float(plain.low), float(plain.high)))
