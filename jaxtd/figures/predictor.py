"""Example 6.4: eight episodes, and two answers for the value of A."""

import numpy as np
import pandas as pd

import jaxtd as td
from jaxtd.figures.page import BLUE, EXACT, RED, Output, label, page

EPISODES = [["A", 0, "B", 0], *[["B", 1]] * 6, ["B", 0]]


def make(quick: bool) -> Output:
    estimates = {
        "monte_carlo": td.batch.monte_carlo(EPISODES),
        "td": td.batch.td0(EPISODES),
        "certainty_equivalence": td.batch.certainty_equivalence(EPISODES),
    }
    table = pd.DataFrame({name: v.to_series() for name, v in estimates.items()})

    note = "Eight episodes: (A, 0, B, 0) once, (B, 1) six times and (B, 0) once."
    figure = page("You are the predictor", note)
    ax = figure.subplots()
    x = np.arange(len(table))
    for column, name, color, shift in (
        ("monte_carlo", "batch Monte Carlo", RED, -0.17),
        ("td", "batch TD", BLUE, 0.17),
    ):
        bars = ax.bar(x + shift, table[column], width=0.32, color=color, label=name)
        ax.bar_label(bars, fmt="%.2f", padding=4, size=13, color=color)
    ax.hlines(
        table.certainty_equivalence, x - 0.42, x + 0.42, label="certainty equivalence", **EXACT
    )
    ax.set(xticks=x, xticklabels=table.index, ylim=(0, 1))
    label(ax, "state", "estimated value", loc="upper center", ncols=3)
    return figure, table.reset_index()
