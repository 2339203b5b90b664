"""`TabularMDP.from_arrays`, on arrays as MDP toolboxes hold them."""

import tracemalloc

import equinox as eqx
import numpy as np
import pytest
from scipy import sparse

import jaxtd as td

from_arrays = td.envs.TabularMDP.from_arrays
INF = np.inf


def forest(size):
    """Wait, at a risk of fire of 0.1, or cut. The oldest forest pays 4 or 2, and a cut else 1."""
    states, zeros, ones = np.arange(size), np.zeros(size, int), np.ones(size)
    cut = sparse.csr_array((ones, (states, zeros)), (size, size))
    grow = sparse.csr_array((ones, (states, np.minimum(states + 1, size - 1))), (size, size))
    rewards = np.column_stack([zeros, ones])
    rewards[0], rewards[-1] = (0, 0), (4, 2)
    return [0.9 * grow + 0.1 * cut, cut], rewards


def value_iteration(matrices, rewards, gamma, sweeps=400):
    v = np.zeros(len(rewards))
    for _ in range(sweeps):
        v = (rewards + gamma * np.column_stack([matrix @ v for matrix in matrices])).max(1)
    return v


def values(env, gamma):
    return td.exact.solve(env, gamma, all_states=True).v


def object_array(items):
    array = np.empty(len(items), object)
    array[:] = items
    return array


@pytest.mark.parametrize(
    ("convert", "layout"),
    [
        (lambda p: np.stack([x.toarray() for x in p]), "action_first"),
        (lambda p: np.stack([x.toarray() for x in p], 1), None),
        (lambda p: [x.toarray().tolist() for x in p], "action_first"),
        (lambda p: p, None),
        (lambda p: tuple(map(sparse.lil_matrix, p)), "action_first"),
        (lambda p: object_array(list(map(sparse.csc_matrix, p))), None),
        (lambda p: [p[0].toarray(), p[1].astype(bool)], None),
        (lambda p: sparse.coo_array(np.stack([x.toarray() for x in p])), None),
    ],
)
def test_the_forest_has_its_known_values(convert, layout):
    matrices, rewards = forest(3)
    env = from_arrays(convert(matrices), rewards, layout=layout)
    np.testing.assert_allclose(values(env, 0.9), [26.244, 29.484, 33.484])
    assert not env.model().terminated.any()


def test_a_large_sparse_problem_is_never_made_dense():
    matrices, rewards = forest(100_000)
    by_move = [sparse.diags_array(rewards[:, a]) @ (x > 0) for a, x in enumerate(matrices)]
    tracemalloc.start()
    env = from_arrays(matrices, by_move)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 200e6
    np.testing.assert_allclose(values(env, 0.8), value_iteration(matrices, rewards, 0.8, 120))


def test_repeated_and_zero_entries_of_a_sparse_matrix():
    matrix = sparse.csr_array(([0.25, 0.5, 0.25, 0, 1], [1, 0, 1, 1, 0], [0, 3, 5]))
    env = from_arrays([matrix], [[1], [2]])
    assert eqx.tree_equal(env, from_arrays([[[0.5, 0.5]], [[1, 0]]], [1, 2]))
    assert matrix.nnz == 5


@pytest.mark.parametrize("actions", [3, 5])
@pytest.mark.parametrize("kind", ["state", "action", "sparse action", "move", "entering"])
def test_each_form_of_reward_in_each_layout(actions, kind):
    rng = np.random.default_rng(0)
    p = rng.dirichlet(np.ones(5), (5, actions))
    shape = {"state": (5, 1, 1), "move": p.shape, "entering": (1, 1, 5)}.get(kind, (5, actions, 1))
    drawn = rng.normal(size=shape)
    expected = value_iteration(p.swapaxes(0, 1), (p * drawn).sum(-1), 0.9)
    given = drawn if kind in ("move", "entering") else drawn.squeeze()
    given = sparse.csr_matrix(given) if "sparse" in kind else given
    first = from_arrays(p, given, layout="state_first")
    turned = given.swapaxes(0, 1) if given.ndim == 3 else given
    assert eqx.tree_equal(first, from_arrays(p.swapaxes(0, 1), turned, layout="action_first"))
    np.testing.assert_allclose(values(first, 0.9), expected)


@pytest.mark.parametrize(
    ("transitions", "rewards", "options"),
    [
        (
            [[(0.5, 0.5), (0, 1)], [(0, 1), (0.5, 0.5)]],
            [[5, 10], [-1, -INF]],
            {"layout": "state_first"},
        ),
        (
            [[(0.5, 0.5), (0, 1)], [(0, 1), (np.nan, 7)]],
            [[5, 10], [-1, -INF]],
            {"layout": "state_first", "legal": True},
        ),
        (
            [[(0.5, 0.5), (0, 1)], [(0, 1), (0.5, 0.5)]],
            [[(5, 5), (-INF, 10)], [(0, -1), (0, -INF)]],
            {"layout": "state_first"},
        ),
        ([(0, 1), (0, 1), (0.5, 0.5)], [-1, 10, 5], {"pairs": ([1, 0, 0], [0, 1, 0])}),
        (
            sparse.csr_matrix([(0.5, 0.5), (0, 1), (0, 1)]),
            [5, 10, -1],
            {"pairs": ([0, 0, 1], [0, 1, 0])},
        ),
    ],
)
def test_illegal_actions_as_minus_infinity_or_as_missing_pairs(transitions, rewards, options):
    # v1 = -1 / 0.05, and v0 = 5 + 0.95 (v0 + v1) / 2.
    q = td.exact.solve(from_arrays(transitions, rewards, **options), 0.95).q
    np.testing.assert_allclose(q, [[-60 / 7, -9], [-20, np.nan]])


