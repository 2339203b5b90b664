"""The figures against Sutton and Barto, Reinforcement Learning: An Introduction, 2nd edition.

"Book" values were read off its figures. "Simulated" ones are means of `their_runs` runs of a
separate implementation. A sampled value may be off by Z standard errors of the difference, plus
the error of reading or rounding.
"""

import functools
import importlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.stats
from legend_check import covered

from jaxtd import figures
from jaxtd.figures import figure_6_3

Z = 4
MADE_QUICKLY = "7.2", "9.2", "12.6", "12.8", "12.10"
"""Their quick forms have a tenth of the runs."""
FIGURE_6_3 = pd.read_csv(Path(__file__).parents[1] / "data/figure_6_3.csv", comment="#")


@functools.cache
def made(name):
    module = importlib.import_module(f"jaxtd.figures.{figures.FIGURES[name].module}")
    return module.make(name in MADE_QUICKLY)


def numbers(name, *index):
    table = made(name)[1]
    return table.set_index(list(index)).sort_index() if index else table


def assert_agrees(rows, expected, *, their_runs, reading=0.0):
    error = (rows.high - rows.low) / (2 * scipy.stats.t.ppf(0.975, rows.runs - 1))
    allowed = Z * error * np.sqrt(1 + rows.runs / their_runs) + reading
    np.testing.assert_array_less(np.abs(rows["mean"] - np.asarray(expected)), allowed)


@pytest.mark.routine("^(cliff|driving|predictor|random)|7.2|12.6")
@pytest.mark.parametrize("name", [name for name in figures.FIGURES if name != "6.3"])
def test_every_figure_draws_and_has_complete_numbers(name):
    figure, table = made(name)
    assert not covered(figure)
    assert all(ax.has_data() for ax in figure.axes)
    assert ("QUICK" in figure.get_supxlabel()) == (name in MADE_QUICKLY)
    # Runs that overflow leave no mean.
    table = table[table.diverged == 0] if "diverged" in table else table
    panels = [x for _, x in table.groupby("panel")] if "panel" in table else []
    for part in [x.dropna(axis=1, how="all") for x in panels] or [table]:
        assert len(part) and part.notna().all(axis=None)


def test_the_gallery_shows_every_figure():
    gallery = (Path(__file__).parents[2] / "docs/gallery.md").read_text(encoding="utf-8")
    for name, entry in figures.FIGURES.items():
        assert f"jaxtd figure {name} " in gallery
        assert f"images/{entry.module}.png" in gallery


def test_driving_home():
    table = numbers("driving-home")
    assert table.predicted_total.tolist() == [30, 40, 35, 40, 43, 43]
    assert table.monte_carlo.tolist() == [43] * 6
    assert table.td.tolist() == [40, 35, 40, 43, 43, 43]


def test_random_walk_values():
    table = numbers("random-walk-values", "episodes")
    true = np.arange(1, 6) / 6
    np.testing.assert_allclose(table.loc[100].exact, true)
    assert np.sqrt(np.mean((table.loc[0].value - true) ** 2)) == pytest.approx(0.236, abs=5e-4)
    # One episode changes only the state that it left the walk from.
    first = table.loc[1].value.astype(float).round(6).tolist()
    assert first in ([0.45, 0.5, 0.5, 0.5, 0.5], [0.5, 0.5, 0.5, 0.5, 0.55])
    assert ((table.loc[100].low < true) & (true < table.loc[100].high)).all()


@pytest.mark.parametrize(
    ("agent", "alpha", "book", "simulated"),
    [
        ("TD", 0.05, [0.114, 0.052, 0.034], 0.0353),
        ("TD", 0.10, [0.058, 0.045, 0.055], 0.0553),
        ("TD", 0.15, [0.058, 0.065, 0.069], 0.0701),
        ("MC", 0.01, [0.184, 0.144, 0.096], 0.0972),
        ("MC", 0.02, [0.153, 0.106, 0.076], 0.0822),
        ("MC", 0.03, [0.138, 0.100, 0.084], 0.0935),
        ("MC", 0.04, [0.132, 0.106, 0.094], 0.1071),
    ],
)
def test_random_walk_error(agent, alpha, book, simulated):
    curve = numbers("random-walk-error", "agent", "alpha", "episode").loc[agent, alpha]
    # The book draws the initial error at 1, so its episode n follows n - 1 episodes.
    assert_agrees(curve.loc[[24, 49, 99]], book, their_runs=100, reading=0.003)
    assert_agrees(curve.loc[[100]], simulated, their_runs=40_000, reading=5e-5)


