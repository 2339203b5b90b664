"""The solvers against the book's values, closed forms and dense brute force."""

import itertools

import numpy as np
import pytest
import xarray as xr

import jaxtd as td
from jaxtd.exact import NeverEnds, evaluate, learned_value, solve, true_values

END = -1
CLIFF = td.envs.CliffWalking()


def model(probability, next_state, reward, legal=None):
    """A model that starts in state 0, with END as the next state of a termination."""
    probability, next_state, reward = np.broadcast_arrays(probability, next_state, reward)
    start = np.arange(len(reward)) == 0
    legal = np.ones(reward.shape[:2], bool) if legal is None else legal
    return td.Model(probability, next_state, reward, next_state == END, start, legal)


def deterministic(*rows):
    """Each row lists a state's actions as (next state, reward)."""
    table = np.array(rows, float)
    return model(1.0, table[..., :1].astype(int), table[..., 1:])


def random_model(seed, states, actions, outcomes=3, ending=0.2):
    rng = np.random.default_rng(seed)
    shape = states, actions, outcomes
    next_state = np.where(rng.random(shape) < ending, END, rng.integers(states, size=shape))
    return model(rng.dirichlet(np.ones(outcomes), shape[:2]), next_state, -rng.random(shape))


def dense_values(m, policy, gamma):
    states = len(m.start)
    matrix, reward = np.eye(states), np.zeros(states)
    for s, a, k in np.ndindex(m.reward.shape):
        chance = policy[s, a] * m.probability[s, a, k]
        reward[s] += chance * m.reward[s, a, k]
        if not m.terminated[s, a, k]:
            matrix[s, m.next_state[s, a, k]] -= gamma * chance
    return np.linalg.solve(matrix, reward)


def bellman_residual(m, v, gamma):
    ahead = np.where(m.terminated, 0, v[m.next_state])
    return np.nanmax(np.abs((m.probability * (m.reward + gamma * ahead)).sum(-1).max(-1) - v))


# The exact values of the chapter's examples 6.5 and 6.6 and exercises 6.9 and 6.10.
@pytest.mark.parametrize(
    "options, optimal, exploring",
    [
        ({}, 15, 17.048),
        ({"king_moves": True}, 7, 8.187),
        ({"king_moves": True, "stochastic_wind": True}, 10.965, 13.442),
    ],
)
def test_windy_gridworld(options, optimal, exploring):
    env = td.envs.WindyGridworld(**options)
    assert solve(env).start_value == pytest.approx(-optimal, abs=5e-4)
    assert solve(env, epsilon=0.1).start_value == pytest.approx(-exploring, abs=5e-4)


def test_cliff():
    optimal = solve(CLIFF)
    assert optimal.start_value == pytest.approx(-13)
    assert solve(CLIFF, epsilon=0.1).start_value == pytest.approx(-20.708, abs=5e-4)
    on_the_edge = evaluate(CLIFF, td.policies.EpsilonGreedy(0.1), q=optimal.q)
    assert on_the_edge.start_value == pytest.approx(-50.800, abs=5e-4)
    assert learned_value(CLIFF, optimal.q, 0.1).item() == pytest.approx(-50.800, abs=5e-4)
    np.testing.assert_array_equal(np.flatnonzero(np.isnan(optimal.v)), np.arange(37, 48))
    np.testing.assert_array_equal(optimal.policy[0], [0, 0.5, 0.5, 0])
    assert evaluate(CLIFF, td.policies.Fixed(optimal.policy)).start_value == pytest.approx(-13)


@pytest.mark.parametrize("size", [5, 100_001])
def test_random_walk(size):
    expected = np.arange(1, size + 1) / (size + 1)
    np.testing.assert_allclose(evaluate(td.envs.RandomWalk(size=size)).v, expected, rtol=1e-6)


def test_illegal_actions_count_nowhere():
    solution = solve(td.envs.MaximizationBias(), epsilon=0.1)
    np.testing.assert_allclose(solution.policy[0], [0.05, 0.95] + [0] * 8)
    np.testing.assert_allclose(solution.q[0], [-0.1, 0] + [np.nan] * 8, atol=1e-7)


@pytest.mark.parametrize("gamma, epsilon", [(1, 0), (1, 0.3), (0.9, 0), (0.9, 0.3), (0, 0)])
def test_solve_equals_the_best_of_all_policies(gamma, epsilon):
    for seed in range(6):
        m = random_model(seed, states=4, actions=3)
        policies = [
            epsilon / 3 + (1 - epsilon) * np.eye(3)[list(choice)]
            for choice in itertools.product(range(3), repeat=4)
        ]
        best = np.max([dense_values(m, p, min(gamma, 1 - 1e-12)) for p in policies], axis=0)
        solution = solve(m, gamma, epsilon)
        counted = np.isfinite(solution.v)
        assert counted[0]
        np.testing.assert_allclose(solution.v[counted], best[counted], rtol=1e-8)