def test_as_many_states_as_actions_need_a_layout_if_it_matters():
    matrices, rewards = forest(2)
    for transitions in (matrices, [x.toarray() for x in matrices]):
        with pytest.raises(ValueError, match='layout="state_first".*layout="action_first"'):
            from_arrays(transitions, rewards)
    assert values(from_arrays([[[1]]], [[1]]), 0.5) == 2
    even = np.full((2, 2, 2), 0.5)
    np.testing.assert_allclose(values(from_arrays(even, [[1, 0], [0, 3]]), 0.5), [3, 5])
    with pytest.raises(ValueError, match="as many states as actions"):
        from_arrays(even, np.arange(8).reshape(2, 2, 2))


CORRIDOR = np.eye(3)[[[1], [2], [2]]], [-1, -1, 0]


def test_an_absorbing_goal_ends_the_episode():
    env = from_arrays(*CORRIDOR)
    assert eqx.tree_equal(env, from_arrays(*CORRIDOR, terminal=[2]))
    ds = td.sweep(env, td.QLearning(alpha=0.1), steps=1_000)
    assert ds.episodes == 500 and ds.q.sel(state=0).item() == pytest.approx(-2, abs=1e-4)
    assert values(env, 1.0).tolist() == [-2, -1, 0]


def test_only_a_state_that_absorbs_for_nothing_is_terminal():
    # 1 is listed, 2 absorbs, 3 absorbs but pays, 4 can be left, and 5 only by an illegal action.
    transitions = np.eye(6)[[[0, 0], [0, 0], [2, 2], [3, 3], [4, 0], [5, 0]]]
    transitions[0] = 1 / 6
    rewards = [[0, 0], [0, 0], [0, 0], [0, 1], [0, 0], [0, -INF]]
    model = from_arrays(transitions, rewards, terminal=[1]).model()
    assert model.next_state[0, 0][model.terminated[0, 0]].tolist() == [1, 2, 5]


def test_an_absorbing_state_can_be_kept_or_started_in():
    assert td.exact.reward_rate(from_arrays(*CORRIDOR)) == pytest.approx(-1)
    assert td.exact.reward_rate(from_arrays(*CORRIDOR, keep_absorbing=True)) == 0
    anywhere = from_arrays(*CORRIDOR, start=np.ones(3) / 3)
    assert td.exact.solve(anywhere).start_value == pytest.approx(-1)


P = np.full((3, 2, 3), 1 / 3)
ROWS, PAIRS = np.eye(2), ([0, 1], [0, 0])


@pytest.mark.parametrize(
    ("transitions", "rewards", "options", "message"),
    [
        (P.swapaxes(0, 1), np.ones(3), {}, r'not \(2, 3, 3\).*layout="action_first"'),
        (P, np.ones(3), {"layout": "action_first"}, 'pass layout="state_first"'),
        (P.swapaxes(1, 2), np.ones(3), {}, r"transpose\(0, 2, 1\)"),
        (P, np.ones(3), {"layout": "sas"}, "layout must be 'state_first' or"),
        (sparse.eye_array(3), np.ones(3), {}, "put the matrix in a list.*pairs="),
        ([sparse.eye_array(3), sparse.eye_array(2)], np.ones(3), {}, "of one shape"),
        ([sparse.eye_array(3) * 1j], np.ones(3), {}, "numbers"),
        ([], [], {}, "transitions must be shaped"),
        (P, np.ones((2, 3)), {}, r"\(3, 2\) by state and action.*Swap"),
        (P, np.ones(2), {}, "rewards must be shaped"),
        (P, [1, INF, 1], {}, "state 1, action 0: a reward is inf"),
        (P, [1, -INF, 1], {}, "state 1 can be entered.*terminal="),
        (P, [0, 0, 1], {"terminal": [2]}, "the 1 of terminal state 2 never would be"),
        (*CORRIDOR, {"start": 2}, "state 2 is absorbing.*start="),
        (np.eye(2)[[[1], [1]]] * [[[1]], [[0.5]]], [1, 0], {}, "sum to 0.5"),
        ([sparse.csr_array((2, 2))], [sparse.csr_array((2, 2))], {}, "no legal action"),
        (ROWS, [1, 1], {"pairs": PAIRS, "layout": "state_first"}, "not both"),
        (P, [1, 1], {"pairs": PAIRS}, r"\(pair, next state\)"),
        (ROWS, [1], {"pairs": PAIRS}, r"rewards must be shaped \(2,\)"),
        (ROWS, [1, 1], {"pairs": [0, 1]}, "two lists of 2 numbers"),
        (ROWS, [1, 1], {"pairs": ([0, 2], [0, 0])}, "no state 2, action 0"),
        (ROWS, [1, 1], {"pairs": ([1, 1], [0, 0])}, "state 1, action 0 twice"),
    ],
)
def test_mistakes_are_named(transitions, rewards, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        from_arrays(transitions, rewards, **options)


def test_one_very_long_row_is_refused_before_it_takes_the_memory():
    matrix = sparse.vstack([np.full((1, 100_000), 1e-5), sparse.eye_array(99_999, 100_000)])
    with pytest.raises(ValueError, match="the one with the most outcomes"):
        from_arrays([matrix], np.ones(100_000))


def test_a_terminal_reward_by_state_is_not_lost_in_a_table_by_action():
    onward = np.eye(3)[[[1, 1], [2, 2], [2, 2]]]
    with pytest.raises(ValueError, match="the 1 of terminal state 2 never"):
        td.envs.TabularMDP.from_arrays(onward, np.tile([[-0.04], [-0.04], [1]], 2), terminal=[2])
    costs = td.envs.TabularMDP.from_arrays(onward, np.full((3, 2), -1), terminal=[2])
    assert td.exact.solve(costs).start_value == -2
