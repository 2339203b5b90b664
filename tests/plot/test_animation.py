import io

import gymnasium
import numpy as np
import pytest
from matplotlib import colormaps
from PIL import Image, ImageSequence

import jaxtd as td
from jaxtd.plot.frames import LARGEST_CELL as CELL
from jaxtd.plot.frames import LEFT, TOP
from jaxtd.plot.scenes import choose_steps

ROOM = td.envs.GridWorld("S..\n.#.\n..G")
RED = (255, 59, 48)


def cells(animation, shape=(3, 3)):
    """Return pixels shaped (frame, state, y, x, colour)."""
    frames = ImageSequence.all_frames(Image.open(io.BytesIO(animation.gif)))
    rows, columns = shape
    pixels = np.array([frame.convert("RGB") for frame in frames], int)
    board = pixels[:, TOP : TOP + rows * CELL, LEFT : LEFT + columns * CELL]
    by_cell = board.reshape(len(frames), rows, CELL, columns, CELL, 3).swapaxes(2, 3)
    return by_cell.reshape(len(frames), -1, CELL, CELL, 3)


def at(pixels, down, right):
    """Return the colour at an offset from the middle of a cell, in cells."""
    return pixels[..., int(CELL * (0.5 + down)), int(CELL * (0.5 + right)), :]


def test_the_agent_walks_as_in_the_replay():
    agent, call = td.QLearning(alpha=0.5), {"steps": 60, "seed": 3, "run": 2}
    disc = (at(cells(td.plot.watch(ROOM, agent, **call)), 0.08, 0.08) == RED).all(-1)
    assert (disc.sum(1) == 1).all()
    np.testing.assert_array_equal(disc.argmax(1), td.replay(ROOM, agent, **call).next_state)


def test_the_last_frame_has_the_optimal_arrows():
    env = td.envs.GridWorld("S..\n##.\nG..")
    last = cells(td.plot.watch(env, td.QLearning(alpha=1, epsilon=0.5), episodes=200))[-1]
    heads = np.stack([at(last, *(0.19 * move)) for move in env.moves], 1)
    inked = (heads == 0).all(-1) | (heads == 255).all(-1)
    up, right, down, left = range(4)
    for state, action in {0: right, 1: right, 2: down, 5: down, 8: left, 7: left}.items():
        assert np.flatnonzero(inked[state]).tolist() == [action]


@pytest.mark.routine("Double")
@pytest.mark.parametrize(
    "agent",
    [
        td.SarsaLambda(alpha=0.3),
        td.DynaQ(alpha=0.3, planning_steps=3),
        td.DoubleQLearning(alpha=0.3),
        td.MonteCarlo(alpha=0.3),
    ],
    ids=lambda agent: type(agent).__name__,
)
def test_colours_are_the_values_that_the_run_has_learned(agent):
    animation = td.plot.watch(ROOM, agent, steps=100)
    tables = td.snapshots(ROOM, agent, range(1, 101))[agent.table]
    floor = [0, 1, 2, 3, 5, 6, 7]
    values = (tables.max("action") if agent.table == "q" else tables).values[:, floor]
    assert np.ptp(values[-1]) > 0
    expected = colormaps["viridis"]((values - values.min()) / np.ptp(values), bytes=True)
    np.testing.assert_allclose(
        at(cells(animation), -0.35, 0.35)[:, floor], expected[..., :3], atol=9
    )


def test_frozen_lake_is_laid_out_as_its_own_map():
    lake = td.envs.from_gymnasium("FrozenLake-v1")
    plan, letters = td.plot.layout(lake, (4, 4)), gymnasium.make("FrozenLake-v1").unwrapped.desc
    np.testing.assert_array_equal(plan.terminals, np.isin(letters, [b"H", b"G"]))
    assert plan.moves.tolist() == [[0, -1], [1, 0], [0, 1], [-1, 0]]  # Left, down, right, up.
    assert not plan.walls.any()
    with pytest.raises(ValueError, match="hold 16 states"):
        td.plot.watch(lake, td.Sarsa(alpha=0.5), steps=5, shape=(4, 5))


@pytest.mark.exhaustive
def test_an_estimate_is_laid_out_by_its_observations():
    cliff = gymnasium.make("CliffWalking-v1")
    space = gymnasium.spaces.MultiDiscrete([4, 12], start=[1, -5])
    pairs = gymnasium.wrappers.TransformObservation(
        cliff, lambda state: np.add(divmod(state, 12), [1, -5]), space
    )
    env, agent = td.envs.estimate(pairs, steps=5_000), td.Sarsa(alpha=0.5)
    plan, own = td.plot.layout(env), td.envs.CliffWalking()
    np.testing.assert_array_equal(plan.walls, own.cliffs)
    np.testing.assert_array_equal(plan.moves, own.moves)
    np.testing.assert_array_equal(
        plan.values(td.exact.solve(env).q), td.plot.layout(own).values(td.exact.solve(own).q)
    )
    disc = (at(cells(td.plot.watch(env, agent, steps=30), (4, 12)), 0.08, 0.08) == RED).all(-1)
    seen = np.stack(td.replay(env, agent, steps=30).next_observation)
    np.testing.assert_array_equal(disc.argmax(1), (seen - [1, -5]) @ [12, 1])


