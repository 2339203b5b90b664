"""The 19-state random walk, on which Figures 7.2, 12.6 and 12.8 compare prediction methods."""

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes

import jaxtd as td
from jaxtd.figures.page import colors, label, mean_unless_diverged, rows

WALK = td.envs.RandomWalk(19, left_reward=-1)
EPISODES = 10
ALPHAS = np.concatenate([np.arange(10) / 100, np.linspace(0.1, 1, 37)])
LAMBDAS = [0, 0.4, 0.8, 0.9, 0.95, 0.975, 0.99, 1]


def run_count(quick: bool) -> int:
    return 100 if quick else 1_000


def note(runs: int) -> str:
    return f"The 19-state walk. Means of {runs:,} runs, with 95% intervals."


def errors(agent: td.Agent, runs: int, env: td.Env = WALK) -> xr.DataArray:
    """Return each run's RMS error after each episode, which is NaN once it has overflowed."""
    ds = td.sweep(env, agent, episodes=EPISODES, runs=runs, record="rms_error", on_failure="mark")
    return ds.rms_error.where(np.isfinite(ds.rms_error))


def draw(ax: Axes, error: xr.DataArray, field: str, symbol: str) -> pd.DataFrame:
    """Draw the error against α, with a line for each value of a field, and return the numbers."""
    summary = mean_unless_diverged(error.astype(float).mean("episode", skipna=False))
    values = summary[field].values
    for value, color in zip(values, colors(len(values)), strict=True):
        line = summary[["mean", "low", "high"]].sel({field: value}, drop=True)
        # Past the first mean that is off the axis, a few huge runs would make the band fill it.
        shown = (~(line["mean"] < 0.6)).cumsum("alpha").shift(alpha=1, fill_value=0) == 0
        line = line.sel(alpha=shown).dropna("alpha").clip(0, 1)
        line["low"] = line.low.where(line.high - line.low < 0.1, line["mean"])
        line["high"] = line.high.where(line.low < line["mean"], line["mean"])
        td.plot.bands(line, "alpha", ax=ax, label=f"{symbol} = {value:g}", color=color)
    ax.set(xlim=(0, 1), ylim=(0.24, 0.56))
    y = f"RMS error over the first {EPISODES} episodes"
    label(ax, "step size α", y, loc="center left", bbox_to_anchor=(1, 0.5))
    return rows(summary.transpose(field, "alpha"), runs=error.sizes["run"])
