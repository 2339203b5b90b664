"""`estimate` on environments as people write them, against tables and hand-worked values."""

import functools
import pickle
import random

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import TimeLimit, TransformObservation

import jaxtd as td
from jaxtd.envs import estimate, from_gymnasium

MOVES = np.array([[-1, 0], [0, 1], [1, 0], [0, -1]])


class Grid(gymnasium.Env):
    """From corner to corner at −1 a step. It returns one array, which it keeps changing."""

    action_space = spaces.Discrete(4)

    def __init__(self, size=4, limit=None, at_limit=(-1, False, True)):
        self.size, self.limit, self.at_limit = size, limit, at_limit
        self.observation_space = spaces.MultiDiscrete([size, size])
        self.cell = np.zeros(2, int)

    def reset(self, seed=None, options=None):
        self.cell[:], self.time = 0, 0
        return self.cell, {}

    def step(self, action):
        self.cell[:] = np.minimum(np.maximum(self.cell + MOVES[action], 0), self.size - 1)
        self.time += 1
        arrived = self.cell.min() == self.size - 1
        if self.time == self.limit and not arrived:
            return self.cell, *self.at_limit, {}
        return self.cell, -1, arrived, False, {}


class Scripted(gymnasium.Env):
    """`move(state, action, rng)` gives the next state, the reward and whether it is the end."""

    def __init__(self, move, actions=2, first=lambda rng: 0, info=lambda state: {}, space=None):
        self.move, self.first, self.info = move, first, info
        self.action_space = spaces.Discrete(actions) if isinstance(actions, int) else actions
        self.observation_space = space or spaces.Box(-np.inf, np.inf, (), int)

    def reset(self, seed=None, options=None):
        self.state = self.first(self.np_random)
        return self.state, self.info(self.state)

    def step(self, action):
        self.state, reward, ended = self.move(self.state, action, self.np_random)
        return self.state, reward, ended, False, self.info(self.state)


def report(env):
    return " ".join(repr(env).split())


def test_a_deterministic_grid_is_exact():
    env = estimate(Grid(), steps=5_000)
    assert env.exact and "Exact: " in report(env) and env.time_limit() is None
    assert [tuple(cell) for cell in env.observations] == list(np.ndindex(4, 4))
    assert env.row((2, 1)) == env.row(np.array([2.0, 1.0])) == 9
    np.testing.assert_allclose(
        td.exact.solve(env).v[:-1], [row + column - 6 for row, column in np.ndindex(4, 4)][:-1]
    )
    assert env.tries.sum() == 5_000 and env.standard_error() == 0
    with pytest.raises(ValueError, match="never gave"):
        env.row((9, 9))


def test_agents_learn_in_it_and_it_can_be_pickled():
    env = pickle.loads(pickle.dumps(estimate(Grid(), steps=2_000)))
    ds = td.sweep(env, td.QLearning(alpha=1.0, epsilon=1.0), steps=3_000, engine="kernel")
    assert ds.q.sel(run=0, state=env.row((0, 0))).values.tolist() == [-7, -6, -6, -7]


def test_few_tries_are_not_called_exact():
    env = estimate(Grid(), steps=300)
    assert not env.exact and "Perhaps exact" in report(env)


def test_gymnasiums_cliff_and_taxi_come_out_as_their_tables():
    for name in ("CliffWalking-v1", "Taxi-v4"):
        env, known = estimate(name, steps=30_000, masks=False), from_gymnasium(name)
        ours, theirs = env.model(), known.model()
        for field in ("next_state", "reward", "terminated"):
            a, b = (getattr(model, field)[ours.legal] for model in (ours, theirs))
            np.testing.assert_array_equal(a, b)
        assert env.time_limit() == known.time_limit()
        assert ours.legal.any(-1).sum() == (37 if "Cliff" in name else 400)


def test_the_slippery_lake_is_within_its_standard_error():
    env = estimate("FrozenLake-v1", steps=40_000)
    truth = td.exact.solve(from_gymnasium("FrozenLake-v1"), 0.99).start_value
    error = env.standard_error(0.99)
    assert 0.005 < error < 0.04 and not env.exact and "Not exact" in report(env)
    assert td.exact.solve(env, 0.99).start_value == pytest.approx(truth, abs=3 * error)


def test_standard_error_is_the_spread_over_seeds():
    def move(state, action, rng):
        return state + (rng.random() < 0.3), -1 - action, state == 2

    game = Scripted(move, first=lambda rng: int(rng.random() < 0.5))
    envs = [estimate(game, steps=1_000, seed=seed) for seed in range(60)]
    spread = np.std([td.exact.solve(env, 0.9).start_value for env in envs])
    assert np.mean([env.standard_error(0.9) for env in envs]) == pytest.approx(spread, rel=0.25)


