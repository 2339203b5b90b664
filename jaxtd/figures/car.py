"""The mountain car with tiles, on which Figures 10.1, 10.2, 10.4 and 12.10 compare methods."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

import jaxtd as td
from jaxtd.figures.page import colors, label, mean_unless_diverged, rows

TILINGS = 8
ENV = td.envs.MountainCar()
FEATURES = td.features.TileCoding(ENV.low, ENV.high, tilings=TILINGS, tiles=8)
EARLY_EPISODES, LONGEST_EPISODE = 50, 5_000
NOTE = "8 tilings of 8 × 8, no exploration."


def agent(kind: Any, rates: Sequence[float] | np.ndarray, **fields: Any) -> td.Agent:
    """Return a greedy agent for some values of α × the number of tilings."""
    alpha = td.vary([rate / TILINGS for rate in rates])
    return kind(alpha=alpha, epsilon=0, features=FEATURES, **fields)


def early_note(runs: int) -> str:
    return (
        f"{NOTE} Means of {runs:,} runs, with 95% intervals. Episodes are cut off at "
        f"{LONGEST_EPISODE:,} steps."
    )


def draw_early(ax: Axes, learner: td.Agent, runs: int, field: str, symbol: str) -> pd.DataFrame:
    """Draw the steps per episode against α, with a line for each value of a field."""
    ds = td.sweep(
        ENV, learner, episodes=EARLY_EPISODES, runs=runs, max_episode_steps=LONGEST_EPISODE,
        record=(), on_failure="mark",
    )  # fmt: skip
    summary = mean_unless_diverged(-ds.mean_return).transpose(field, "alpha")
    scaled = summary[["mean", "low", "high"]].assign_coords(alpha=summary.alpha * TILINGS)
    values = summary[field].values
    for value, color in zip(values, colors(len(values)), strict=True):
        line = scaled.sel({field: value}, drop=True).dropna("alpha")
        td.plot.bands(line, "alpha", ax=ax, label=f"{symbol} = {value:g}", color=color)
    y = f"steps per episode, over the first {EARLY_EPISODES}"
    label(ax, "α × number of tilings", y, loc="center left", bbox_to_anchor=(1, 0.5))
    counts = ds[["failed", "truncations"]].sum("run").transpose(field, "alpha")
    failed, cut_off = (x.values.ravel() for x in counts.values())
    return rows(summary, runs=runs, diverged=failed / runs, episodes_cut_off=cut_off)
