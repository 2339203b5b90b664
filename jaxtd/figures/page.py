"""The look that the figures share."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import jaxtd as td

BLUE, RED, GREEN, ORANGE = "#0072b2", "#d55e00", "#009e73", "#e69f00"
"""Told apart by readers with any common colour blindness."""

EXACT: dict[str, Any] = {"color": "black", "linestyle": "--", "linewidth": 1.2}

Output = tuple[Figure, pd.DataFrame]


def colors(count: int) -> np.ndarray:
    """Return a colour for each line of an ordered family."""
    return colormaps["turbo"](np.linspace(0.03, 0.97, count))


def page(title: str, note: str, *, quick: bool = False, height: float = 5) -> Figure:
    """Return an empty figure with a title, and a note at its foot on how it was made."""
    figure = Figure(figsize=(8.8, height), layout="constrained")
    figure.suptitle(title, size=15, weight="bold")
    if quick:
        note = f"QUICK VERSION, with fewer runs. {note}"
    figure.supxlabel(note, size=9, color=RED if quick else "0.35")
    return figure


def label(ax: Axes, x: str, y: str, **legend: Any) -> None:
    """Name the axes and the lines in type that a lecture room can read."""
    ax.set_xlabel(x, size=12)
    ax.set_ylabel(y, size=12)
    ax.tick_params(labelsize=11)
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(**({"frameon": False, "fontsize": 11} | legend))


def mean_unless_diverged(scores: xr.DataArray) -> xr.Dataset:
    """Return means with their intervals, and NaN for a setting in which a run overflowed."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*No run is left out")
        return td.stats.mean_interval(scores)


def rows(summary: xr.Dataset, **columns: Any) -> pd.DataFrame:
    """Return a row for each mean and its interval, followed by `columns`."""
    table = summary[["mean", "low", "high"]].reset_coords(drop=True)
    return table.to_dataframe(summary["mean"].dims).reset_index().assign(**columns)
