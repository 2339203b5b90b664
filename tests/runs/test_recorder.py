import jax.numpy as jnp
import numpy as np
import pytest
from sweep_problems import Conveyor, Corridor

import jaxtd as td
from jaxtd.sweeps.plan.jobs import make_jobs
from jaxtd.sweeps.plan.request import parse_request


def estimates(episode):
    return episode.values


def test_nothing_but_totals():
    ds = td.sweep(Conveyor(), td.TD0(alpha=0.5), episodes=3000, record=())
    assert set(ds) == {"mean_return", "steps", "episodes", "truncations", "total_reward"}
    assert ds.steps == 9000


def test_td_errors_and_functions_worked_by_hand():
    extras = {"number": lambda e: e.number, "pair": lambda e: jnp.stack([e.length, e.final_state])}
    record = "td_error", "abs_td_error", estimates, extras
    agent = td.TD0(alpha=0.5, initial_value=3)
    ds = td.sweep(Conveyor(), agent, episodes=1200, record=record).sel(run=0)
    # The errors are (1, 1, -2) in the first episode, and (1, -1/2, -1) in the second.
    assert ds.td_error[:2].values == pytest.approx([0, -1 / 6])
    assert ds.abs_td_error[:2].values == pytest.approx([4 / 3, 5 / 6])
    assert ds.estimates.dims == ("episode", "state")
    assert ds.estimates.sel(episode=1, state=[0, 1, 2]).values.tolist() == [3.5, 3.5, 2]
    np.testing.assert_array_equal(ds.number, np.arange(1200))
    assert ds.pair.dims == ("episode", "pair_0")
    assert (ds.pair == 3).all()


@pytest.mark.parametrize("reduce", [False, True])
def test_large_entries_of_different_sizes_come_in_short_pages(reduce):
    record = {"wide": lambda episode: jnp.zeros_like(episode.values) + episode.number}
    env = Corridor(size=td.vary([100, 300]))
    ds = td.sweep(
        env, td.TD0(alpha=0.5), episodes=400, max_episode_steps=2, record=record, reduce=reduce
    )
    wide = ds.wide_mean if reduce else ds.wide.sel(run=0)
    assert wide.count("state").sel(episode=400).values.tolist() == [100, 300]
    np.testing.assert_array_equal(wide.sel(state=99), [np.arange(400)] * 2)


def test_rms_error_follows_each_settings_truth(monkeypatch):
    solve, solved = td.exact.true_values, []
    monkeypatch.setattr(td.exact, "true_values", lambda *pair: solved.append(1) or solve(*pair))
    agent = td.TD0(alpha=td.vary([0.1, 0.2]), gamma=td.vary([1, 0.9, 0.5]), initial_value=0.5)
    ds = td.sweep(td.envs.RandomWalk(), agent, episodes=9, runs=3, record=["rms_error", estimates])
    assert len(solved) == 3
    walk = (np.eye(5, k=1) + np.eye(5, k=-1)) / 2
    for gamma in ds.gamma.values:
        truth = np.linalg.solve(np.eye(5) - gamma * walk, [0, 0, 0, 0, 0.5])
        part = ds.sel(gamma=gamma)
        expected = np.sqrt(((part.estimates - truth) ** 2).mean("state"))
        np.testing.assert_allclose(part.rms_error, expected, rtol=1e-5)


def test_rms_error_leaves_out_entries_with_no_true_value():
    env, agent = td.envs.CliffWalking(), td.QLearning(alpha=0.5)
    ds = td.sweep(env, agent, episodes=3, record=["rms_error", "q"]).sel(run=0)
    truth = np.asarray(td.exact.true_values(env, agent))
    assert np.isnan(truth).any()
    assert ds.rms_error[-1].item() == pytest.approx(np.nanmean((ds.q.values - truth) ** 2) ** 0.5)


def test_rms_error_needs_a_model():
    with pytest.raises((NotImplementedError, TypeError, ValueError), match="model"):
        td.sweep(Conveyor(), td.TD0(alpha=0.5), episodes=1, record="rms_error")


def test_a_function_pays_only_for_the_sums_that_it_reads():
    def notes(function):
        request = parse_request(Conveyor(), td.TD0(alpha=0.5), episodes=2, record={"x": function})
        return set(make_jobs(request)[0].traced.state.notes)

    assert notes(estimates) == set()
    assert notes(lambda episode: episode.total_reward) == {"return"}
    assert notes(lambda episode: episode.abs_td_error) == {"errors"}


def test_rms_error_outlasts_its_squares():
    agent = td.TD0(alpha=0.0, initial_value=td.vary([2.5, 3e37]))
    ds = td.sweep(td.envs.RandomWalk(size=1), agent, episodes=1, record="rms_error")
    assert ds.rms_error.values.ravel() == pytest.approx([2, 3e37])
