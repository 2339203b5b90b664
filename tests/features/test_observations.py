"""Problems with no table, through each way to run them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from linear_reference import tile_matrix
from marks import both_engines, xla_if_exhaustive
from sweep_problems import ctrl_c_at, recut

import jaxtd as td
from examples import baird, cart_pole
from examples.fourier import Fourier
from jaxtd.features import TileCoding
from jaxtd.runs.faults import Fault, cause

pytestmark = pytest.mark.traced_once

CAR = td.envs.MountainCar()
TILES = TileCoding(CAR.low, CAR.high)
SARSA = td.Sarsa(alpha=0.5 / 8, epsilon=0, features=TILES)


@xla_if_exhaustive
def test_a_replay_follows_the_books_car_and_sarsa(engine):
    run = td.sweep(CAR, SARSA, episodes=3, engine=engine).sel(run=0)
    steps = td.replay(CAR, SARSA, run)
    x, v = steps.state_0, steps.state_1
    v = np.clip(v + 0.001 * (steps.action - 1) - 0.0025 * np.cos(3 * x), -0.07, 0.07)
    np.testing.assert_allclose(steps.next_state_0, np.clip(x + v, -1.2, 0.5), atol=1e-6)
    np.testing.assert_allclose(steps.next_state_1, np.where(x + v <= -1.2, 0, v), atol=1e-6)
    np.testing.assert_array_equal(steps.terminated, x + v >= 0.5)

    bounds = np.float32([CAR.low, CAR.high]).astype(float)
    features = tile_matrix(steps[["state_0", "state_1"]].to_numpy(float), *bounds, 8, 8)
    w, actions = np.zeros(run.weights.shape), steps.action.values
    for t, (a, ended) in enumerate(zip(actions, steps.terminated, strict=True)):
        ahead = 0 if ended else features[t + 1] @ w[:, actions[t + 1]]
        w[:, a] += 0.5 / 8 * (-1 + ahead - features[t] @ w[:, a]) * features[t]
    np.testing.assert_allclose(run.weights, w, atol=1e-4)


@pytest.mark.exhaustive
def test_train_is_a_run_of_the_sweep():
    run = td.sweep(CAR, SARSA, episodes=3, runs=3, engine="xla").sel(run=2)
    trained = td.train(CAR, SARSA, jax.random.fold_in(jax.random.key(0), 2), episodes=3)
    np.testing.assert_array_equal(trained.weights, run.weights)


def test_the_greedy_return_is_that_of_the_weights():
    class FromRest(td.envs.MountainCar):
        def reset(self, key):
            return jnp.float32([-0.5, 0])

    env, record = FromRest(), ("greedy_return", "weights")
    run = td.sweep(env, SARSA, episodes=300, every=300, record=record).sel(run=0)
    step, steps = td.Step(env.reset(None), 0, False), 0
    while not step.terminated and steps < 500:
        q = tile_matrix([step.state], CAR.low, CAR.high, 8, 8)[0] @ run.weights.values
        step, steps = env.step(step.state, q.argmax(), None), steps + 1
    assert run.greedy_return.item() == -steps


def test_a_checkpoint_a_file_and_parts_hold_the_weights(tmp_path, monkeypatch):
    call = {"episodes": 3, "runs": 12, "checkpoint": tmp_path / "progress"}
    whole = td.sweep(CAR, SARSA, episodes=3, runs=12)
    parts = [td.sweep(CAR, SARSA, episodes=3, runs=x) for x in (range(5), range(5, 12))]
    td.save(td.combine(parts), tmp_path / "car.nc")
    xr.testing.assert_equal(td.load(tmp_path / "car.nc").weights, whole.weights)
    with monkeypatch.context() as patch, pytest.raises(td.SweepInterrupted):
        recut(patch, on_advance=ctrl_c_at(2))
        td.sweep(CAR, SARSA, **call)
    xr.testing.assert_equal(td.sweep(CAR, SARSA, **call).weights, whole.weights)


@both_engines
def test_leaving_the_coders_range_stops_the_run(engine):
    agent = td.Sarsa(alpha=0.05, features=TileCoding([-0.9, -0.07], CAR.high))
    with pytest.raises(
        td.SweepError, match=r"TileCoding \(dimension 0 is -0.9\d+, and must be -0.9 to"
    ):
        td.sweep(CAR, agent, episodes=20, engine=engine)


@pytest.mark.parametrize(
    ("point", "why"),
    [
        ([9, 0.3], "dimension 1 is 0.3, and must be -0.1 to 0.1"),
        ([np.nan, 0], "dimension 0 is nan, and must be any finite number"),
    ],
)
def test_the_dimension_that_is_outside_is_named(point, why):
    tiles = TileCoding([0, -0.1], [1, 0.1], wrap=[True, False])
    agent = td.Sarsa(alpha=0.1, features=tiles)
    assert why in cause(Fault.STATE_OUT_OF_RANGE, agent, lambda: point)
    with pytest.raises(ValueError, match=why):
        td.features.values(CAR, tiles, np.zeros(tiles.num_features), [point])


def test_a_world_of_observations_can_change():
    env = td.envs.Switching(CAR, td.envs.MountainCar(power=0.01), at_step=500)
    td.check_env(env, steps=5_000)
    ds = td.sweep(env, SARSA, episodes=30, runs=4)
    assert ds.episode_length.sel(episode=1).min() > 500 and ds.episode_length.min() < 30


def test_a_users_agent_with_no_features_sees_the_observation():
    class Pump(td.Agent):
        def init(self, env, key):
            return jnp.float32(0)

        def act(self, memory, observation, key):
            return jnp.where(observation.state[1] < 0, 0, 2)

        def learn(self, memory, transition, key):
            return td.Update(memory)

    assert -125 < td.sweep(CAR, Pump(), episodes=50, record=()).mean_return.item() < -110


def test_the_check_takes_observations():
    class Undefined(td.envs.MountainCar):
        def observe(self, state):
            return jnp.sqrt(state + 0.7)

    class Neither(td.Env):
        num_actions, reset, step = 3, type(CAR).reset, type(CAR).step

    td.check_env(cart_pole.CartPole(), steps=20_000)
    with pytest.raises(ValueError, match="whose observation is not finite"):
        td.check_env(Undefined())
    with pytest.raises(TypeError, match="needs num_states, or .* observe"):
        Neither()


@pytest.mark.parametrize("order", [3, 8])
def test_a_fourier_basis_learns_the_car(order):
    agent = td.Sarsa(alpha=0.002, epsilon=0, features=Fourier(CAR.low, CAR.high, order))
    ds = td.sweep(CAR, agent, episodes=200, runs=16, max_episode_steps=5_000, engine="kernel")
    assert ds.episode_length.sel(episode=200).median() < 200


def test_bairds_counterexample_diverges_and_is_marked():
    ds = td.sweep(baird.Baird(), baird.learner(0.01), steps=200_000, runs=8, on_failure="mark")
    assert (ds.failure == "non-finite value").all()
    assert ds.weights.isnull().all()


def test_the_walk_with_jumps():
    env = td.envs.RandomWalk(9, right_probability=0.3, jump=3)
    td.check_env(env, steps=50_000)
    moves = sum(np.eye(9, k=-k) * 0.7 + np.eye(9, k=k) * 0.3 for k in (1, 2, 3)) / 3
    pay = 0.1 * np.maximum(np.arange(9) - 5, 0)
    np.testing.assert_allclose(td.exact.evaluate(env).v, np.linalg.solve(np.eye(9) - moves, pay))


@pytest.mark.parametrize("kind", [td.DynaQ, td.MonteCarlo])
def test_an_agent_that_needs_a_table_says_so(kind):
    with pytest.raises(TypeError, match=f"no num_states, and {kind.__name__} needs a table"):
        td.sweep(CAR, kind(alpha=0.1), episodes=1)
