"""`from_gymnax` against the real gymnax."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxtd as td
from jaxtd.envs import from_gymnax

gymnax = pytest.importorskip("gymnax")
from gymnax.environments import environment, spaces  # noqa: E402
from gymnax.wrappers.purerl import StickyActionWrapper  # noqa: E402


class Treadmill(environment.Environment):
    """Two states in turn, for +1 a step. It folds its time limit into the end, and pays +10."""

    def reset_env(self, key, params):
        return jnp.int32(0), environment.EnvState(time=0)

    def step_env(self, key, state, action, params):
        state = state.replace(time=state.time + 1)
        done = state.time >= params.max_steps_in_episode
        return state.time % 2, state, 1.0 + 10 * done, done, {}

    def action_space(self, params):
        return spaces.Discrete(1)

    def observation_space(self, params):
        return spaces.Discrete(2)


@pytest.mark.parametrize(
    "name",
    [
        "CartPole-v1", "Acrobot-v1", "Catch-bsuite", "DeepSea-bsuite", "MemoryChain-bsuite",
        "DiscountingChain-bsuite", "FourRooms-misc", "BernoulliBandit-misc", "Breakout-MinAtar",
    ],
)  # fmt: skip
def test_an_episode_is_gymnaxs_to_its_last_observation(name):
    theirs, params = gymnax.make(name)
    limit = params.max_steps_in_episode
    params = params.replace(max_steps_in_episode=type(limit)(min(limit, 12)))
    ours, key = from_gymnax(theirs, params), jax.random.key(1)
    state, step = eqx.filter_jit(ours.reset)(key), eqx.filter_jit(ours.step)
    inner = state.inner
    for length in range(1, 13):
        key = jax.random.fold_in(key, length)
        action = jax.random.randint(key, (), 0, ours.num_actions)
        _, inner, reward, terminated, truncated, info = theirs.step(key, inner, action, params)
        state, our_reward, our_end = step(state, action, jax.random.split(key)[0])
        last = info["final_observation"].ravel()
        np.testing.assert_allclose(ours.observe(state), last, atol=1e-5)
        assert (our_reward, our_end) == (reward, terminated)
        assert truncated == (length == ours.time_limit())
        if terminated or truncated:
            break


def test_discrete_observations_are_rows_and_follow_gymnasiums_table():
    class WithModel(td.envs.gymnax.GymnaxEnv):
        def model(self):
            return td.envs.from_gymnasium("FrozenLake-v1").model()

    lake = from_gymnax("FrozenLake-misc")
    td.check_env(WithModel(**vars(lake)), steps=30_000)
    assert (lake.num_states, lake.time_limit()) == (16, 100)


def test_a_time_limit_that_is_folded_into_the_end_only_truncates():
    env = from_gymnax(Treadmill(), environment.EnvParams(max_steps_in_episode=3))
    agent = td.TD0(alpha=1.0, gamma=0.5)
    ds = td.sweep(env, agent, episodes=1).sel(run=0)
    assert (ds.truncations, ds.mean_return) == (1, 13)
    # V(0) = 1, V(1) = 1 + ½ V(0), and the last step bootstraps from state 1, not from a reset's 0.
    assert ds.v.values.tolist() == [11 + 1.5 / 2, 1.5]
    longer = td.sweep(env, agent, episodes=1, max_episode_steps=6).sel(run=0)
    assert (longer.steps, longer.mean_return) == (6, 16)


def test_a_tabular_agent_solves_catch():
    def row(board):
        return board[:-1].argmax() * 5 + board[-1].argmax()

    env = from_gymnax("Catch-bsuite", index=row, num_states=45 * 5)
    ds = td.sweep(env, td.QLearning(alpha=1.0, epsilon=0, initial_value=1), episodes=600, runs=4)
    assert (ds.episode_return[:, -50:] == 1).all()


def test_tiles_learn_the_mountain_car_and_its_parameters_can_be_swept():
    env, params = gymnax.make("MountainCar-v0")
    car = from_gymnax(env, params.replace(force=td.vary([0.0, 0.001])))
    tiles = td.features.TileCoding(car.low, car.high)
    ds = td.sweep(car, td.Sarsa(alpha=0.5 / 8, epsilon=0, features=tiles), episodes=300, runs=4)
    assert (ds.truncations.sel(force=0) == 300).all()
    assert ds.episode_length.isel(force=1)[:, -50:].mean() < 170


def test_a_speed_with_no_bound_needs_observe():
    pole = from_gymnax("CartPole-v1")
    with pytest.raises(ValueError, match="finite"):
        td.features.TileCoding(pole.low, pole.high)
    high = jnp.array([2.4, 3.0, 0.21, 3.5])
    pole = from_gymnax("CartPole-v1", observe=lambda x: jnp.clip(x, -high, high))
    agent = td.Sarsa(alpha=0.05, gamma=0.99, features=td.features.TileCoding(-high, high, 8, 4))
    ds = td.sweep(pole, agent, episodes=300, runs=4)
    assert ds.episode_length[:, -50:].mean() > 100


def test_results_tell_apart_two_settings_of_a_class():
    kinds = [gymnax.make("FrozenLake-misc", is_slippery=x)[0] for x in (True, True, False)]
    first, same, other = (from_gymnax(kind).source for kind in kinds)
    assert first == same != other


class Shaped(Treadmill):
    def step(self, key, state, action, params):
        raise NotImplementedError


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: from_gymnax("Pendulum-v1"), "discrete actions"),
        (lambda: from_gymnax(StickyActionWrapper(Treadmill(), 0.5)), "Leave out any wrapper"),
        (lambda: from_gymnax(Shaped()), "Shaped overrides step"),
        (lambda: from_gymnax("Catch-bsuite", num_states=5), "together"),
        (lambda: td.sweep(from_gymnax("Catch-bsuite"), td.Sarsa(alpha=1), steps=1), "num_states"),
    ],
)
def test_refusals(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()
