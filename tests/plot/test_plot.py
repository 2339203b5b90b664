import io

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pytest
import scipy.stats
import xarray as xr
from legend_check import covered
from matplotlib.figure import Figure

import jaxtd as td

UP, RIGHT, DOWN, LEFT = range(4)


@pytest.fixture
def ax():
    return Figure().subplots()


def scores(**coords):
    coords["run"] = range(6)
    shape = [len(values) for values in coords.values()]
    return xr.DataArray(np.random.default_rng(0).normal(size=shape), coords, name="mean_return")


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_sensitivity_draws_sorted_means_and_t_intervals(ax):
    score = scores(agent=["a", "b"], alpha=[0.5, 0.1, 0.3])
    # Samples without skew get Student's plain interval.
    score = (score - score.values[..., ::-1]) + score.mean("run")
    assert td.plot.sensitivity(score, confidence=0.9, ax=ax) is ax
    assert legend(ax) == ["a", "b"]
    for line, band, runs in zip(ax.lines, ax.collections, score.values[:, [1, 2, 0]], strict=True):
        np.testing.assert_allclose(line.get_xydata().T, [[0.1, 0.3, 0.5], runs.mean(1)])
        interval = scipy.stats.t.interval(0.9, 5, runs.mean(1), scipy.stats.sem(runs, axis=1))
        outline = np.unique(band.get_paths()[0].vertices[:, 1])
        np.testing.assert_allclose(outline, np.sort(np.ravel(interval)))


def test_learning_curves_follow_the_budget():
    env, agent = td.envs.CliffWalking(), td.Sarsa(alpha=td.vary([0.1, 0.5]))
    by_episode, by_step = Figure().subplots(2)
    ds = td.sweep(env, agent, episodes=20, runs=5, max_episode_steps=50)
    td.plot.learning_curves(ds, ax=by_episode)
    assert legend(by_episode) == ["α = 0.1", "α = 0.5"]
    expected = [np.arange(1, 21), ds.episode_return.sel(alpha=0.5).mean("run")]
    np.testing.assert_allclose(by_episode.lines[1].get_xydata().T, expected, rtol=1e-6)

    ds = td.sweep(env, agent, steps=1_000, runs=5, max_episode_steps=50)
    td.plot.learning_curves(ds, ax=by_step)
    assert (by_step.get_xlabel(), by_step.lines[0].get_xdata()[-1]) == ("step", 1_000)


@pytest.mark.parametrize("layout", [None, "constrained"])
@pytest.mark.parametrize(("panels", "agents"), [(1, 1), (1, 9), (3, 2)])
def test_legends_are_whole_and_cover_nothing(layout, panels, agents):
    figure = Figure(layout=layout)
    score = scores(agent=[f"Expected Sarsa {k}" for k in range(agents)], alpha=range(30))
    for ax in figure.subplots(1, panels, squeeze=False).flat:
        td.plot.sensitivity(score, ax=ax)
        width = ax.bbox.width
        td.plot.sensitivity(-score, ax=ax).set_ylim(-0.3, 0.3)
        assert ax.bbox.width > width - 1  # The room that the first legend took is used again.
    assert not covered(figure)
    assert ax.get_legend().get_window_extent().x1 <= figure.bbox.x1
    ax.legend(loc="center")
    assert covered(figure)


def test_names_stay_text(ax):
    td.plot.sensitivity(scores(agent=[r"$\nonsense{$", "_hidden"], alpha=[0.1, 0.2]), ax=ax)
    ax.figure.savefig(io.BytesIO())
    assert [name.strip() for name in legend(ax)] == [r"\$\nonsense{\$", "_hidden"]


def test_heat_map_puts_each_mean_in_its_cell(ax):
    score = scores(alpha=[0.3, 0.1, 0.2], epsilon=[0.0, 0.5])
    score[0, 0, 0] = np.nan
    assert td.plot.heat_map(score, "alpha", "epsilon", ax=ax) is ax
    drawn = ax.images[0].get_array().filled(np.nan)
    np.testing.assert_allclose(drawn, score.values.mean(-1)[[1, 2, 0]].T)
    assert [tick.get_text() for tick in ax.get_xticklabels()] == ["0.1", "0.2", "0.3"]
    assert len(ax.texts) == 5


def test_values_show_the_best_action_of_cells_that_can_be_occupied(ax):
    env = td.envs.CliffWalking()
    td.plot.values(env, td.exact.solve(env).q, ax=ax)
    cells = ax.images[-1].get_array()
    np.testing.assert_allclose([cells[3, 0], cells[2, 11], cells[0, 0]], [-13, -1, -14])
    assert cells.mask[3, 1:].all()
    assert not cells.mask[:3].any()


