"""What environments and solutions display as."""

import pickle

import equinox as eqx
import jax
import numpy as np
import pytest

import jaxtd as td
from jaxtd.envs import CliffWalking, GridWorld, RandomMDP, TabularMDP


def body(thing):
    return [line.removeprefix("  ") for line in repr(thing).splitlines()[1:]]


def test_a_gridworld_shows_its_map():
    assert repr(GridWorld("S.#\nC.G", slip=td.vary([0, 0.5]))).splitlines() == [
        "GridWorld: 6 states, 4 actions",
        "  S . #",
        "  C . G",
        "  step_reward: -1.0",
        "  cliff_reward: -100.0",
        "  slip: td.vary([0.0, 0.5])",
    ]


@pytest.mark.parametrize(
    "env",
    [
        CliffWalking(slip=0.1, cliff_reward=-7),
        td.envs.WindyGridworld(king_moves=True, stay=True, stochastic_wind=True),
        GridWorld("S$x\n.HG", rewards={"$": 0.1, "H": -3}, terminal="x", step_reward=-0.04),
    ],
)
def test_what_is_shown_is_a_map_of_the_same_world(env):
    assert eqx.tree_equal(tuple(GridWorld(body(env)).model()), tuple(env.model()))


def test_a_table_is_summed_up():
    outcomes = [[[(0.5, 0, -1, False), (0.5, 1, 0, False)], []], [[(1, 0, 4, True)]] * 2]
    assert body(TabularMDP.from_outcomes(outcomes, max_episode_steps=9)) == [
        "start: state 0",
        "outcomes: up to 2 for an action",
        "rewards: -1 to 4",
        "ends: from 1 state",
        "illegal: 1 state-action pair",
        "time limit: 9 steps",
    ]
    assert "ends: never" in body(td.envs.AccessControl())


def test_other_environments_show_their_sizes_and_fields():
    car = td.envs.MountainCar()
    assert repr(car) == "MountainCar: 3 actions\n  power: 0.001\n  gravity: 0.0025"
    assert body(td.envs.Switching(car, car, 5))[:2] == [
        "before: MountainCar: 3 actions",
        "  power: 0.001",
    ]
    assert body(td.envs.RandomWalk(td.vary([5, 7])))[0] == "size: td.vary([5, 7])"


def test_a_subclass_shows_its_own_fields_and_may_add_to_the_state():
    class Carrying(GridWorld):
        prices: list
        num_states = 4

        def __init__(self):
            super().__init__("SG")
            self.prices = list(range(1_000))

        def start(self):
            return np.array([1.0, 0, 0, 0])

        def transition(self, state, action, outcome):
            return super().transition(state % 2, action, outcome)

    assert body(Carrying())[-1].startswith("prices: [ 0, 1,") and len(repr(Carrying())) < 200
    assert body(td.exact.solve(Carrying(), all_states=True))[1].split() == ["0", "-1", "1"]


@pytest.mark.parametrize("env", [CliffWalking(), RandomMDP(48, 4)])
def test_an_environment_displays_while_traced_or_half_made(env):
    seen = []
    eqx.filter_eval_shape(lambda env: seen.append(repr(env)), env)
    assert seen == [f"{type(env).__name__}: 48 states, 4 actions"]
    assert repr(object.__new__(type(env))) == type(env).__name__


def test_a_solution_shows_its_arrows():
    solution = td.exact.solve(GridWorld("S.#.\n..G#"))
    assert repr(solution).startswith("Solution: start value -3,")
    assert body(solution) == ["S→↓ ↓ # .", "→   → G #"]
    assert body(td.exact.evaluate(GridWorld("S.G"))) == ["S* * G"]
    assert body(td.exact.solve(GridWorld("S.\n.G", king_moves=True), epsilon=0.1))[0] == "S↘ ↓↘"


def test_a_solution_without_a_map_lists_states():
    lines = body(td.exact.solve(td.envs.RandomWalk(19)))
    assert lines[1].split() == ["0", "0.05", "0"] and lines[-1] == "… and 7 more states"


def test_large_ones_are_cut_short():
    world = GridWorld(["S" + "." * 79] + ["." * 79 + "G"] * 59, wind=[0] * 79 + [1])
    for thing in (world, td.exact.solve(world)):
        assert len(body(thing)) < 30 and max(map(len, body(thing))) < 100
        assert "… the top left of 60 rows and 80 columns" in body(thing)


def test_a_solution_is_still_a_named_tuple():
    solution = td.exact.solve(CliffWalking())
    v, _, _, start_value = solution
    assert v is solution.v and start_value == -13
    assert repr(pickle.loads(pickle.dumps(solution))) == repr(solution)
    assert "v=(48,)" in repr(jax.tree.map(np.shape, solution))
