"""Figure 8.2: planning finds the way through a maze in fewer episodes."""

import jaxtd as td
from jaxtd.figures.page import BLUE, EXACT, GREEN, RED, Output, label, page, rows

PLANNING = {0: BLUE, 5: GREEN, 50: RED}


def make(quick: bool) -> Output:
    runs, env = 30 if quick else 1_000, td.envs.DynaMaze()
    agent = td.DynaQ(alpha=0.1, gamma=0.95, planning_steps=td.vary(list(PLANNING)))
    ds = td.sweep(env, agent, episodes=50, runs=runs, record="episode_length")
    summary = td.stats.curve(ds, "episode_length")
    shortest = td.plot.greedy_path(env, td.exact.solve(env, gamma=0.95).q)

    note = f"α = 0.1, ε = 0.1, γ = 0.95. Means of {runs:,} runs, with 95% intervals."
    figure = page("Dyna-Q in a maze", note, quick=quick)
    ax = figure.subplots()
    for steps, color in PLANNING.items():
        line = summary.sel(planning_steps=steps)
        td.plot.bands(line, "episode", ax=ax, label=f"{steps} planning steps", color=color)
    ax.axhline(len(shortest) - 1, label=f"shortest path, {len(shortest) - 1} steps", **EXACT)
    ax.set(xlim=(1, 50), ylim=(0, 900))
    label(ax, "episodes", "steps per episode", loc="upper left", bbox_to_anchor=(0.15, 1))
    td.plot.path(env, shortest, ax=ax.inset_axes((0.55, 0.35, 0.43, 0.6)), color=RED)
    return figure, rows(summary, runs=runs)