def test_arrows_point_along_every_best_action(ax):
    q = np.zeros((4, 4))
    q[0, [RIGHT, DOWN]] = q[1, LEFT] = q[2, UP] = 1
    td.plot.arrows(td.envs.GridWorld("S.\n.G"), q, ax=ax)
    drawn = ax.collections[-1]
    arrows = np.column_stack([drawn.X, drawn.Y, np.sign(drawn.U), np.sign(drawn.V)])
    assert arrows.tolist() == [[0, 0, 1, 0], [0, 0, 0, 1], [1, 0, -1, 0], [0, 1, 0, -1]]
    assert ax.yaxis_inverted()


def test_paths_share_one_map(ax):
    env = td.envs.CliffWalking()
    states = td.plot.greedy_path(env, td.exact.solve(env).q)
    assert states == [36, *range(24, 36), 47]
    td.plot.path(env, states, ax=td.plot.path(env, [36, 24, 25], ax=ax))
    assert ax.lines[0].get_xydata().tolist() == [[0, 3], [0, 2], [1, 2]]
    assert [text.get_text() for text in ax.texts] == ["S", "G"]


def test_a_greedy_path_that_loops_ends():
    assert td.plot.greedy_path(td.envs.CliffWalking(), np.zeros((48, 4))) == [36, 24, 12, 0, 0]


def test_new_axes_and_no_global_settings():
    before = dict(mpl.rcParams)
    first, second = (td.plot.grid(td.envs.WindyGridworld()) for _ in range(2))
    assert first is not second
    assert "".join(tick.get_text() for tick in first.get_xticklabels()) == "0001112210"
    assert [key for key in before if key != "backend" and mpl.rcParams[key] != before[key]] == []
    plt.close("all")


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: td.plot.sensitivity(scores(gamma=[0, 1])), "no dimension 'alpha'"),
        (lambda: td.plot.sensitivity(scores(alpha=[0, 1], gamma=range(61))), "too many"),
        (lambda: td.plot.heat_map(scores(a=[0, 1], b=[0, 1], c=[0, 1]), "a", "b"), "'c'"),
        (lambda: td.plot.values(td.envs.CliffWalking(), np.zeros((2, 48, 4))), "one run"),
        (lambda: td.plot.path(td.envs.CliffWalking(), [0, 48]), "0 to 47"),
        (lambda: td.plot.grid(td.envs.RandomWalk()), "must be a gridworld"),
    ],
)
def test_mistakes_are_named(call, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        call()


def test_a_card_game_is_drawn_with_its_numbers_and_its_actions_by_number(ax):
    game = td.envs.estimate("Blackjack-v1", steps=20_000)
    plan, sums = td.plot.layout(game), np.array([seen[0] for seen in game.observations])
    td.plot.arrows(game, np.eye(2)[1 * (sums < 17)], ax=ax)
    hands = {tick.get_position()[1]: int(tick.get_text()) for tick in ax.get_yticklabels()}
    written = {(hands[x.get_position()[1]], x.get_text()) for x in ax.texts if x.get_text() != "T"}
    assert written == {(hand, str(int(hand < 17))) for hand in range(4, 22)}
    assert [x.get_text() for x in ax.get_xticklabels()] == [str(k) for k in range(1, 11)] * 2
    assert "S" not in plan.letters


def test_a_path_takes_a_layout_and_reads_a_table_by_its_labels():
    lake = td.envs.from_gymnasium("FrozenLake-v1", desc=["SF", "HG"], is_slippery=False)
    right_then_down = np.eye(4)[[2, 1, 0, 0]]
    q = xr.DataArray(right_then_down, {"state": range(4), "action": range(4)})
    assert td.plot.greedy_path(td.plot.layout(lake, (2, 2)), q[::-1].T) == [0, 1, 3]


@pytest.mark.filterwarnings("error")
def test_long_and_crowded_labels_stay_inside_the_figure_and_apart():
    names = [f"{k} with optimistic initial values and decaying exploration" for k in "ABCD"]
    score = scores(agent=names, alpha=np.linspace(0.1, 1, 12), epsilon=[0.1, 0.2, 0.3])
    lines, cells = (Figure(layout="constrained").subplots() for _ in range(2))
    td.plot.sensitivity(score, ax=lines)
    td.plot.heat_map(score.isel(epsilon=0), "alpha", "agent", ax=cells)
    for ax in lines, cells:
        ax.figure.draw_without_rendering()
        assert all(ax.figure.bbox.contains(*corner) for corner in ax.get_tightbbox().corners())
    second = cells.get_xticklabels()[1]
    assert (second.get_text(), second.get_rotation()) == ("0.182", 45)


def test_along_agents_one_that_lacks_an_axis_is_drawn_once(ax):
    score = scores(agent=["a", "b"], alpha=[0.1, 0.5])
    td.plot.sensitivity(score.assign_coords(unused_axes=("agent", ["alpha", ""])), "agent", ax=ax)
    assert legend(ax) == ["α = 0.1", "α = 0.5", "α not varied"]
    assert [np.isfinite(x.get_ydata()).tolist() for x in ax.lines] == [[0, 1], [0, 1], [1, 0]]
