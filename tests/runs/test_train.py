import jax
import numpy as np
import pytest
from sweep_problems import SARSA, Conveyor, Corridor

import jaxtd as td


def test_train_under_jit_and_vmap_gives_the_runs_of_a_sweep():
    ds = td.sweep(Corridor(), SARSA, episodes=30, runs=4, seed=3, engine="xla")

    def run(alpha, number):
        key = jax.random.fold_in(jax.random.key(3), number)
        return td.train(Corridor(), td.Sarsa(alpha=alpha), key, episodes=30)

    grid = jax.jit(jax.vmap(jax.vmap(run, (None, 0)), (0, None)))(ds.alpha.values, ds.run.values)
    alone = run(0.5, 2)
    assert set(grid) == set(ds)
    for name in ds:
        expected = ds[name].astype(grid[name].dtype)
        np.testing.assert_allclose(grid[name], expected, rtol=2e-7 if "mean" in name else 0)
        np.testing.assert_array_equal(alone[name], grid[name][1, 2])


def test_a_step_budget_with_a_time_limit():
    key = jax.random.PRNGKey(0)
    run = td.train(Conveyor(), td.TD0(alpha=0.5), key, steps=5, max_episode_steps=2)
    np.testing.assert_array_equal(run.episode_length, [2, 2, np.nan, np.nan, np.nan])
    assert (run.truncations, run.mean_return, run.total_reward) == (2, 2, 5)


def test_rms_error_with_a_traced_step_size():
    def error(alpha):
        agent, key = td.TD0(alpha=alpha, initial_value=0.5), jax.random.key(0)
        return td.train(td.envs.RandomWalk(), agent, key, episodes=2, record="rms_error").rms_error

    assert np.asarray(jax.jit(error)(0.0)) == pytest.approx([18**-0.5] * 2)


def test_a_fault_raises():
    with pytest.raises(RuntimeError, match="out of range"):
        td.train(Conveyor(length=20), td.TD0(alpha=0.5), jax.random.key(0), episodes=1)


@pytest.mark.parametrize(
    ("agent", "key", "message"),
    [(SARSA, jax.random.key(0), "td.sweep"), (td.Sarsa(alpha=0.5), 0, "key must be")],
)
def test_bad_arguments(agent, key, message):
    with pytest.raises(TypeError, match=message):
        td.train(Corridor(), agent, key, episodes=1)


def test_a_forward_derivative_is_right_or_refused():
    def value(kind, reward):
        env = td.envs.RandomWalk(right_reward=reward)
        return td.train(env, kind(alpha=0.5), jax.random.key(0), episodes=6).v.sum()

    # V is linear in the reward.
    total, slope = jax.jvp(lambda x: value(td.TDLambda, x), (2.0,), (1.0,))
    assert 0 < slope == pytest.approx(total / 2)
    with pytest.raises(TypeError, match="cannot differentiate"):
        jax.jacfwd(lambda x: value(td.NStepTD, x))(2.0)
