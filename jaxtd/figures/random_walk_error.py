"""Example 6.2, right: how fast TD(0) and constant-α Monte Carlo learn the random walk."""

import pandas as pd

import jaxtd as td
from jaxtd.figures.page import BLUE, RED, Output, label, page, rows

METHODS = {
    "MC": (td.MonteCarlo, [0.01, 0.02, 0.03, 0.04], RED),
    "TD": (td.TD0, [0.05, 0.1, 0.15], BLUE),
}


def make(quick: bool) -> Output:
    runs = 100 if quick else 2_000
    note = f"Means of {runs:,} runs, with 95% intervals."
    figure = page("Random walk: TD(0) and Monte Carlo", note, quick=quick)
    ax = figure.subplots()
    tables = []
    for name, (method, alphas, color) in METHODS.items():
        agent = method(alpha=td.vary(alphas), initial_value=0.5)
        ds = td.sweep(td.envs.RandomWalk(), agent, episodes=100, runs=runs, record="rms_error")
        error = td.stats.curve(ds, "rms_error")
        for alpha, dash in zip(alphas, ("-", "--", "-.", ":"), strict=False):
            one = error.sel(alpha=[alpha])
            td.plot.bands(one, "episode", ax=ax, label=name, color=color, linestyle=dash)
        tables.append(rows(error.expand_dims(agent=[name]), runs=runs))
    ax.set(xlim=(0, 100), ylim=(0, 0.25))
    label(ax, "episodes", "RMS error, averaged over states", ncols=2, handlelength=2.5)
    return figure, pd.concat(tables)