def blackjacks_value():
    """The best play's return with an endless deck, by recursion over hands."""
    cards = [(card, (4 if card == 10 else 1) / 13) for card in range(1, 11)]

    def score(total, ace):
        return total + 10 * (ace and total <= 11)

    @functools.cache
    def stick(mine, total, ace):
        if (his := score(total, ace)) >= 17:
            return 1 if his > 21 else np.sign(mine - his)
        return sum(p * stick(mine, total + card, ace or card == 1) for card, p in cards)

    @functools.cache
    def best(total, ace, shown):
        if total > 21:
            return -1
        hit = sum(p * best(total + card, ace or card == 1, shown) for card, p in cards)
        return max(hit, stick(score(total, ace), shown, shown == 1))

    return sum(
        p * q * r * best(a + b, 1 in (a, b), c)
        for a, p in cards
        for b, q in cards
        for c, r in cards
    )


@pytest.mark.exhaustive
def test_blackjack_solves_to_its_known_value():
    assert blackjacks_value() == pytest.approx(-0.0466, abs=1e-4)
    env = estimate(gymnasium.make("Blackjack-v1", sab=False).unwrapped, steps=60_000)
    solution = td.exact.solve(env)
    assert solution.start_value == pytest.approx(blackjacks_value(), abs=0.02)
    assert [solution.policy[env.row((total, 10, 0))].argmax() for total in (12, 20)] == [1, 0]


def test_it_finds_what_random_play_never_would():
    def move(state, action, rng):
        after = state + 1 if action == state * 7 % 11 % 3 else 0
        return after, -1, after == 60

    assert td.exact.solve(estimate(Scripted(move, 3), steps=15_000)).start_value == -60


def test_thousands_of_states_take_a_few_steps_for_each_action():
    env = estimate(Grid(50), steps=50_000)
    assert env.num_states == 2_500 and td.exact.solve(env).start_value == pytest.approx(-98)


def test_it_resets_to_leave_a_trap_and_points_out_a_goal_that_does_not_end():
    def move(state, action, rng):
        return (state + 1, -1, state == 8) if action and state >= 0 else (-1, 0, False)

    env = estimate(Scripted(move), steps=5_000)
    assert env.num_states == 11 and "At -1 nothing more happens" in report(env)


@pytest.mark.parametrize(
    ("make", "note"),
    [
        (lambda: TimeLimit(Grid(), 9), ""),
        (lambda: Grid(limit=9), ""),
        (lambda: Grid(limit=9, at_limit=(-50, False, True)), "differently at step 9"),
        (lambda: Grid(limit=9, at_limit=(-1, True, True)), "says terminated at step 9"),
        (lambda: Grid(limit=9, at_limit=(-50, True, False)), "says terminated at step 9"),
        (lambda: TimeLimit(Grid(limit=9, at_limit=(-1, True, False)), 9), "says terminated"),
    ],
)
def test_a_time_limit_is_never_termination(make, note):
    env = estimate(make(), steps=10_000)
    assert env.time_limit() == 9 and env.exact and note in report(env)
    for ours, unlimited in zip(env.model(), estimate(Grid(), steps=2_000).model(), strict=True):
        np.testing.assert_array_equal(ours, unlimited)


def test_a_limit_that_exploring_would_not_meet_is_found():
    assert estimate(Grid(2, limit=200), steps=20_000).time_limit() == 200


def test_a_clock_is_told_apart_from_ends_by_chance():
    class Risky(Grid):
        def step(self, action):
            self.time += 1
            return self.cell, 1, self.time == 5 or self.np_random.random() < 0.1, False, {}

    env = estimate(Risky(), steps=20_000)
    model = env.model()
    assert env.time_limit() == 5
    assert (model.probability * model.terminated).sum() / 4 == pytest.approx(0.1, abs=0.01)


def test_a_horizon_that_the_observation_shows_is_termination():
    env = estimate(Scripted(lambda t, action, rng: (t + 1, action, t == 4)), steps=1_000)
    assert env.time_limit() is None and td.exact.solve(env).start_value == 5


def test_one_observation_may_be_terminal_or_not():
    env = estimate(
        Scripted(lambda state, action, rng: (0, 1, rng.random() < 0.25), 1), steps=20_000
    )
    assert env.time_limit() is None
    assert td.exact.solve(env).start_value == pytest.approx(4, abs=0.2)


def test_random_rewards_keep_their_mean_and_nearly_their_spread():
    paid = []

    def move(state, action, rng):
        paid.append(rng.normal(1, 2))
        return None, paid[-1], True

    model = estimate(Scripted(move, 1), steps=10_000).model()
    chance, reward = model.probability[model.legal][0], model.reward[model.legal][0]
    assert len(reward) == 16 and chance @ reward == pytest.approx(np.mean(paid))
    assert chance @ reward**2 - np.mean(paid) ** 2 == pytest.approx(np.var(paid), rel=0.04)


