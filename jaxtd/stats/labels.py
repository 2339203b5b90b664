"""What a sweep's coordinates say of its settings: which were run, which are copies, their names."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np
import xarray as xr

MOST_LISTED = 8


def tried(data: xr.DataArray | xr.Dataset) -> xr.DataArray:
    """Return whether each setting was run. With a grid for each agent, some are not."""
    return (
        data.coords["tried"].reset_coords(drop=True)
        if "tried" in data.coords
        else xr.DataArray(True)
    )


def only_where_tried(data: xr.DataArray) -> xr.DataArray:
    """Put back the NaN of a setting that was not run, which a sum over episodes makes 0."""
    ran = tried(data)
    # A large curve that is NaN there already is not copied.
    return data if ran.all() or (ran | data.isnull()).all() else data.where(ran)


def lacks(data: xr.DataArray | xr.Dataset, dim: Hashable) -> xr.DataArray:
    """Return whether each agent did not vary `dim`, so that its results along it are copies."""
    if "unused_axes" not in data.coords:
        return xr.DataArray(False)
    unused = data.coords["unused_axes"].reset_coords(drop=True)
    found = [dim in str(names).split() for names in unused.values.flat]
    return unused.copy(data=np.reshape(found, unused.shape))


def without_copies[Data: (xr.DataArray, xr.Dataset)](data: Data) -> Data:
    """Drop the dimensions that no agent in `data` varied."""
    return data.isel({dim: 0 for dim in data.dims if lacks(data, dim).all()}, drop=True)


def spread_over(mask: xr.DataArray, grid: xr.DataArray) -> np.ndarray:
    """Return a mask with the dimensions of `grid`, in their order."""
    return mask.variable.set_dims(dict(grid.sizes)).values


def originals(grid: xr.DataArray) -> np.ndarray:
    """Return for each setting the flat position of the first of its copies."""
    places = np.indices(grid.shape)
    for axis, dim in enumerate(grid.dims):
        places[axis][spread_over(lacks(grid, dim), grid)] = 0
    return (
        np.ravel_multi_index(tuple(places), grid.shape).ravel() if grid.ndim else np.zeros(1, int)
    )


def is_original(grid: xr.DataArray) -> np.ndarray:
    """Return False for each setting that is a copy of an earlier one."""
    return (originals(grid) == np.arange(grid.size)).reshape(grid.shape)


def setting_at(grid: xr.DataArray, position: int | np.integer) -> dict[str, Any]:
    """Return the labels at a flat position, less those that the agent did not vary."""
    one = grid[np.unravel_index(position, grid.shape)]
    return {str(dim): one[dim].item() for dim in grid.dims if not lacks(one, dim)}


def configurations(grid: xr.DataArray, dim: Hashable) -> list[str]:
    """Return the coordinates along a dimension that only counts them, as `vary_together` makes."""
    along = [str(name) for name, x in grid.coords.items() if x.dims == (dim,) and name != dim]
    counts = dim not in ("agent", "env") and grid[dim].dtype.kind == "i"
    return [name for name in along if counts and name not in ("tried", "missing")]


def describe(grid: xr.DataArray, setting: Mapping[str, Any]) -> str:
    words, one = [], grid.sel(setting)
    for dim, label in setting.items():
        taken = [x for x in configurations(grid, dim) if not lacks(one, x).all()]
        values = [f"{x}={one[x].item():.4g}" for x in taken]
        words.append(f"{dim}={label}" + f" ({', '.join(values)})" * bool(values))
    return ", ".join(words) or "the only setting"


def listing(grid: xr.DataArray, positions: Iterable[int]) -> str:
    """Name the settings at some flat positions, each once."""
    distinct = np.unique(originals(grid)[list(positions)])
    more = f"; and {len(distinct) - MOST_LISTED} more" if len(distinct) > MOST_LISTED else ""
    return "; ".join(describe(grid, setting_at(grid, k)) for k in distinct[:MOST_LISTED]) + more


def require_distinct_runs(data: xr.DataArray | xr.Dataset) -> None:
    """Raise if a run is there twice, which would pass for more evidence than it is."""
    if "run" in data.indexes and not (ids := data.indexes["run"]).is_unique:
        raise ValueError(
            f"run {ids[ids.duplicated()][0]} is there twice. For more runs, sweep other ids with "
            "runs=range(...) and join them with td.combine. If the seeds differ, renumber `run`"
        )
