import itertools

import numpy as np
import pytest

import jaxtd as td
from jaxtd.exact import best_reward_rate, reward_rate


def test_a_maze_pays_once_an_episode():
    maze = td.envs.DynaMaze()
    assert best_reward_rate(maze) == pytest.approx(1 / 14)
    assert 1 / reward_rate(maze) == pytest.approx(868.7, abs=0.05)


def test_one_server_by_hand():
    """Always accepting: the server is free for half of the customers, who pay 3."""
    env = td.envs.AccessControl(servers=1, priorities=[3], free_probability=0.5)
    assert best_reward_rate(env) == pytest.approx(1.5)


def test_access_control_agrees_with_a_simulated_queue():
    rng, free, earned = np.random.default_rng(0), np.full(2_000, 10), []
    for _ in range(600):
        accepted = (free > 0) & (rng.random(free.size) < 0.5)
        earned.append(accepted * rng.choice([1, 2, 4, 8], free.size))
        free = free - accepted + rng.binomial(10 - free + accepted, 0.06)
    assert reward_rate(td.envs.AccessControl()) == pytest.approx(np.mean(earned[100:]), abs=0.01)


@pytest.mark.parametrize("seed", range(12))
def test_the_best_rate_is_the_best_of_every_policy(seed):
    """So few moves leave several closed classes, and periodic ones."""
    rng, shape = np.random.default_rng(seed), (5, 2, 1 + seed % 2)
    chances, rewards = rng.dirichlet(np.ones(shape[2]), shape[:2]), rng.normal(size=shape)
    after, ends, start = rng.integers(5, size=shape), rng.random(shape) < 0.1, np.eye(5)[0]
    model, states, rates = td.Model(chances, after, rewards, ends, start, None), np.arange(5), []
    for policy in map(np.array, itertools.product(range(2), repeat=5)):
        own = states, policy
        moves = (chances[own][..., None] * np.eye(5)[np.where(ends, 0, after)[own]]).sum(1)
        limit = np.linalg.matrix_power((moves + np.eye(5)) / 2, 2**20)
        rates.append(start @ limit @ (chances * rewards)[own].sum(1))
        assert reward_rate(model, policy) == pytest.approx(rates[-1], abs=1e-7)
    assert best_reward_rate(model) == pytest.approx(max(rates), abs=1e-7)
