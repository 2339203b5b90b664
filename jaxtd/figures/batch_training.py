"""Figure 6.2: TD(0) and Monte Carlo when all episodes so far are replayed to convergence."""

import numpy as np
import pandas as pd

import jaxtd as td
from jaxtd.figures.page import BLUE, RED, Output, label, page, rows

METHODS = {"batch TD": (td.batch.td0, BLUE), "batch Monte Carlo": (td.batch.monte_carlo, RED)}


def make(quick: bool) -> Output:
    runs = 50 if quick else 200
    env = td.envs.RandomWalk()
    episodes = td.batch.simulate(env, episodes=100, runs=runs)
    exact = td.exact.evaluate(env).v

    note = f"Means of {runs} runs, with 95% intervals. States not yet visited are left out."
    figure = page("Batch training on the random walk", note, quick=quick)
    ax = figure.subplots()
    tables = []
    for name, (method, color) in METHODS.items():
        v = method(episodes, initial_value=0.5, prefixes=True)
        error = td.stats.mean_interval(np.sqrt(((v - exact[v.state]) ** 2).mean("state")))
        td.plot.bands(error, "episode", ax=ax, label=name, color=color)
        tables.append(rows(error.expand_dims(agent=[name]), runs=runs))
    ax.set(xlim=(0, 100), ylim=(0, 0.25))
    label(ax, "episodes", "RMS error, averaged over states")
    return figure, pd.concat(tables)
