"""`from_gymnasium` against the real Gymnasium."""

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.toy_text import FrozenLakeEnv
from gymnasium.wrappers import TimeLimit, TransformReward

import jaxtd as td
from jaxtd.envs import from_gymnasium


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("FrozenLake-v1", {}),
        ("FrozenLake8x8-v1", {}),
        ("CliffWalking-v1", {}),
        ("CliffWalkingSlippery-v1", {}),
        ("Taxi-v4", {}),
        ("Taxi-v4", {"is_rainy": True}),
    ],
)
def test_exact_value_agrees_with_rollouts(name, options):
    gamma, game = 0.98, gymnasium.make(name, **options).unwrapped
    solution = td.exact.solve(from_gymnasium(name, **options), gamma=gamma)
    best = np.nan_to_num(np.asarray(solution.q), nan=-np.inf).argmax(1)
    game.reset(seed=0)
    returns = np.zeros(500)
    for episode in range(len(returns)):
        state, ended, discount = game.reset()[0], False, 1.0
        while not ended and discount > 1e-6:
            state, reward, ended, _, _ = game.step(int(best[state]))
            returns[episode] += discount * reward
            discount *= gamma
    margin = 4 * returns.std() / np.sqrt(len(returns)) + 1e-5
    assert solution.start_value == pytest.approx(returns.mean(), abs=margin)


def test_our_cliff_is_gymnasiums():
    theirs, ours = from_gymnasium("CliffWalking-v1").model(), td.envs.CliffWalking().model()
    for a, b in zip(theirs, ours, strict=True):
        np.testing.assert_array_equal(a, b)


def test_outcomes_that_share_a_next_state_keep_their_rewards():
    env = from_gymnasium("CliffWalkingSlippery-v1")
    ds = td.sweep(env, td.TD0(alpha=0.1), episodes=300, max_episode_steps=1, runs=8)
    assert set(np.unique(ds.episode_return)) == {-1, -100}
    assert float((ds.episode_return == -100).mean()) == pytest.approx(1 / 4, abs=0.04)


def test_the_wrappers_time_limit_applies_by_default():
    ds = td.sweep(from_gymnasium("Taxi-v4"), td.TD0(alpha=0.1), episodes=5, runs=4)
    assert ds.episode_length.max() == 200


def test_the_shortest_time_limit_counts():
    assert from_gymnasium(TimeLimit(gymnasium.make("FrozenLake-v1"), 500)).time_limit() == 100
    assert from_gymnasium(TimeLimit(FrozenLakeEnv(), 7)).time_limit() == 7
    assert from_gymnasium(FrozenLakeEnv()).time_limit() is None


class CostlyLake(FrozenLakeEnv):
    def step(self, action):
        state, reward, *rest = super().step(action)
        return state, reward - 1, *rest


class Mirrored(gymnasium.ObservationWrapper):
    """Numbers the lake's cells backwards, and has the table to match."""

    def observation(self, state):
        return 15 - state

    @property
    def P(self):
        return {
            15 - state: {a: [(p, 15 - s, r, end) for p, s, r, end in x] for a, x in actions.items()}
            for state, actions in self.env.unwrapped.P.items()
        }


def test_a_table_on_a_wrapper_is_found_with_the_wrappers_start():
    env = from_gymnasium(TimeLimit(Mirrored(FrozenLakeEnv()), 50))
    ours, plain = (td.exact.solve(x, 0.9) for x in (env, from_gymnasium(FrozenLakeEnv())))
    np.testing.assert_allclose(ours.v, plain.v[::-1])
    assert env.model().start[15] == 1 and env.time_limit() == 50


def test_a_wrapper_that_only_holds_a_table_keeps_the_declared_start():
    taxi = gymnasium.Wrapper(gymnasium.make("Taxi-v4"))
    taxi.P = dict(taxi.unwrapped.P)
    start = from_gymnasium(taxi).model().start
    np.testing.assert_allclose(start, taxi.unwrapped.initial_state_distrib)


class Doubled(gymnasium.RewardWrapper):
    P = property(lambda self: self.env.P)

    def reward(self, reward):
        return 2 * reward


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: gymnasium.make("Taxi-v4", fickle_passenger=True), "fickle_passenger"),
        (lambda: TransformReward(FrozenLakeEnv(), abs), "TransformReward"),
        (lambda: TransformReward(Mirrored(FrozenLakeEnv()), abs), "TransformReward"),
        (lambda: Doubled(FrozenLakeEnv()), "wrapper Doubled"),
        (CostlyLake, "CostlyLake has a step of its own"),
        (lambda: "Blackjack-v1", "no transition table P. Use td.envs.estimate"),
        (lambda: "FrozenPond-v1", "FrozenPond"),
    ],
)
def test_what_the_table_does_not_describe_is_refused(make, message):
    with pytest.raises(ValueError, match=message):
        from_gymnasium(make())
