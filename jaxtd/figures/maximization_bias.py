"""Figure 6.5: Q-learning is drawn to a noisy loss, and Double Q-learning is not."""

from jax import Array

import jaxtd as td
from jaxtd.figures.page import EXACT, GREEN, RED, Output, label, page, rows

EPSILON = 0.1


def percent_left(episode: td.Episode) -> Array:
    """Right ends the episode at once, so a second step means that the first was left."""
    return 100.0 * (episode.length > 1)


def make(quick: bool) -> Output:
    runs = 1_000 if quick else 10_000
    agents = {
        "Q-learning": td.QLearning(alpha=0.1, epsilon=EPSILON),
        "Double Q-learning": td.DoubleQLearning(alpha=0.1, epsilon=EPSILON),
    }
    env = td.envs.MaximizationBias()
    ds = td.sweep(env, agents, episodes=300, runs=runs, record=percent_left, reduce=True)
    optimal = 100 * td.exact.solve(env, epsilon=EPSILON).policy[0, 0]

    note = f"α = 0.1, ε = {EPSILON}. Means of {runs:,} runs, with 95% intervals."
    figure = page("Maximization bias", note, quick=quick)
    ax = figure.subplots()
    for agent, color in zip(agents, (RED, GREEN), strict=True):
        one = ds.sel(agent=agent)
        td.plot.learning_curves(one, "percent_left", ax=ax, color=color, label=agent)
    ax.axhline(optimal, label=f"best ε-greedy policy, exactly {optimal:g}%", **EXACT)
    ax.set(xlim=(1, 300), ylim=(0, 100))
    label(ax, "episodes", "% left actions from A")
    return figure, rows(td.stats.curve(ds, "percent_left"), runs=runs, exact=optimal)