@pytest.mark.parametrize("states", [20, 1_500])
def test_evaluate_equals_a_dense_solve(states):
    m = random_model(0, states, actions=2, outcomes=8, ending=0.01)
    policy = np.random.default_rng(1).dirichlet([1, 1], states)
    for gamma in (0.95, 1):
        solution = evaluate(m, policy, gamma)
        np.testing.assert_allclose(solution.v, dense_values(m, policy, gamma), rtol=1e-10)
        np.testing.assert_allclose((solution.q * policy).sum(-1), solution.v, rtol=1e-10)


def test_a_wide_chain_that_defeats_iteration():
    states = 3_000
    onward = np.append(np.arange(1, states), END)
    moves = np.stack([onward, np.zeros(states, int)], -1)[:, None]
    m = model([1 - 1e-4, 1e-4], moves, -1.0)
    assert evaluate(m).start_value == pytest.approx((1 - (1 - 1e-4) ** -states) / 1e-4)


def test_a_large_random_mdp():
    m = random_model(0, 100_000, actions=2, ending=0.001)
    assert bellman_residual(m, solve(m, 0.999).v, 0.999) < 1e-7


def test_a_long_corridor():
    states = 100_000
    here = np.arange(states)
    moves = np.stack([np.maximum(here - 1, 0), np.append(here[1:], END)], -1)[..., None]
    np.testing.assert_allclose(solve(model(1.0, moves, -1.0)).v, here - states)


def test_a_far_prize_beats_quitting():
    states = 1_500
    rows = [[(END, 0), (s + 1, -1)] for s in range(states - 1)] + [[(END, 0), (END, 2 * states)]]
    assert solve(deterministic(*rows)).start_value == pytest.approx(states + 1)


def test_a_policy_that_never_ends_is_reported():
    always_left = np.full(48, 3)
    with pytest.raises(NeverEnds, match="state 36"):
        evaluate(CLIFF, always_left)
    assert evaluate(CLIFF, always_left, gamma=0.9).start_value == pytest.approx(-10)


def test_a_loop_that_the_policy_avoids_is_no_error():
    trap = deterministic([(END, -5), (1, 0)], [(1, -1), (1, -2)], [(2, 1), (2, 1)])
    for solution in (evaluate(trap, [0, 0, 0]), solve(trap)):
        np.testing.assert_array_equal(solution.v, [-5, -np.inf, np.nan])
        np.testing.assert_array_equal(solution.q[0], [-5, -np.inf])
    with pytest.raises(NeverEnds, match="every ε-greedy"):
        solve(trap, epsilon=0.1)


@pytest.mark.parametrize(
    "rows",
    [
        [[(0, -1), (0, -2)]],
        [[(END, 5), (0, 1)]],
        [[(END, -1), (0, 0)]],
        [[(END, 0), (1, -1)], [(0, 2), (END, 0)]],
        [[(END, 0), (1, 0)], [(1, 1), (1, 1)]],
    ],
    ids=["no end", "paid loop", "free loop beats ending", "paid cycle", "paid trap"],
)
def test_a_best_policy_that_never_ends_is_reported(rows):
    with pytest.raises(NeverEnds):
        solve(deterministic(*rows))


def test_a_free_loop_that_ties_with_the_way_out():
    solution = solve(deterministic([(0, 0), (1, 0)], [(0, 0), (END, 1)]))
    np.testing.assert_allclose(solution.q, 1)
    free_trap = deterministic([(1, 0), (END, 0)], [(1, 0), (1, 0)])
    np.testing.assert_array_equal(solve(free_trap).policy[0], [0, 1])


def test_an_episode_too_long_for_float64_is_reported():
    here = np.arange(60)
    moves = np.stack([np.maximum(here - 1, 0), np.append(here[1:], END)], -1)[:, None]
    with pytest.raises(NeverEnds):
        evaluate(model([0.9, 0.1], moves, -1.0))


@pytest.mark.parametrize("epsilon, gamma", [(0, 0.9), (0.2, 1)])
def test_learned_value_splits_ties_evenly(epsilon, gamma):
    m = random_model(3, states=6, actions=3)
    tables = np.random.default_rng(0).integers(2, size=(2, 20, 6, 3)).astype(np.float32)
    q = xr.DataArray(tables, {"alpha": [0.1, 0.5]}, ("alpha", "run", "state", "action"))
    values = learned_value(m, q.transpose("action", "alpha", "state", "run"), epsilon, gamma)
    assert values.dims == ("alpha", "run") and values.alpha.values.tolist() == [0.1, 0.5]
    for index in np.ndindex(2, 20):
        best = tables[index] == tables[index].max(-1, keepdims=True)
        policy = epsilon / 3 + (1 - epsilon) * best / best.sum(-1, keepdims=True)
        assert values[index] == pytest.approx(dense_values(m, policy, gamma)[0])


