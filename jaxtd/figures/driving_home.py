"""Example 6.1: the changes that Monte Carlo and TD recommend after one drive home."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

import jaxtd as td
from jaxtd.figures.page import BLUE, EXACT, RED, Output, label, page

PLACES = ["leave office", "reach car", "exit highway", "secondary road", "home street", "home"]
ELAPSED = np.array([0, 5, 20, 30, 40, 43])
TO_GO = np.array([30.0, 35, 15, 10, 3, 0])


class Drive(td.Env):
    """The reward is the minutes that each leg takes."""

    num_states = len(PLACES)
    num_actions = 1

    def reset(self, key: Array) -> Array:
        return jnp.int32(0)

    def step(self, state: Array, action: Array, key: Array) -> td.Step:
        minutes = jnp.asarray(np.diff(ELAPSED))[state]
        return td.Step(state + 1, minutes, terminated=state + 1 == len(PLACES) - 1)


def make(quick: bool) -> Output:
    agents = {
        "Monte Carlo": td.MonteCarlo(alpha=1, initial_value=TO_GO),
        "TD": td.TD0(alpha=1, initial_value=TO_GO),
    }
    after = td.sweep(Drive(), agents, episodes=1, record="v").v.squeeze("run") + ELAPSED
    before = ELAPSED + TO_GO

    figure = page("Driving home", "Arrows show the changes after one drive, with α = 1.")
    axes = figure.subplots(1, 2, sharey=True)
    for ax, agent, color in zip(axes, agents, (RED, BLUE), strict=True):
        ax.axhline(ELAPSED[-1], label="actual outcome", **EXACT)
        ax.plot(before, "o-", color="0.3", label="prediction")
        for place, new in enumerate(after.sel(agent=agent).values):
            if new != before[place]:
                arrow = {"arrowstyle": "-|>", "color": color, "linewidth": 2, "shrinkB": 0}
                ax.annotate("", (place, new), (place, before[place]), arrowprops=arrow)
        ax.set_xticks(range(len(PLACES)), [place.replace(" ", "\n") for place in PLACES])
        ax.set_title(agent, color=color, size=13)
        ax.set_ylim(28, 45)
        label(ax, "", "predicted total travel time (minutes)", loc="lower right")
        ax.tick_params("x", labelsize=9)
        ax.label_outer()
    table = {"place": PLACES, "elapsed": ELAPSED, "predicted_total": before}
    table |= {"monte_carlo": after.sel(agent="Monte Carlo"), "td": after.sel(agent="TD")}
    return figure, pd.DataFrame(table)
