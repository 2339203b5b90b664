"""The book's figures. Each module's `make(quick)` returns a plot and its numbers."""

import importlib
from pathlib import Path
from typing import NamedTuple


class Entry(NamedTuple):
    """A figure's module, which also names its files, and what it shows."""

    module: str
    summary: str


FIGURES = {
    "driving-home": Entry("driving_home", "Example 6.1: what Monte Carlo and TD would change"),
    "random-walk-values": Entry("random_walk_values", "Example 6.2: the values that TD(0) learns"),
    "random-walk-error": Entry("random_walk_error", "Example 6.2: RMS error of TD and Monte Carlo"),
    "batch-training": Entry("batch_training", "Figure 6.2: batch TD and batch Monte Carlo"),
    "predictor": Entry("predictor", "Example 6.4: you are the predictor"),
    "windy-gridworld": Entry("windy_gridworld", "Example 6.5: Sarsa in the wind, and its variants"),
    "cliff-walking": Entry("cliff_walking", "Example 6.6: Sarsa and Q-learning, with their paths"),
    "6.3": Entry("figure_6_3", "Figure 6.3: interim and asymptotic performance on the cliff"),
    "maximization-bias": Entry("maximization_bias", "Figure 6.5: Q-learning and Double Q-learning"),
    "7.2": Entry("figure_7_2", "Figure 7.2: n-step TD on the 19-state walk"),
    "8.2": Entry("figure_8_2", "Figure 8.2: Dyna-Q in a maze"),
    "8.4": Entry("figure_8_4", "Figure 8.4: Dyna-Q and Dyna-Q+ in the blocking maze"),
    "9.2": Entry("figure_9_2", "Figure 9.2: state aggregation on the 1,000-state walk"),
    "10.1": Entry("figure_10_1", "Figure 10.1: the cost to go on the mountain car"),
    "10.2": Entry("figure_10_2", "Figure 10.2: Sarsa with tiles on the mountain car"),
    "10.4": Entry("figure_10_4", "Figure 10.4: n-step Sarsa on the mountain car"),
    "12.6": Entry("figure_12_6", "Figure 12.6: TD(λ), and where it diverges"),
    "12.8": Entry("figure_12_8", "Figure 12.8: true online TD(λ)"),
    "12.10": Entry("figure_12_10", "Figure 12.10: Sarsa(λ) on the mountain car"),
}


def files(name: str, out: Path) -> tuple[Path, Path]:
    """Return where a figure's plot and numbers go."""
    if name not in FIGURES:
        raise ValueError(f"there is no figure {name!r}; choose from {', '.join(FIGURES)}")
    return out / f"{FIGURES[name].module}.png", out / f"{FIGURES[name].module}.csv"


def write(name: str, out: Path, *, quick: bool = False) -> tuple[Path, Path]:
    """Compute a figure, write it in the folder `out`, and return its two files."""
    png, csv = files(name, out)
    figure, table = importlib.import_module(f"{__name__}.{FIGURES[name].module}").make(quick)
    table.to_csv(csv, index=False, float_format="%.7g")
    figure.savefig(png, dpi=160)
    return png, csv