@pytest.mark.parametrize(
    ("agent", "book"),
    [("batch TD", [0.076, 0.048, 0.035]), ("batch Monte Carlo", [0.112, 0.079, 0.053])],
)
def test_batch_training(agent, book):
    curve = numbers("batch-training", "agent", "episode").loc[agent]
    assert_agrees(curve.loc[[25, 50, 100]], book, their_runs=100, reading=0.003)


def test_predictor():
    table = numbers("predictor", "state").loc[["A", "B"]]
    np.testing.assert_allclose(table.monte_carlo, [0, 0.75], atol=1e-6)
    np.testing.assert_allclose(table[["td", "certainty_equivalence"]], 0.75, atol=1e-6)


@pytest.mark.parametrize(
    ("world", "exact"),
    [
        ("four moves", [15, 17.048]),
        ("king's moves", [7, 8.187]),
        ("king's moves, gusts", [10.965, 13.442]),
    ],
)
def test_windy_gridworld_exact_steps(world, exact):
    row = numbers("windy-gridworld", "world", "step").loc[world, 8_000]
    assert [row.optimal_steps, row.best_epsilon_greedy_steps] == pytest.approx(exact, abs=5e-4)


def test_windy_gridworld_episodes():
    end = numbers("windy-gridworld", "world", "step").loc["four moves"].loc[[8_000]]
    assert_agrees(end, 170, their_runs=1)


def test_cliff_walking():
    table = numbers("cliff-walking", "agent", "episode")
    assert table.best_epsilon_greedy.iloc[0] == pytest.approx(-20.708, abs=5e-4)
    assert table.epsilon_greedy_on_optimal.iloc[0] == pytest.approx(-50.800, abs=5e-4)
    assert_agrees(table.loc["Q-learning"].loc[[300, 400, 500]], -50.8, their_runs=np.inf)
    assert table.loc["Q-learning"].high.loc[400:].max() < table.loc["Sarsa"].low.loc[400:].min()

    sarsa, q_learning = (line.get_xydata() for line in made("cliff-walking")[0].axes[0].lines)
    assert q_learning.tolist() == [[0, 3], *([column, 2] for column in range(12)), [11, 3]]
    assert sarsa[-1].tolist() == [11, 3]
    assert sarsa[:, 1].min() < 2


@pytest.mark.parametrize(
    ("agent", "simulated"),
    [
        ("Q-learning", [50, 86.9, 94.0, 82.6, 46.2, 23.8, 15.5, 12.1]),
        ("Double Q-learning", [50, 45.0, 28.2, 13.8, 9.3, 8.3, 7.4, 6.8]),
    ],
)
def test_maximization_bias(agent, simulated):
    # The book's own Double Q-learning curve differs early on: it breaks ties by position.
    curve = numbers("maximization-bias", "agent", "episode").loc[agent]
    rows = curve.loc[[1, 10, 20, 50, 100, 150, 200, 300]]
    assert_agrees(rows, simulated, their_runs=40_000, reading=0.05)
    np.testing.assert_allclose(curve.exact, 5)


def test_figure_7_2():
    table = numbers("7.2").round({"alpha": 6}).set_index(["alpha", "n"])
    simulated = {
        0.1: [0.506, 0.470, 0.413, 0.347, 0.322, 0.447, 0.565],
        0.4: [0.412, 0.310, 0.262, 0.315, 0.416, 0.640, 0.720],
        0.8: [0.345, 0.316, 0.387, 0.477, 0.571, 0.734, 0.789],
    }
    for alpha, errors in simulated.items():
        rows = table.loc[alpha].loc[[1, 2, 4, 8, 16, 64, 512]]
        assert_agrees(rows, errors, their_runs=5_000, reading=5e-4)


@pytest.mark.routine("12.6")
@pytest.mark.parametrize(
    ("name", "alpha", "simulated"),
    [
        ("12.6", 0.1, [0.481, 0.396, 0.343]),
        ("12.6", 0.4, [0.333, 0.272, 0.397]),
        ("12.8", 0.1, [0.482, 0.402, 0.352, 0.565]),
        ("12.8", 0.4, [0.338, 0.253, 0.290, 0.720]),
    ],
)
def test_figures_12_6_and_12_8(name, alpha, simulated):
    table = numbers(name).round({"alpha": 6}).set_index(["alpha", "lam"]).loc[alpha]
    rows = table.loc[[0.4, 0.8, 0.9, 1][: len(simulated)]]
    assert_agrees(rows, simulated, their_runs=5_000, reading=5e-4)