def test_random_starts_keep_their_chances_though_one_is_sought():
    game = Scripted(lambda state, action, rng: (9, 0, True), first=lambda rng: rng.random() < 0.1)
    env = estimate(game, steps=10_000)
    assert env.model().start[env.row(1)] == pytest.approx(0.1, abs=0.01)
    assert not env.exact and "Exact but for its start" in report(env)


def test_spaces_that_do_not_start_at_zero():
    def move(state, action, rng):
        return max(state + action, 5), -1, state + action == 8

    game = Scripted(
        move, spaces.Discrete(3, start=-1), lambda rng: 5, space=spaces.Discrete(5, start=4)
    )
    env = estimate(game, steps=1_000)
    assert (env.observations, env.actions) == ((4, 5, 6, 7, 8), (-1, 0, 1))
    assert "1 of the observations in its space never occurred" in report(env)
    assert td.exact.solve(env).q[env.row(5)].tolist() == [-4, -4, -3]


@pytest.mark.parametrize(
    ("space", "pay", "count"),
    [
        (spaces.MultiDiscrete([2, 3], start=[1, -1]), np.sum, 6),
        (spaces.MultiBinary(3), np.sum, 8),
        (spaces.Box(0, 3, (1,), int), np.sum, 4),
        (spaces.Tuple([spaces.Discrete(2), spaces.Discrete(3)]), sum, 6),
        (spaces.Dict(a=spaces.Discrete(4), b=spaces.Discrete(2)), lambda x: x["a"], 8),
    ],
)
def test_actions_with_parts(space, pay, count):
    env = estimate(Scripted(lambda state, action, rng: (1, pay(action), True), space), steps=100)
    assert env.num_actions == count and all(map(space.contains, env.actions))
    assert td.exact.solve(env).start_value == 3


@pytest.mark.parametrize(
    "show",
    [
        lambda cell: {"row": cell[0], "rest": (cell[1:], "go")},
        lambda cell: np.eye(4, dtype=np.int8)[cell],
        lambda cell: cell.astype(np.float32),
        lambda cell: cell.tolist(),
        lambda cell: np.array(cell[0] * 4 + cell[1]),
    ],
)
def test_forms_of_observation(show):
    env = estimate(TransformObservation(Grid(), show, None), steps=1_000)
    assert [env.row(x) for x in env.observations] == list(range(16))
    assert td.exact.solve(env).v[env.row(show(np.array([1, 2])))] == -3


def spend(left, action, rng):
    assert action < left
    return left - action - 1, action**2, left == action + 1


def affordable(left):
    return np.arange(3) < left


class WithMethod(Scripted):
    def action_masks(self):
        return affordable(self.state)


@pytest.mark.parametrize(
    "game",
    [
        Scripted(spend, 3, lambda rng: 5, lambda left: {"action_mask": affordable(left)}),
        WithMethod(spend, 3, lambda rng: 5),
        TransformObservation(
            Scripted(spend, 3, lambda rng: 5),
            lambda x: {"a": x, "action_mask": affordable(x)},
            None,
        ),
    ],
)
def test_masked_actions_are_never_tried_and_stay_illegal(game):
    env = estimate(game, steps=1_000)
    assert env.model().legal.tolist() == [affordable(left).tolist() for left in range(6)]
    assert td.exact.solve(env).start_value == 5


class TwoDials(gymnasium.Env):
    observation_space = spaces.Discrete(1)

    def __init__(self, sizes, mask):
        self.action_space, self.info = spaces.MultiDiscrete(sizes), {"action_mask": mask}

    def reset(self, seed=None, options=None):
        return 0, self.info

    def step(self, action):
        return 0, 10 * action[0] + action[1:].sum(), True, False, self.info


@pytest.mark.parametrize(
    ("sizes", "mask", "rewards"),
    [
        ([2, 2], (np.int8([1, 0]), np.int8([1, 1])), [0, 1]),
        ([2, 2], np.array([[1, 0], [1, 1]]), [0, 10, 11]),
        ([2, 3], [False, True, True, False, True], [10, 12]),
        ([2, 3], [[0, 1], [1, 0, 1]], [10, 12]),
        ([2, 3], [0, 1, 1, 0, 1, 0], [1, 2, 11]),
        ([4], ((1, 0), (1, 1)), [0, 20, 30]),
    ],
)
def test_a_mask_may_be_given_for_each_part_of_an_action(sizes, mask, rewards):
    q = np.asarray(td.exact.solve(estimate(TwoDials(sizes, mask), steps=300)).q)
    assert q[~np.isnan(q)].tolist() == rewards


