"""Example 6.2, left: the values that one run of TD(0) learns on the random walk."""

import numpy as np
import pandas as pd

import jaxtd as td
from jaxtd.figures.page import BLUE, EXACT, GREEN, ORANGE, Output, label, page

STATES = list("ABCDE")
INITIAL_VALUE = 0.5


def make(quick: bool) -> Output:
    runs = 100 if quick else 1_000
    env, agent = td.envs.RandomWalk(), td.TD0(alpha=0.1, initial_value=INITIAL_VALUE)
    exact = td.exact.evaluate(env).v
    # A run is the same whatever its budget, so these are three moments of the same runs.
    learned = {0: np.full((runs, len(STATES)), INITIAL_VALUE)} | {
        episodes: td.sweep(env, agent, episodes=episodes, runs=runs, record="v").v.values
        for episodes in (1, 10, 100)
    }

    note = f"One run of TD(0) with α = 0.1. The band holds 95% of {runs:,} runs at 100 episodes."
    figure = page("Random walk: estimated values", note, quick=quick)
    ax = figure.subplots()
    tables = []
    for (episodes, v), color in zip(learned.items(), ("0.6", ORANGE, GREEN, BLUE), strict=True):
        name = f"after {episodes} episode{'s' * (episodes != 1)}"
        ax.plot(STATES, v[0], "o-", color=color, label=name)
        low, high = np.quantile(v, [0.025, 0.975], axis=0)
        table = {"episodes": episodes, "state": STATES, "value": v[0], "low": low, "high": high}
        tables.append(pd.DataFrame(table | {"runs": runs, "exact": exact}))
    ax.fill_between(STATES, low, high, color=BLUE, alpha=0.12, linewidth=0)
    ax.plot(STATES, exact, label="true values", **EXACT)
    ax.set_ylim(0, 1)
    label(ax, "state", "estimated value")
    return figure, pd.concat(tables)
