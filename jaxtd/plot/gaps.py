"""Showing what a plot has no value for: runs that failed, and axes that an agent did not vary."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from jaxtd.stats import labels

NOT_VARIED = "not varied"
MISSING = "some runs failed or have no value"
MOST_MARKS = 30


def mark_missing(ax: Axes, x: np.ndarray, missing: np.ndarray, color: Any) -> None:
    """Put crosses along the foot of the axes, in a row for each line that has any."""
    if not missing.any():
        return
    rows = sum(each.get_gid() == MISSING for each in ax.collections)
    if not rows:
        ax.scatter([], [], marker="x", color="black", label=MISSING)
    marked = x[missing][:: -(-len(x) // MOST_MARKS)]
    heights = np.full(len(marked), 0.025 * (1 + rows % 12))
    ax.scatter(
        marked, heights, marker="x", color=color, gid=MISSING, transform=ax.get_xaxis_transform()
    )
    # Where the mean is NaN, the line itself does not stretch the axis.
    ax.update_datalim([(each, 0) for each in ax.convert_xunits(marked)], updatey=False)
    ax.autoscale_view(scaley=False)


def mark_missing_cells(ax: Axes, missing: np.ndarray) -> None:
    """Put a cross in each cell of an image where a mask holds."""
    if missing.any():
        ax.scatter(*np.nonzero(missing)[::-1], marker="x", color="firebrick", gid=MISSING)
        ax.set_title(f"× {MISSING}", loc="right", size="small", color="firebrick")


def with_own_place(cells: xr.Dataset, dim: str) -> xr.Dataset:
    """Move the results that are copies along `dim` to one place of their own, at its end."""
    lacking = labels.lacks(cells, dim)
    if not lacking.any():
        return cells
    cells = cells.drop_vars("tried", errors="ignore")
    cells = cells.assign_coords({dim: cells[dim].astype(object)})
    own = cells.isel({dim: [0]}).assign_coords({dim: np.array([NOT_VARIED], object)}).where(lacking)
    return (
        own
        if lacking.all()
        else xr.concat([cells.where(~lacking), own], dim, coords="minimal", compat="override")
    )
