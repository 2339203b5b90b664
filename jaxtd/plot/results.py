"""Plots of a sweep's results."""

import functools
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from jaxtd import stats
from jaxtd.plot.common import add_colorbar, brief, ink_on, literal, or_new, styled, words, wrapped
from jaxtd.plot.gaps import NOT_VARIED, mark_missing, mark_missing_cells, with_own_place
from jaxtd.plot.legends import legend_beside
from jaxtd.stats import labels

MOST_LINES = 60
MOST_LABELLED_CELLS = 150
TICK_LETTERS = 24
DASHES = ("-", "--", ":", "-.", (0, (6, 1, 1, 1, 1, 1)), (0, (8, 3)))
LINES_PER_DASH = 10
"""Matplotlib's colours repeat after this many lines."""


def bands(summary: xr.Dataset, x: str, *, ax: Axes | None = None, **style: Any) -> Axes:
    """Draw `summary`'s mean along `x`, shaded from low to high: a line for each other setting.

    `summary` is what `td.stats.mean_interval` or `td.stats.curve` returns. `style` goes to
    `Axes.plot`; a `label` there comes before each line's own.
    """
    along = _dimension_of(summary, x)
    others = [str(dim) for dim in summary["mean"].dims if dim != along]
    if "unused_axes" in summary.coords and along in summary["unused_axes"].dims:
        summary = functools.reduce(with_own_place, others, summary).drop_vars("unused_axes")
    grid = summary["mean"].isel({along: 0}, drop=True).drop_vars("tried", errors="ignore")
    ran = labels.spread_over(labels.tried(summary), summary["mean"].transpose(*others, along)).any(
        -1
    )
    lines = np.flatnonzero(ran & labels.is_original(grid))
    if len(lines) > MOST_LINES:
        raise ValueError(
            f"{len(lines)} lines are too many to read; the most is {MOST_LINES}. "
            f"Choose among {others} with .sel(...)"
        )
    ax = or_new(ax)
    summary = summary.sortby(x)
    prefix = [literal(style.pop("label"))] if "label" in style else []
    for number, position in enumerate(lines):
        one = summary.isel(dict(zip(others, np.unravel_index(position, grid.shape), strict=True)))
        one = one.isel({along: labels.spread_over(labels.tried(one), one[along])})
        names = prefix + [_setting(*item) for item in labels.setting_at(grid, position).items()]
        look = styled(style, linestyle=DASHES[number // LINES_PER_DASH])
        flat = bool(labels.lacks(one, along))
        if labels.lacks(one, x) and not flat:  # Its configurations differ only in other fields.
            names, one = [*names, f"{words(x)} {NOT_VARIED}"], one.isel({along: []})
        if flat:  # A marker would claim a run at that value.
            names, look = (
                [*names, f"{words(x)} {NOT_VARIED}"],
                look | {"marker": "", "linestyle": "--"},
            )
        _draw(ax, one, x, ", ".join(names), look, apart=along != x and not flat)
    ax.set_xlabel(words(x))
    legend_beside(ax)
    return ax


def _draw(ax: Axes, one: xr.Dataset, x: str, label: str, look: dict[str, Any], apart: bool) -> None:
    """Draw one line and its band, or if they are `apart` in other fields too, separate points."""
    # A leading underscore would hide the line from the legend.
    shown = f" {label}" if label.startswith("_") else label
    look = look | {"linestyle": "", "marker": look.get("marker", "o")} if apart else look
    (line,) = ax.plot(one[x], one["mean"], label=shown, **look)
    if apart or one["mean"].count() == 1:
        ax.vlines(one[x], one.low, one.high, color=line.get_color(), alpha=0.4)
    else:
        ax.fill_between(one[x], one.low, one.high, color=line.get_color(), alpha=0.2, linewidth=0)
    if "missing" in one and one[x].size:
        mark_missing(ax, one[x].values, one["missing"].values > 0, line.get_color())


def learning_curves(
    ds: xr.Dataset,
    name: str | None = None,
    *,
    confidence: float = 0.95,
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """Draw the mean of `name` against episodes, or against steps under a step budget.

    The default is "episode_return", or "reward" where no episode ended.
    """
    summary = stats.curve(ds, name, confidence=confidence)
    ax = bands(summary, "step" if "step" in summary.dims else "episode", ax=ax, **style)
    ax.set_ylabel(words(summary.attrs["name"]))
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
    labels.require_distinct_runs(score)
    others = [dim for dim in score.dims if dim not in (x, y, "run")]
    if any(score.sizes[dim] > 1 and not labels.lacks(score, dim).all() for dim in others):
        raise ValueError(f"a heat map has two dimensions; choose among {others} with .sel(...)")
    score = labels.only_where_tried(score.isel(dict.fromkeys(others, 0))).sortby([y, x])
    score = score if "run" in score.dims else score.expand_dims("run")
    missing = (~(abs(score) < np.inf) & labels.tried(score)).sum("run")
    cells = xr.Dataset({"mean": score.mean("run", skipna=False), "missing": missing})
    cells = with_own_place(with_own_place(cells, x), y).transpose(y, x)
    mean = cells["mean"]
    ax = or_new(ax)
    image = ax.imshow(mean.values, **styled(style, origin="lower", aspect="auto"))
    for axis, dim in ((ax.xaxis, x), (ax.yaxis, y)):
        ticks = range(0, mean.sizes[dim], 1 + mean.sizes[dim] // 13)
        axis.set_ticks(ticks, _tick_labels(mean[dim].values[ticks].tolist()))
        axis.set_label_text(words(dim))
    _slant_crowded_labels(ax)
    mark_missing_cells(ax, cells["missing"].values > 0)
    if mean.size <= MOST_LABELLED_CELLS and mean.sizes[x] <= 12:
        inks = ink_on(image, mean.values)
        for row, column in np.argwhere(np.isfinite(mean.values)):
            value, ink = mean.values[row, column], inks[row, column]
            ax.text(column, row, brief(value), ha="center", va="center", size="small", c=ink)
    add_colorbar(ax, image, words(score.name))
    return ax


def _tick_labels(values: list[Any]) -> list[str]:
    """Give numbers three digits, if that tells them apart."""
    short = [brief(x) if isinstance(x, float) else literal(x) for x in values]
    texts = short if len(set(short)) == len(values) else map(literal, values)
    return [wrapped(text, TICK_LETTERS) for text in texts]


def _slant_crowded_labels(ax: Axes) -> None:
    boxes = [label.get_window_extent() for label in ax.get_xticklabels()]
    # The scale and the other axis's labels have yet to take their share of the width.
    if max(box.width for box in boxes) * len(boxes) > 0.8 * ax.bbox.width:
        ax.tick_params("x", labelrotation=45, labelrotation_mode="xtick")


def _dimension_of(summary: xr.Dataset, x: str) -> str:
    """Return `x`, or the dimension along which it is a coordinate."""
    along = str(summary[x].dims[0]) if x in summary.coords and summary[x].ndim == 1 else x
    _require_dims(summary, along)
    return along


def _require_dims(data: xr.Dataset | xr.DataArray, *dims: str) -> None:
    for dim in dims:
        if dim not in data.dims:
            raise ValueError(f"there is no dimension {dim!r} to plot among {list(data.dims)}")


def _setting(dim: Any, value: Any) -> str:
    if value == NOT_VARIED:
        return f"{words(dim)} {NOT_VARIED}"
    return literal(value) if isinstance(value, str) else f"{words(dim)} = {literal(value)}"