def test_learned_value_puts_each_run_in_its_own_environment():
    envs = td.per_run(lambda run: td.envs.TabularMDP(deterministic([(END, run), (0, -1)])))
    tables = np.reshape([[1, 0], [0, 1], [1, 0], [1, 0]], (2, 2, 1, 2))
    q = xr.DataArray(tables, {"run": [7, 3]}, ("alpha", "run", "state", "action"))
    values = learned_value(envs, q)
    np.testing.assert_array_equal(values, [[7, -np.inf], [7, 3]])
    np.testing.assert_array_equal(values.never_ends, [[0, 1], [0, 0]])
    assert learned_value(envs, q.sel(run=3)).identical(values.sel(run=3))
    with pytest.raises(ValueError, match="coordinate run"):
        learned_value(envs, tables)


def test_learned_value_marks_each_run_that_loops():
    m = deterministic([(END, -3), (0, -1), (0, 0), (0, 1)])
    values = learned_value(m, np.vstack([np.eye(4), [0, 1, 0, 1], [np.nan] * 4])[:, None])
    np.testing.assert_array_equal(values, [-3, -np.inf, 0, np.inf, 0, np.nan])
    np.testing.assert_array_equal(values.never_ends, [0, 1, 1, 1, 1, 0])


def test_true_values_follow_the_agent():
    m = deterministic([(1, 1), (2, 0)], [(END, 2), (END, 4)], [(END, 8), (END, 8)])
    np.testing.assert_allclose(true_values(m, td.TD0(alpha=0.1)), [6, 3, 8])
    left = td.MonteCarlo(alpha=0.1, gamma=0.5, policy=[0, 0, 0])
    np.testing.assert_allclose(true_values(m, left), [2, 2, np.nan])
    np.testing.assert_allclose(true_values(m, td.TD0(alpha=0.1, target_policy=[0] * 3)), [3, 2, 8])
    np.testing.assert_allclose(true_values(m, td.Sarsa(alpha=0.1)), [[5, 8], [2, 4], [8, 8]])


@pytest.mark.parametrize("function", [evaluate, td.exact.reward_rate])
def test_action_values_without_a_policy_are_refused(function):
    with pytest.raises(ValueError, match="q needs a policy"):
        function(td.envs.CliffWalking(), q=np.zeros((48, 4)))


SMALL = deterministic([(END, 0), (0, -1)])
DECAYING = td.policies.EpsilonGreedy(td.schedules.Inverse())


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: solve(SMALL, gamma=1.1), "gamma"),
        (lambda: solve(SMALL, epsilon=np.nan), "epsilon"),
        (lambda: solve(SMALL, gamma=td.vary([0.5, 1])), "one setting"),
        (lambda: solve("cliff"), "td.Env"),
        (lambda: solve(deterministic([(7, 0)])), "7 is not one of"),
        (lambda: solve(deterministic([(END, np.inf)])), "a reward is inf"),
        (lambda: solve(SMALL._replace(probability=SMALL.probability / 2)), "sum to 0.5"),
        (lambda: solve(SMALL._replace(legal=~SMALL.legal)), "no legal action"),
        (lambda: solve(SMALL._replace(start=np.ones(3))), "start must be"),
        (lambda: evaluate(SMALL, [2]), "action 2"),
        (lambda: evaluate(SMALL, np.eye(2)), "shape"),
        (lambda: evaluate(td.envs.MaximizationBias(), [5, 5]), "legal actions of state 0"),
        (lambda: evaluate(SMALL, td.policies.Greedy()), "q="),
        (lambda: evaluate(SMALL, DECAYING, q=[[0, 0]]), "schedule"),
        (lambda: learned_value(CLIFF, np.zeros((3, 4, 48))), "shape"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


@pytest.mark.parametrize("limit", [1, 2, 37, 5_000, 2**31 - 1])
@pytest.mark.parametrize("gamma", [1, 0.9])
def test_learned_value_heeds_the_time_limit(limit, gamma):
    model = td.envs.TabularMDP.from_outcomes(
        [[[(0.999, 0, 0, False), (0.001, 0, 1, True)]]]
    ).model()
    expected = 0.001 * (1 - (0.999 * gamma) ** limit) / (1 - 0.999 * gamma)
    q, env = np.zeros((1, 1)), td.envs.TabularMDP(model, max_episode_steps=limit)
    assert learned_value(env, q, gamma=gamma).item() == pytest.approx(expected, rel=1e-9)
    assert learned_value(model, q, 0, gamma, max_episode_steps=limit) == pytest.approx(expected)


def test_a_time_limit_ends_a_policy_that_would_not():
    q = np.zeros((48, 4))
    q[:, 0] = 1
    value = learned_value(td.envs.CliffWalking(), q, max_episode_steps=10**9 + 7)
    assert value == -(10**9 + 7) and not value.never_ends


def test_learned_value_is_what_greedy_runs_earn_on_the_lake():
    lake = td.envs.from_gymnasium("FrozenLake-v1", map_name="8x8")
    q = solve(lake, gamma=0.99).q
    agent = td.QLearning(alpha=0, epsilon=0, initial_value=q)
    earned = td.sweep(lake, agent, episodes=500, runs=100, record=()).mean_return.mean().item()
    assert learned_value(lake, q).item() == pytest.approx(earned, abs=0.01)
    assert learned_value(lake.model(), q) > earned + 0.02
