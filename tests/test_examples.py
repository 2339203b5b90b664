"""The example environments, on both engines and against what is known of them."""

import gymnasium
import jax
import numpy as np
import pytest

import jaxtd as td
from examples.blackjack import Blackjack
from examples.cliff import Cliff
from examples.gambler import Gambler
from examples.inventory import Inventory
from examples.machine_repair import MachineRepair
from examples.mountain_car import MountainCar
from examples.own_agents import QSigmaLambda, SpeedyQ
from examples.river_swim import RiverSwim
from examples.server_queue import ServerQueue
from examples.slippery_lake import SlipperyLake
from examples.tic_tac_toe import TicTacToe

pytestmark = pytest.mark.traced_once

EXAMPLES = [
    Blackjack, Cliff, Gambler, Inventory, MachineRepair, MountainCar, RiverSwim, ServerQueue,
    SlipperyLake, TicTacToe,
]  # fmt: skip


@pytest.mark.routine("Cliff|Gambler|Inventory|MountainCar")
@pytest.mark.parametrize("example", EXAMPLES)
def test_example_passes_the_check(example):
    td.check_env(example(), steps=30_000)


@pytest.mark.routine("Blackjack|Gambler|MountainCar|TicTacToe")
@pytest.mark.parametrize("example", EXAMPLES)
def test_example_passes_the_kernels_audit(example):
    ds = td.sweep(example(), td.Sarsa(alpha=0.5, epsilon=0.25), steps=200, runs=16, record="q")
    assert ds.attrs["engine"] == "kernel"


@pytest.mark.routine("Inventory")
@pytest.mark.parametrize("example", [Inventory, MountainCar, ServerQueue, TicTacToe])
def test_kernel_agrees_with_xla(example):
    agent = td.Sarsa(alpha=0.5, epsilon=0.25)
    kernel, xla = (
        td.sweep(example(), agent, steps=200, runs=16, record="q", engine=engine)
        for engine in ("kernel", "xla")
    )
    assert (kernel.attrs["engine"], xla.attrs["engine"]) == ("kernel", "xla")
    # The last bit of a cosine or logarithm may send an odd run another way.
    same = np.isclose(kernel.q, xla.q, atol=1e-4, equal_nan=True).all((1, 2))
    assert same.sum() >= 15
    np.testing.assert_array_equal(kernel.episodes[same], xla.episodes[same])


@pytest.mark.parametrize(
    ("example", "name"), [(Cliff, "CliffWalking-v1"), (SlipperyLake, "FrozenLake8x8-v1")]
)
def test_example_follows_gymnasiums_table(example, name):
    class WithModel(example):
        def model(self):
            return td.envs.from_gymnasium(name).model()

    td.check_env(WithModel(), steps=60_000)
    assert example().time_limit() == gymnasium.spec(name).max_episode_steps


def test_bold_play_is_the_gamblers_best():
    assert td.exact.solve(Gambler(heads=0.4)).start_value == pytest.approx(0.4**2)


def test_random_tic_tac_toe_has_the_known_odds():
    # Between random players the first wins 737 games in 1,260 and loses 363.
    ds = td.sweep(TicTacToe(), td.TD0(alpha=0.1), episodes=5_000, runs=8, record=())
    assert float(ds.mean_return.mean()) == pytest.approx((737 - 363) / 1260, abs=0.02)


def test_sticking_at_once_in_blackjack_pays_as_in_gymnasium():
    game, rewards = gymnasium.make("Blackjack-v1", sab=False).unwrapped, []
    game.reset(seed=0)
    for _ in range(4_000):
        total = game.reset()[0][0]
        while total < 12:
            total = game.step(1)[0][0]
        rewards.append(game.step(0)[1])
    env, keys = Blackjack(), jax.random.split(jax.random.key(0), (50_000, 2))
    ours = jax.jit(jax.vmap(lambda key: env.step(env.reset(key[0]), 0, key[1]).reward))(keys)
    assert float(ours.mean()) == pytest.approx(np.mean(rewards), abs=0.06)


def test_speedy_q_finds_the_optimal_values():
    maze, agent = td.envs.DynaMaze(), SpeedyQ(alpha=0.5, gamma=0.9, epsilon=1)
    q = td.sweep(maze, agent, steps=300_000, engine="kernel").q.sel(run=0)
    np.testing.assert_allclose(q, np.nan_to_num(td.exact.solve(maze, 0.9).q), atol=1e-5)


def test_q_sigma_lambda_is_sarsa_lambda_at_one_end():
    agents = {"own": QSigmaLambda(alpha=0.3, sigma=1.0), "built in": td.SarsaLambda(alpha=0.3)}
    q = td.sweep(td.envs.CliffWalking(), agents, episodes=20, runs=4, engine="kernel").q
    np.testing.assert_array_equal(*q)
