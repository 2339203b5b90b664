"""Gridworld maps: what they mean, how they may be typed, and their errors."""

import equinox as eqx
import numpy as np
import pytest

import jaxtd as td
from jaxtd.envs import GridWorld

UP, RIGHT, DOWN, LEFT = range(4)
MAP = "...G\n.#.H\nS...\nslip: 0.2\nstep_reward: -0.04\nreward G: 1\nreward H: -1\n"


def test_the_four_by_three_world_has_its_textbook_values():
    # Russell and Norvig's utilities, which charge for the first cell where ours pay for the last.
    values = td.exact.solve(GridWorld(MAP)).v.reshape(3, 4) - 0.04
    np.testing.assert_allclose(values[2], [0.705, 0.655, 0.611, 0.388], atol=1e-3)


def test_walls_stop_moves_and_wind():
    landing = GridWorld("..\n#.\n..\nS.", wind=[3, 2]).model().next_state[..., 0]
    assert landing[6].tolist() == [4, 1, 4, 4]
    assert landing[3, LEFT] == 1


def test_a_letter_can_pay_and_end_the_episode():
    model = GridWorld("aSb\nreward a: 2\nterminal: b", rewards={"b": 7}).model()
    assert model.reward[1, [LEFT, RIGHT, UP], 0].tolist() == [2, 7, -1]
    assert model.terminated[1, [LEFT, RIGHT, UP], 0].tolist() == [False, True, False]


def test_keywords_win_over_the_map():
    assert GridWorld(MAP, slip=0.5).slip == 0.5


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + MAP.replace("\n", "\r\n"),
        "\n" + MAP.replace("\n", " \t\n\n  "),
        MAP.lower(),
        MAP.upper().replace(":", " =").replace("_", " "),
        MAP.replace("...G\n.#.H\nS...", ". . . G\n. # . H\nS\t.\t.\t.").replace("-", "−"),
    ],
)
def test_files_as_people_save_them(text, tmp_path):
    (tmp_path / "map.txt").write_bytes(text.encode())
    assert eqx.tree_equal(GridWorld.from_file(tmp_path / "map.txt"), GridWorld(MAP))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n  S.\n  ?G", "line 3, column 3: unknown cell"),
        ("S..\n.G", "line 2, column 3: this row has 2 cells"),
        ("####\n#S G#", "line 2, column 3: put spaces"),
        ("..G", "line 1, column 1: the map has no start"),
        ("SCS", "line 1, column 3: a second S"),
        ("SG\nwind: 1", "line 2, column 7: wind needs 2"),
        ("SG\nwind: 0 x", "line 2, column 9: 'x' is not a number"),
        ("SG\nslip: 2", "line 2, column 7: slip must be between"),
        ("SG\nslip: 0,2", "line 2, column 7: '0,2' is not a number"),
        ("SG\nslip: 0\nslip: 1", "line 3, column 1: slip is set twice"),
        ("SG\nslop: 0", "line 2, column 1: unknown setting"),
        ("SG\nreward x: 1", "line 2, column 11: rewards: the map has no cell 'x'"),
        ("SG\nreward G: inf", "line 2, column 11: the reward of 'G' must be finite"),
        (" \n", "line 1, column 1: the map has no cells"),
    ],
)
def test_errors_give_file_line_and_column(text, message, tmp_path):
    (tmp_path / "map.txt").write_text(text)
    with pytest.raises(ValueError, match=f"map.txt: {message}"):
        GridWorld.from_file(tmp_path / "map.txt")


ROWS = ["SFFF", "FHFH", "FFFH", "HFFG"]


@pytest.mark.parametrize(
    "rows",
    [
        ROWS,
        np.array(ROWS),
        np.asarray(ROWS, dtype="c"),
        np.array(list(map(list, ROWS))),
        list(map(list, ROWS)),
        [row.encode() for row in ROWS],
        [row + "\r\n" for row in ROWS],
    ],
)
def test_a_map_may_be_a_list_of_rows(rows):
    assert eqx.tree_equal(GridWorld(rows), GridWorld("\n".join(ROWS)))


def test_frozen_lakes_own_map_gives_its_values():
    lake = pytest.importorskip("gymnasium").make("FrozenLake-v1", map_name="8x8")
    world = GridWorld(lake.unwrapped.desc, slip=2 / 3, step_reward=0, rewards={"G": 1})
    ours, theirs = (td.exact.solve(x, 0.99).v for x in (world, td.envs.from_gymnasium(lake)))
    np.testing.assert_allclose(ours, theirs, atol=1e-12)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (["S.\n", "..G\n"], "line 2, column 3: this row has 3 cells"),
        ([["S", " ", "G"]], "line 1, column 2: a cell must be one letter"),
        ([["S", "G"], [".", ".."]], "line 2, column 2: a cell must be one letter"),
        (np.zeros((2, 2), int), "one letter, .* not 0"),
        (["SG", 5], "line 2, column 1: a row must be"),
        ([], "no cells"),
        ({"SG", ".."}, "a string or a list of rows"),
    ],
)
def test_bad_rows_are_named(rows, message):
    with pytest.raises((TypeError, ValueError), match=message):
        GridWorld(rows)