def test_td_lambda_diverges_only_when_both_are_large():
    table = numbers("12.6")
    assert (table.query("lam <= 0.4 or alpha <= 0.02").diverged == 0).all()
    assert (table.query("lam >= 0.95 and alpha >= 0.5").diverged > 0).all()


@pytest.mark.parametrize(
    ("planning_steps", "simulated"),
    [
        (0, [868.7, 686, 508, 268, 131, 17.8]),
        (5, [868.7, 149, 62.2, 23.3, 17.1, 16.8]),
        (50, [868.7, 39.4, 17.6, 17.1, 17.0, 16.7]),
    ],
)
def test_figure_8_2(planning_steps, simulated):
    curve = numbers("8.2", "planning_steps", "episode").loc[planning_steps]
    assert_agrees(curve.loc[[1, 2, 3, 5, 10, 50]], simulated, their_runs=40_000, reading=0.05)


@pytest.mark.exhaustive
def test_dyna_q_plus_is_ahead_after_the_block():
    later = numbers("8.4", "step", "agent").loc[3_000]
    assert later.low["Dyna-Q+"] > later.high["Dyna-Q"]


@pytest.mark.exhaustive
def test_figure_9_2_follows_the_expected_update():
    near = sum(np.eye(1000, k=k) for k in range(1, 101)) / 200
    moves, x = near + near.T, np.eye(10).repeat(100, 0)
    pay = (0.5 - near.sum(1)) - (0.5 - near.sum(0))
    visits = np.linalg.solve((np.eye(1000) - moves).T, np.arange(1000) == 500)
    a, b = x.T * visits @ (x - moves @ x), x.T * visits @ pay
    fixed_point = np.linalg.solve(a, b)
    weights = fixed_point - np.linalg.matrix_power(np.eye(10) - 2e-4 * a, 100_000) @ fixed_point
    rows = numbers("9.2").query("panel == 'left'")[::100]
    assert_agrees(rows, weights, their_runs=np.inf)


@pytest.mark.exhaustive
def test_figure_10_1():
    cost = numbers("10.1", "after").cost_to_go
    assert (cost.loc[428] == 0).mean() > 0.5
    assert cost.loc[9_000].max() == pytest.approx(120, rel=0.1)  # The book's peak.


@pytest.mark.exhaustive
def test_figure_10_2():
    """Simulated with 400 runs."""
    curves = numbers("10.2").pivot(index="episode", columns="alpha", values="mean")
    np.testing.assert_allclose(curves.loc[:50].mean(), [568, 407, 284], rtol=0.01)
    np.testing.assert_allclose(curves.loc[401:].mean(), [137, 128, 118], rtol=0.02)


@pytest.mark.exhaustive
def test_the_car_is_best_with_some_bootstrapping():
    assert numbers("10.4").groupby("n")["mean"].min().idxmin() == 4
    assert 0.9 < numbers("12.10").groupby("lam")["mean"].min().idxmin() < 0.99


def test_figure_6_3(tmp_path, monkeypatch):
    monkeypatch.setattr(figure_6_3, "QUICK_RUNS", {"interim": 1_000, "asymptotic": 2})
    figure, table = figure_6_3.make(quick=True)
    assert not covered(figure)
    monkeypatch.setattr(figure_6_3, "make", lambda quick: (figure, table))
    png, csv = figures.write("6.3", tmp_path, quick=True)
    assert (png.name, csv.name) == ("figure_6_3.png", "figure_6_3.csv")
    assert "QUICK" in figure.get_supxlabel()
    assert figure.axes[0].get_ylim() == (-160, 0)
    assert csv.read_text().startswith("algorithm,phase,alpha,mean,low,high,runs\n")

    both = pd.read_csv(csv).merge(FIGURE_6_3, on=["algorithm", "phase", "alpha"], validate="1:1")
    assert len(both) == 114
    error = both.baseline_sd * np.sqrt(1 / both.runs + 1 / both.baseline_runs)
    # The baseline's deviation is itself estimated, from only 10 runs in the asymptotic half.
    # Student's t allows for that, at a 1% chance that any of the 114 points fails by luck.
    allowed = error * scipy.stats.t.isf(0.01 / 114 / 2, both.baseline_runs - 1)
    assert both[abs(both["mean"] - both.baseline_mean) > allowed].empty
    assert both[abs(both["mean"] - both.book) > allowed + 0.3].empty

    interim = both[both.phase == "interim"]
    expected_width = 2 * 1.96 * interim.baseline_sd / np.sqrt(interim.runs)
    assert ((interim.high - interim.low) / expected_width).median() == pytest.approx(1, abs=0.1)