def test_an_end_that_has_no_cell_leaves_the_agent_at_the_edge():
    env, agent = td.envs.RandomWalk(), td.TD0(alpha=0.5)
    pixels = cells(td.plot.watch(env, agent, steps=60, shape=(1, 5)), (1, 5))
    shown = (at(pixels, 0.08, 0.08) == RED).all(-1).argmax(1)
    walk = td.replay(env, agent, steps=60)
    assert set(walk.next_state[walk.terminated]) == {-1, 5}
    np.testing.assert_array_equal(shown, walk.next_state.clip(0, 4))


def test_a_wall_moves_when_the_world_switches():
    env = td.envs.Switching(td.envs.GridWorld("S#.\n..G"), td.envs.GridWorld("S.#\n..G"), at_step=5)
    agent = td.Sarsa(alpha=0.5, features=td.features.Aggregation(3))
    corners = at(cells(td.plot.watch(env, agent, steps=8), (2, 3)), -0.35, 0.35)
    walls = (abs(corners - 64) < 8).all(-1)
    assert walls.argmax(1).tolist() == [1] * 5 + [2] * 3


@pytest.mark.parametrize(
    ("lengths", "total"),
    [([20] * 10**6, 2 * 10**7), ([], 10**9), ([10**6], 10**6), ([1] * 201, 201), ([3], 5_000)],
    ids=["many", "endless", "one", "instant", "stuck"],
)
def test_any_run_is_a_short_film_from_its_first_step_to_its_last(lengths, total):
    steps = choose_steps(np.array(lengths, np.int32), total)
    assert (steps[0], steps[-1]) == (1, total)
    assert (np.diff(steps) > 0).all()
    assert 20 < len(steps) <= 270


def test_a_long_run_ends_with_its_whole_last_episode():
    assert choose_steps(np.array([500] * 99 + [17]), 49_517)[-17:].tolist() == [
        *range(49_501, 49_518)
    ]


@pytest.mark.parametrize(
    ("env", "alpha", "cause"),
    [
        (td.envs.RandomWalk(), 0.5, "RandomWalk has no grid"),
        (ROOM, td.vary([0.1, 0.5]), "one setting"),
        (td.envs.GridWorld("S#G"), 0.5, "endless episode"),
    ],
)
def test_mistakes_are_named(env, alpha, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        td.plot.watch(env, td.QLearning(alpha=alpha), episodes=3)


def test_falls_from_a_slippery_cliff_do_not_turn_the_arrows():
    cliff = td.envs.from_gymnasium("CliffWalking-v1", is_slippery=True)
    assert td.plot.layout(cliff, (4, 12)).moves.tolist() == [[-1, 0], [0, 1], [1, 0], [0, -1]]


class KeyAndDoor(gymnasium.Env):
    """Three rows and columns. The key is at the top right, and the door at the bottom left."""

    action_space = gymnasium.spaces.Discrete(4)
    observation_space = gymnasium.spaces.Dict(
        has_key=gymnasium.spaces.Discrete(2), place=gymnasium.spaces.MultiDiscrete([3, 3])
    )

    def reset(self, seed=None, options=None):
        self.seen = {"has_key": 0, "place": np.zeros(2, int)}
        return self.seen, {}

    def step(self, action):
        place = np.clip(self.seen["place"] + [[-1, 0], [0, 1], [1, 0], [0, -1]][action], 0, 2)
        key = int(self.seen["has_key"] or place.tolist() == [0, 2])
        self.seen = {"has_key": key, "place": place}
        return self.seen, -1, key and place.tolist() == [2, 0], False, {}


def test_what_an_observation_holds_beside_its_cell_chooses_a_panel():
    env = td.envs.estimate(KeyAndDoor(), steps=3_000)
    plan, gap = td.plot.layout(env), np.nan
    expected = [[6, 5, gap, gap, 2, 3, 4], [7, 6, 5, gap, 1, 2, 3], [8, 7, 6, gap, gap, 1, 2]]
    np.testing.assert_array_equal(-plan.values(td.exact.solve(env).q), expected)
    assert plan.moves.tolist() == [[-1, 0], [0, 1], [1, 0], [0, -1]]
    labels = {
        x.get_position()[0]: x.get_text() for x in td.plot.grid(env).get_xticklabels(minor=True)
    }
    assert labels == {1: "has_key = 0", 5: "has_key = 1"}
    with pytest.raises(ValueError, match="leave out the shape"):
        td.plot.layout(env, (1, 17))


def test_a_users_own_walls_are_not_taken_for_a_maps():
    env = type("Maze", (td.envs.RandomWalk,), {"walls": ()})()
    assert "cell" not in td.replay(env, td.TD0(alpha=0.1), episodes=1)
    with pytest.raises(TypeError, match="Maze has no grid"):
        td.plot.layout(env)
