"""Recording at a stride, on either clock."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from marks import both_engines, xla_if_exhaustive
from sweep_problems import SARSA, Conveyor, Corridor, Treadmill, assert_same_bits

import jaxtd as td

pytestmark = pytest.mark.traced_once

CLIFF = td.envs.CliffWalking()


def so_far(episode):
    return jnp.stack([episode.length, episode.total_reward, episode.number, episode.final_state])


@both_engines
def test_a_step_clock_worked_by_hand(engine):
    names = ["reward", "episode_return", "episode_length", "episodes_ended", "td_error", so_far]
    env, agent = Conveyor(reward=2.0), td.TD0(alpha=0)
    run = td.sweep(env, agent, steps=7, every=2, record=names, engine=engine).sel(run=0)
    assert run.step.values.tolist() == [2, 4, 6, 7]
    np.testing.assert_array_equal(run.episode_return, [np.nan, 6, 6, 6])
    np.testing.assert_array_equal(run.episode_length, [np.nan, 3, 3, 3])
    assert run.episodes_ended.values.tolist() == [0, 1, 2, 2]
    assert run.reward.values.tolist() == run.td_error.values.tolist() == [2] * 4
    assert run.so_far.values.tolist() == [[2, 4, 0, 2], [1, 2, 1, 1], [3, 6, 1, 3], [1, 2, 2, 1]]


@pytest.mark.routine("kernel")
@both_engines
@pytest.mark.parametrize("budget", [{"steps": 25_001, "every": 3}, {"episodes": 205, "every": 10}])
def test_windows_against_a_replay(budget, engine):
    agent = td.Sarsa(alpha=0.5)
    run = td.sweep(CLIFF, agent, record=["reward", "abs_td_error"], engine=engine, **budget).sel(
        run=0
    )
    steps = td.replay(CLIFF, agent, run)
    clock = steps.index if "steps" in budget else steps.episode
    windows = steps.assign(size=steps.td_error.abs()).groupby((clock - 1) // budget["every"])
    np.testing.assert_allclose(run.reward, windows.reward.mean(), rtol=1e-6)
    if "steps" in budget:
        np.testing.assert_allclose(run.abs_td_error, windows["size"].mean(), rtol=1e-5)


@xla_if_exhaustive
def test_a_stride_of_episodes_keeps_some_of_the_points(engine):
    record = ["episode_return", "episode_length", "rms_error", "td_error", so_far, "q"]
    whole, thinned = (
        td.sweep(CLIFF, SARSA, episodes=95, runs=5, record=record, every=every, engine=engine)
        for every in (None, 10)
    )
    assert_same_bits(thinned, whole.sel(episode=[*range(10, 95, 10), 95]))


def test_the_error_at_a_step_is_that_of_a_run_that_stops_there():
    env, agent = td.envs.RandomWalk(), td.TD0(alpha=0.1)
    curve = td.sweep(env, agent, steps=300, every=100, runs=3, record="rms_error").rms_error
    short = td.sweep(env, agent, steps=200, runs=3, record=["v", "final_rms_error"])
    by_hand = np.sqrt(((short.v - np.arange(1, 6) / 6) ** 2).mean("state"))
    np.testing.assert_allclose(curve.sel(step=200), by_hand, rtol=1e-5)
    np.testing.assert_array_equal(curve.sel(step=200), short.final_rms_error)


def test_reducing_under_a_step_budget():
    full, reduced = (
        td.sweep(Corridor(), SARSA, steps=90_000, every=10, runs=40, reduce=x)
        for x in (False, True)
    )
    for name in ("reward", "episode_length"):
        values = full[name].astype(float)
        np.testing.assert_allclose(reduced[f"{name}_mean"], values.mean("run", skipna=False), 1e-12)
        assert (reduced[f"{name}_count"] == 40).all()


def test_memory_follows_the_points_kept():
    ds = td.sweep(Treadmill(), td.TD0(alpha=0), steps=20_000_000, every=10**7)
    assert ds.nbytes < 500 and ds.reward.values.tolist() == [[-1, -1]]
    assert td.stats.curve(ds)["mean"].values.tolist() == [-1, -1]


@xla_if_exhaustive
def test_looking_at_the_greedy_return_changes_nothing(engine):
    def sweep(every, *record):
        return td.sweep(
            Corridor(),
            SARSA,
            steps=60,
            runs=9,
            every=every,
            record=[*record, "q", "reward"],
            engine=engine,
        )

    watched = sweep(10, "greedy_return")
    assert_same_bits(watched.drop_vars(["greedy_return", "greedy_truncated"]), sweep(10))
    assert sweep(30, "greedy_return").greedy_return.equals(watched.greedy_return.sel(step=[30, 60]))


def test_the_greedy_return_is_that_of_the_table():
    env, agent = td.envs.CliffWalking(slip=0.1), td.QLearning(alpha=0.5)
    ds = td.sweep(
        env,
        agent,
        episodes=60,
        every=60,
        runs=3_000,
        record=["greedy_return", "q"],
        max_episode_steps=40,
    )
    gap = ds.greedy_return.squeeze("episode") - td.exact.learned_value(
        env, ds.q, max_episode_steps=40
    )
    interval = td.stats.mean_interval(gap, confidence=0.999)
    assert interval.low < 0 < interval.high < 8


def test_a_greedy_policy_that_never_ends_is_stopped_and_flagged():
    upward = np.tile(np.float32([1, 0, 0, 0]), (48, 1))
    agents = {"up": upward, "best": td.exact.solve(CLIFF).q}
    agents = {name: td.Sarsa(alpha=0, initial_value=q) for name, q in agents.items()}
    ds = td.sweep(CLIFF, agents, steps=1, every=1, record="greedy_return").squeeze()
    assert ds.greedy_return.values.tolist() == [-1_000, -13]
    assert ds.greedy_truncated.values.tolist() == [1, 0]


@pytest.mark.exhaustive
def test_train_has_the_same_clock():
    options = {"steps": 95, "every": 10, "record": ["reward", "greedy_return"]}
    agent, key = td.Sarsa(alpha=0.5), jax.random.fold_in(jax.random.key(0), 0)
    run, alone = td.sweep(Corridor(), agent, **options), td.train(Corridor(), agent, key, **options)
    for name in options["record"]:
        np.testing.assert_array_equal(alone[name], run[name].sel(run=0))


def test_a_greedy_episode_that_leaves_the_table_has_no_return():
    ds = td.sweep(Conveyor(length=20), td.Sarsa(alpha=0), steps=1, every=1, record="greedy_return")
    assert ds.greedy_return.isnull().all()
