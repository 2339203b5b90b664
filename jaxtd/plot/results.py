"""Plots of a sweep's results."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.legend import Legend

from jaxtd import stats
from jaxtd.plot.common import add_colorbar, ink_on, literal, or_new, styled, words

MOST_LINES = 60
MOST_LABELLED_CELLS = 150
DASHES = ("-", "--", ":", "-.", (0, (6, 1, 1, 1, 1, 1)), (0, (8, 3)))
LINES_PER_DASH = 10
"""Matplotlib's colours repeat after this many lines."""


def bands(summary: xr.Dataset, x: str, *, ax: Axes | None = None, **style: Any) -> Axes:
    """Draw `summary`'s mean along `x`, shaded from low to high: a line for each other setting.

    `summary` is what `td.stats.mean_interval` or `td.stats.curve` returns. `style` goes to
    `Axes.plot`; a `label` there comes before each line's own.
    """
    _require_dims(summary, x)
    others = [dim for dim in summary["mean"].dims if dim != x]
    shape = [summary.sizes[dim] for dim in others]
    if np.prod(shape) > MOST_LINES:
        raise ValueError(
            f"{np.prod(shape)} lines are too many to read; the most is {MOST_LINES}. "
            f"Choose among {others} with .sel(...)"
        )
    ax = or_new(ax)
    summary = summary.sortby(x)
    prefix = [literal(style.pop("label"))] if "label" in style else []
    for number, position in enumerate(np.ndindex(*shape)):
        one = summary.isel(dict(zip(others, position, strict=True)))
        label = ", ".join(prefix + [_setting(dim, one[dim].item()) for dim in others])
        dash = DASHES[number // LINES_PER_DASH]
        # A leading underscore would hide the line from the legend.
        shown = f" {label}" if label.startswith("_") else label
        (line,) = ax.plot(one[x], one["mean"], label=shown, **styled(style, linestyle=dash))
        ax.fill_between(one[x], one.low, one.high, color=line.get_color(), alpha=0.2, linewidth=0)
    ax.set_xlabel(words(x))
    if prefix or others:
        _legend(ax)
    return ax


def learning_curves(
    ds: xr.Dataset,
    name: str = "episode_return",
    *,
    confidence: float = 0.95,
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """Draw the mean of `name` against episodes, or against steps under a step budget."""
    summary = stats.curve(ds, name, confidence=confidence)
    ax = bands(summary, "step" if "step" in summary.dims else "episode", ax=ax, **style)
    ax.set_ylabel(words(name))
    return ax


def sensitivity(
    score: xr.DataArray,
    x: str = "alpha",
    *,
    confidence: float = 0.95,
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """Draw the mean of a score per run, such as `ds.mean_return`, against a varied field."""
    summary = stats.mean_interval(score, confidence=confidence)
    ax = bands(summary, x, ax=ax, **styled(style, marker="o", markersize=4))
    ax.set_ylabel(words(score.name))
    return ax


def heat_map(score: xr.DataArray, x: str, y: str, *, ax: Axes | None = None, **style: Any) -> Axes:
    """Colour a cell for each pair of settings by its mean over runs. `style` goes to `imshow`."""
    _require_dims(score, x, y)
    mean = score.mean("run", skipna=False) if "run" in score.dims else score
    others = [dim for dim in mean.dims if dim not in (x, y)]
    if any(mean.sizes[dim] > 1 for dim in others):
        raise ValueError(f"a heat map has two dimensions; choose among {others} with .sel(...)")
    mean = mean.squeeze(others).sortby([y, x]).transpose(y, x)
    ax = or_new(ax)
    image = ax.imshow(mean.values, **styled(style, origin="lower", aspect="auto"))
    for axis, dim in ((ax.xaxis, x), (ax.yaxis, y)):
        ticks = range(0, mean.sizes[dim], 1 + mean.sizes[dim] // 13)
        axis.set_ticks(ticks, [literal(mean[dim][tick].item()) for tick in ticks])
        axis.set_label_text(words(dim))
    if mean.size <= MOST_LABELLED_CELLS and mean.sizes[x] <= 12:
        for row, column in np.argwhere(np.isfinite(mean.values)):
            value = mean.values[row, column]
            ink = ink_on(image, value)
            ax.text(column, row, f"{value:.3g}", ha="center", va="center", size="small", c=ink)
    add_colorbar(ax, image, words(score.name))
    return ax


def _require_dims(data: xr.Dataset | xr.DataArray, *dims: str) -> None:
    for dim in dims:
        if dim not in data.dims:
            raise ValueError(f"there is no dimension {dim!r} to plot among {list(data.dims)}")


def _setting(dim: Any, value: Any) -> str:
    return literal(value) if isinstance(value, str) else f"{words(dim)} = {literal(value)}"


def _legend(ax: Axes) -> Legend:
    entries = len(ax.get_legend_handles_labels()[0])
    if entries <= LINES_PER_DASH:
        return ax.legend(frameon=False)
    columns = -(-entries // 30)
    return ax.legend(
        frameon=False, fontsize="x-small", loc="upper left", bbox_to_anchor=(1, 1), ncols=columns
    )