@pytest.mark.parametrize(
    ("mask", "words"),
    [
        ([1, 0, 1, 1], "a tuple of masks"),
        ([[-np.inf, 0], [0, 0]], "only 1 or True"),
        (([1], [1, 1, 0, 1]), "needs 4 flags"),
    ],
)
def test_a_mask_that_could_be_misread_is_refused(mask, words):
    with pytest.raises(ValueError, match=words):
        estimate(TwoDials([2, 2], mask), steps=300)


def test_a_seed_decides_the_table_whatever_the_environment_draws_from():
    def move(state, action, rng):
        draws = rng.random(), random.random(), np.random.random(), game.action_space.sample()
        return int(sum(draws)), 0, False

    game, before = Scripted(move), (random.getstate(), np.random.get_state()[1].tolist())
    first, same, other = (estimate(game, steps=2_000, seed=x).tries for x in (3, 3, 4))
    assert first.tolist() == same.tolist() != other.tolist()
    assert before == (random.getstate(), np.random.get_state()[1].tolist())


def test_progress(capsys):
    estimate(Grid(), steps=2_000)
    assert not capsys.readouterr().err
    estimate(Grid(), steps=2_000, progress=True)
    assert "100%" in capsys.readouterr().err


class OldStep(Grid):
    def step(self, action):
        return super().step(action)[:4]


class OldReset(Grid):
    def reset(self, seed=None, options=None):
        return super().reset()[0]


def stay(state, action, rng):
    return 0, 0, False


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: "CartPole-v1", "whole numbers.*from_gymnax"),
        (lambda: "Pendulum-v1", "discrete actions"),
        (lambda: Scripted(lambda t, action, rng: (t + 1, 0, False)), "unbounded"),
        (lambda: Scripted(lambda t, action, rng: (t + 1, 0, False), 1), "unbounded"),
        (lambda: Scripted(lambda x, action, rng: (x + 2 * action - 1, 0, False)), "unbounded"),
        (lambda: TimeLimit(Grid(), 4), "remain untried.*raise the time limit"),
        (lambda: Grid(22), "[Rr]aise steps"),
        (lambda: Scripted(lambda state, action, rng: (0, np.nan, False)), "must be finite"),
        (lambda: Scripted(stay, info=lambda _: {"action_mask": [0, 0]}), "one must be set"),
        (lambda: Scripted(stay, info=lambda _: {"action_mask": [1, random.random() < 0.5]}), "now"),
        (lambda: Scripted(stay, spaces.MultiBinary(40)), "up to 10,000 actions"),
        (lambda: gymnasium.make("FrozenLake-v1", render_mode="human"), "render_mode"),
        (OldStep, "terminated, truncated"),
        (OldReset, r"\(observation, info\)"),
        (lambda: Grid, "instance"),
    ],
)
def test_refusals_name_the_remedy(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        estimate(make(), steps=2_000)


class Coins(gymnasium.Env):
    """Two tosses that each pay 1 or 0. Its reset seeds them in one of the ways that people do."""

    observation_space, action_space = spaces.Discrete(2), spaces.Discrete(1)

    def __init__(self, way):
        self.way = way

    def reset(self, seed=42, options=None):
        super().reset(seed=7 if self.way == "constant" else seed)
        if self.way == "new generator":
            self.np_random = np.random.default_rng(seed)
        if self.way.startswith("global"):
            np.random.seed(seed if self.way == "global" else 7)
        self.tossed = 0
        return 0, {}

    def step(self, action):
        self.tossed += 1
        source = np.random if self.way.startswith("global") else self.np_random
        return 1, float(source.random() < 0.3), self.tossed == 2, False, {}


@pytest.mark.parametrize("way", ["default", "constant", "new generator", "global", "global 7"])
def test_a_reset_that_seeds_again_does_not_repeat_the_chances(way):
    first, again = (td.exact.solve(estimate(Coins(way), steps=8_000)).start_value for _ in "ab")
    assert first == again == pytest.approx(0.6, abs=0.05)


def test_a_step_may_change_its_action():
    def move(state, action, rng):
        action -= 1
        return 0, float(action[0]), True

    env = estimate(Scripted(move, actions=spaces.MultiDiscrete([3])), steps=300)
    assert td.exact.solve(env).q[0].tolist() == [-1, 0, 1]


def test_a_penalty_for_running_out_of_time_is_reported_where_moves_are_random():
    class Slippery(Grid):
        def step(self, action):
            return super().step(action if self.np_random.random() < 0.8 else 0)

    env = estimate(Slippery(3, limit=12, at_limit=(-100, False, True)), steps=20_000)
    assert "differently at step 12 is left out" in report(env)
