"""Figure 9.2: state aggregation on the 1,000-state walk."""

import numpy as np
import pandas as pd

import jaxtd as td
from jaxtd.figures import long_walk
from jaxtd.figures.page import BLUE, EXACT, Output, label, page, rows

STATES, ALPHA = 1_000, 2e-4


def make(quick: bool) -> Output:
    env, runs = td.envs.RandomWalk(STATES, left_reward=-1, jump=100), 10 if quick else 100
    note = f"Left, 10 groups after 100,000 episodes at α = {ALPHA}. Right, 20 groups. "
    note += f"Means of {runs:,} runs, with 95% intervals."
    figure = page("State aggregation on the 1,000-state walk", note, quick=quick, height=4.6)
    left, right = figure.subplots(1, 2)

    features, states = td.features.Aggregation(10), np.arange(STATES)
    agent = td.TD0(alpha=ALPHA, features=features)
    weights = td.sweep(env, agent, episodes=100_000, runs=runs, record="weights").weights
    learned = td.features.values(env, features, weights, states).rename(observation="state")
    summary, exact = (
        td.stats.mean_interval(learned.assign_coords(state=states)),
        td.exact.evaluate(env).v,
    )
    td.plot.bands(summary, "state", ax=left, label="TD(0)", color=BLUE)
    left.plot(exact, label="true value", **EXACT)
    left.set(xlim=(0, STATES), ylim=(-1, 1))
    label(left, "state", "value")

    fields = {"alpha": td.vary(long_walk.ALPHAS), "n": td.vary([2**k for k in range(10)])}
    error = long_walk.errors(td.NStepTD(**fields, features=td.features.Aggregation(20)), runs, env)
    panels = {
        "left": rows(summary, runs=runs, exact=exact),
        "right": long_walk.draw(right, error, "n", "n"),
    }
    return figure, pd.concat(panels, names=["panel"]).reset_index("panel")
