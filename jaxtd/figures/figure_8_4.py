"""Figure 8.4: Dyna-Q and Dyna-Q+ in a maze whose short path is blocked."""

import jaxtd as td
from jaxtd.figures.page import BLUE, EXACT, RED, Output, label, page, rows

BLOCKED_AT, STEPS, KAPPA = 1_000, 3_000, 1e-3


def maze(wall: str) -> td.envs.GridWorld:
    lines = ["........G", ".........", ".........", wall, ".........", "...S....."]
    return td.envs.GridWorld("\n".join(lines), step_reward=0, rewards={"G": 1})


def make(quick: bool) -> Output:
    runs, mazes = 20 if quick else 1_000, (maze("########."), maze(".########"))
    agents = {
        name: td.DynaQ(alpha=1, gamma=0.95, planning_steps=10, kappa=kappa)
        for name, kappa in (("Dyna-Q+", KAPPA), ("Dyna-Q", 0))
    }
    env = td.envs.Switching(*mazes, at_step=BLOCKED_AT)
    ds = td.sweep(env, agents, steps=STEPS, every=20, runs=runs, record="cumulative_reward")
    summary = td.stats.curve(ds, "cumulative_reward")

    note = f"α = 1, ε = 0.1, γ = 0.95, κ = {KAPPA}, 10 planning steps. "
    note += f"Means of {runs:,} runs, with 95% intervals."
    figure = page("The blocking maze", note, quick=quick, height=6.4)
    axes = figure.subplot_mosaic("ab;cc", height_ratios=[2, 4])
    for ax, world, when in zip((axes["a"], axes["b"]), mazes, ("Until", "After"), strict=True):
        shortest = td.plot.greedy_path(world, td.exact.solve(world, gamma=0.95).q)
        td.plot.path(world, shortest, ax=ax, color=BLUE)
        ax.set_title(f"{when} step {BLOCKED_AT:,}", size=11)
    for name, color in zip(agents, (RED, BLUE), strict=True):
        td.plot.bands(summary.sel(agent=name), "step", ax=axes["c"], label=name, color=color)
    axes["c"].axvline(BLOCKED_AT, **EXACT)
    axes["c"].set(xlim=(0, STEPS), ylim=(0, None))
    label(axes["c"], "time steps", "cumulative reward", loc="upper left")
    return figure, rows(summary, runs=runs)
