"""Plots show what was run, and where runs failed."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from sweep_problems import Corridor

import jaxtd as td
from jaxtd.plot.gaps import MISSING


@pytest.fixture
def ax():
    return Figure().subplots()


@pytest.fixture(scope="module")
def ds():
    agents = {
        "a": td.Sarsa(alpha=td.vary([0.1, 0.5])),
        "b": td.Sarsa(alpha=td.vary([0.3, 0.9])),
        "c": td.QLearning(alpha=0.7),
    }
    return td.sweep(Corridor(), agents, episodes=9, runs=5)


def test_a_line_has_only_its_own_values(ds, ax):
    a, b, c = td.plot.sensitivity(ds.mean_return, ax=ax).lines
    assert (list(a.get_xdata()), list(b.get_xdata())) == ([0.1, 0.5], [0.3, 0.9])
    assert (c.get_label(), c.get_marker()) == ("c, α not varied", "")


def test_copies_are_one_curve(ds, ax):
    labels = [line.get_label() for line in td.plot.learning_curves(ds, ax=ax).lines]
    assert labels == ["a, α = 0.1", "a, α = 0.5", "b, α = 0.3", "b, α = 0.9", "c"]


def test_copies_have_their_own_cell(ds, ax):
    cells = td.plot.heat_map(ds.mean_return, "alpha", "agent", ax=ax).images[0].get_array()
    assert [tick.get_text() for tick in ax.get_xticklabels()][-2:] == ["0.9", "not varied"]
    assert (~cells.mask).astype(int).tolist() == [[1, 0, 1, 0, 0], [0, 1, 0, 1, 0], [0, 0, 0, 0, 1]]
    assert not ax.collections


def test_configurations_are_points(ax):
    agent = td.Sarsa(**td.vary_together("config", alpha=[0.5, 0.1], epsilon=[0.1, 0.3]))
    (points,) = td.plot.sensitivity(
        td.sweep(Corridor(), agent, episodes=9, runs=5).mean_return, ax=ax
    ).lines
    assert list(points.get_xdata()) == [0.1, 0.5] and points.get_linestyle() == "None"


@pytest.mark.filterwarnings("ignore:.*No run is left out")
def test_failures_are_marked(ds):
    scores = ds.mean_return.copy()
    scores.loc["b", 0.9, 2] = np.nan
    line, cells = Figure().subplots(2)
    td.plot.sensitivity(scores, ax=line)
    td.plot.heat_map(scores, "alpha", "agent", ax=cells)
    marks = [
        [x.get_offsets() for x in ax.collections if x.get_gid() == MISSING] for ax in (line, cells)
    ]
    assert marks[0][0][:, 0].tolist() == [0.9] and marks[1][0].tolist() == [[3, 1]]
    assert MISSING in [text.get_text() for text in line.get_legend().texts]


def test_the_best_setting_is_one_table_though_another_agent_has_more_axes(ax):
    env = td.envs.GridWorld("S..G", step_reward=-1000)
    agents = {"a": td.Sarsa(alpha=td.vary([0, 0.5])), "b": td.Sarsa(alpha=0, gamma=td.vary([0, 1]))}
    ds = td.sweep(env, agents, episodes=30, runs=4)
    found = td.stats.best(ds.mean_return)
    assert found.select(ds).q.dims == ("run", "state", "action")
    np.testing.assert_array_equal(found.select(ds.q), ds.q.sel(agent="a", alpha=0.5, gamma=1))
    td.plot.values(env, ds.q.sel(**found.setting, run=0), ax=ax)
    assert "-1000" in [text.get_text() for text in ax.texts]
    with pytest.raises(ValueError, match="Choose one alpha with"):
        td.plot.values(env, ds.q.sel(agent="a", run=0))
