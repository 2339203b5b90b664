"""Figure 10.2: learning curves of semi-gradient Sarsa on the mountain car."""

import jaxtd as td
from jaxtd.figures import car
from jaxtd.figures.page import BLUE, GREEN, RED, Output, label, page, rows

RATES = {0.1: BLUE, 0.2: GREEN, 0.5: RED}


def make(quick: bool) -> Output:
    runs, agent = 10 if quick else 400, car.agent(td.Sarsa, list(RATES))
    ds = td.sweep(car.ENV, agent, episodes=500, runs=runs, record="episode_length")
    summary = td.stats.curve(ds, "episode_length")

    note = f"{car.NOTE} Means of {runs:,} runs, with 95% intervals."
    figure = page("Sarsa on the mountain car", note, quick=quick)
    ax = figure.subplots()
    for k, (rate, color) in enumerate(RATES.items()):
        name = f"α = {rate}/{car.TILINGS}"
        td.plot.bands(summary.isel(alpha=k), "episode", ax=ax, label=name, color=color)
    ticks = [100, 200, 400, 1000]
    ax.set(xlim=(0, 500), ylim=(100, 1000), yscale="log")
    ax.set_yticks(ticks, map(str, ticks))
    ax.minorticks_off()
    label(ax, "episodes", "steps per episode")
    return figure, rows(summary, runs=runs)
