"""Example 6.5 and exercises 6.9 and 6.10: Sarsa on the windy gridworld."""

import numpy as np
import pandas as pd

import jaxtd as td
from jaxtd.figures.page import BLUE, EXACT, GREEN, RED, Output, label, page, rows

STEPS = 8_000
WORLDS = {
    "four moves": (td.envs.WindyGridworld(), BLUE),
    "king's moves": (td.envs.WindyGridworld(king_moves=True), GREEN),
    "king's moves, gusts": (td.envs.WindyGridworld(king_moves=True, stochastic_wind=True), RED),
}


def make(quick: bool) -> Output:
    runs = 20 if quick else 200
    note = f"Sarsa, α = 0.5, ε = 0.1. Means of {runs} runs, with 95% intervals."
    note += " Paths are greedy on the mean Q."
    figure = page("Windy gridworld", note, quick=quick, height=5.6)
    axes = figure.subplot_mosaic("ab;ac", width_ratios=[3, 2])
    tables, q = [], {}
    for name, (env, color) in WORLDS.items():
        agent = td.Sarsa(alpha=0.5)
        ds = td.sweep(
            env, agent, steps=STEPS, every=STEPS // 200, runs=runs, record=("episodes_ended", "q")
        )
        summary = td.stats.curve(ds, "episodes")
        td.plot.bands(summary, "step", ax=axes["a"], label=name, color=color)

        fewest = -td.exact.solve(env).start_value
        exploring = -td.exact.solve(env, epsilon=0.1).start_value
        # The best ε-greedy policy's pace is the slope that learning can approach.
        tail = np.array([0, 500])
        pace = summary["mean"].values[-1] + tail / exploring
        axes["a"].plot(STEPS + tail, pace, **EXACT)
        exact = {"optimal_steps": fewest, "best_epsilon_greedy_steps": exploring}
        tables.append(rows(summary.expand_dims(world=[name]), runs=runs, **exact))
        q[name] = ds.q.mean("run")
    axes["a"].plot([], label="going on with the exact\nbest ε-greedy policy", **EXACT)
    axes["a"].set(xlim=(0, STEPS + 500), ylim=(0, None))
    label(axes["a"], "time steps", "episodes ended", loc="upper left")

    for ax, name in ((axes["b"], "four moves"), (axes["c"], "king's moves")):
        env, color = WORLDS[name]
        states = td.plot.greedy_path(env, q[name])
        td.plot.path(env, states, ax=ax, color=color)
        ax.set_title(f"{name}: {len(states) - 1} steps", size=11, color=color)
    return figure, pd.concat(tables)
