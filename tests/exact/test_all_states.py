"""Values for the states that the start does not lead to."""

import numpy as np
import pytest

import jaxtd as td
from jaxtd.envs import GridWorld, TabularMDP


def test_a_walled_off_room_gets_its_values():
    world = GridWorld("S.G#..H")
    np.testing.assert_array_equal(td.exact.solve(world).v[2:], np.nan)
    solution = td.exact.solve(world, all_states=True)
    assert solution.v.tolist() == [-2, -1, 0, 0, -2, -1, 0] and solution.start_value == -2
    assert solution.q[4].tolist() == [-3, -2, -3, -3]
    assert solution.policy[4].tolist() == [0, 1, 0, 0]
    # Walking at random, v0 = -1 + (3 v0 + v1) / 4 and v1 = -1 + (v0 + 2 v1) / 4.
    np.testing.assert_allclose(
        td.exact.evaluate(world, all_states=True).v, [-12, -8, 0, 0, -12, -8, 0]
    )


def test_walls_within_walls_are_no_endless_loop():
    world = GridWorld("####\n#SG#\n####")
    assert td.exact.solve(world, epsilon=0.4, all_states=True).v.min() == pytest.approx(-1 / 0.7)


def test_an_unreachable_loop_has_the_loops_value():
    env = TabularMDP.from_outcomes(
        [[[(1, 0, 3, True)]], [[(1, 1, -1, False)]], [[(1, 2, 0, False)]]]
    )
    for function in (td.exact.solve, td.exact.evaluate):
        assert function(env, all_states=True).v.tolist() == [3, -np.inf, 0]
        assert function(env.model(), gamma=0.5, all_states=True).v.tolist() == [3, -2, 0]
