"""Figure 6.3: interim and asymptotic performance on the cliff, as a function of α."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

import jaxtd as td
from jaxtd.figures.page import BLUE, EXACT, GREEN, RED, Output, label, page, rows

EPSILON = 0.1
EPISODES = {"interim": 100, "asymptotic": 100_000}
RUNS = {"interim": 50_000, "asymptotic": 10}
QUICK_RUNS = {"interim": 1_000, "asymptotic": 3}
METHODS = {
    "sarsa": (td.Sarsa, "Sarsa", BLUE, "v"),
    "q_learning": (td.QLearning, "Q-learning", RED, "s"),
    "expected_sarsa": (td.ExpectedSarsa, "Expected Sarsa", GREEN, "X"),
}
COLUMNS = ["algorithm", "phase", "alpha", "mean", "low", "high", "runs"]


def measure(phase: str, runs: int) -> xr.Dataset:
    """Return the mean return per episode and its 95% interval, by algorithm and α."""
    alpha = td.vary(np.linspace(0.1, 1, 19))
    agents = {name: method(alpha=alpha, epsilon=EPSILON) for name, (method, *_) in METHODS.items()}
    env = td.envs.CliffWalking()
    ds = td.sweep(env, agents, episodes=EPISODES[phase], runs=runs, record=(), progress=True)
    return td.stats.mean_interval(ds.mean_return).rename(agent="algorithm")


def make(quick: bool) -> Output:
    runs = QUICK_RUNS if quick else RUNS
    results = {phase: measure(phase, runs[phase]) for phase in EPISODES}
    best = td.exact.solve(td.envs.CliffWalking(), epsilon=EPSILON).start_value

    note = f"ε = {EPSILON}. Bands are 95% intervals. Circles mark the best interim α."
    title = "Interim and asymptotic performance on the cliff"
    figure = page(title, note, quick=quick, height=6)
    ax = figure.subplots()
    for algorithm, (_, name, color, marker) in METHODS.items():
        interim, asymptotic = (results[phase].sel(algorithm=algorithm) for phase in EPISODES)
        style: dict[str, Any] = {"ax": ax, "color": color, "marker": marker}
        td.plot.bands(asymptotic, "alpha", label=name, **style)
        td.plot.bands(interim, "alpha", linestyle=":", markerfacecolor="white", **style)
        peak = interim["mean"].idxmax("alpha")
        ax.plot(peak, interim["mean"].max(), "o", color=color, markersize=11)
    for phase, dash in (("asymptotic", "-"), ("interim", ":")):
        name = f"{phase}: {runs[phase]:,} runs of {EPISODES[phase]:,} episodes"
        ax.plot([], color="0.3", linestyle=dash, label=name)
    ax.axhline(best, label=f"best ε-greedy policy, exactly {best:.1f}", zorder=1, **EXACT)
    ax.set(xlim=(0.08, 1.02), ylim=(-160, 0), xticks=np.linspace(0.1, 1, 10))
    label(ax, "step size α", "sum of rewards per episode", loc="lower center", ncols=2)

    tables = [rows(results[phase], phase=phase, runs=runs[phase]) for phase in EPISODES]
    table = pd.concat(tables).set_index("algorithm").loc[list(METHODS)].reset_index()
    return figure, table.assign(alpha=table.alpha.map("{:.2f}".format))[COLUMNS]
