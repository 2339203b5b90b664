"""Learning curves in which every run counts at every point."""

import numbers
import warnings
from typing import Any

import numpy as np
import xarray as xr

from jaxtd.stats.intervals import (
    Summary,
    as_dataset,
    places,
    require_level,
    runs_first,
)
from jaxtd.stats.labels import require_distinct_runs, tried


def curve(
    ds: xr.Dataset, name: str | None = None, confidence: float = 0.95, *, points: int = 200
) -> xr.Dataset:
    """Return `mean`, `low` and `high` of a recorded variable, with pointwise intervals.

    The default is "episode_return", or "reward" where no episode ended. The curve has the
    points that were recorded, and is NaN where any run is; `missing` then counts the runs that
    failed. Under a step budget with no `every`, it is rebuilt from the episodes at up to `points`
    places, each run counting with its latest. The name "episodes" gives the number ended.
    """
    require_level("confidence", confidence)
    if not isinstance(ds, xr.Dataset):
        raise TypeError("curve takes a sweep's whole Dataset and a name: curve(ds, 'rms_error')")
    require_distinct_runs(ds)
    name = name or _default_curve(ds)
    if name == "episodes" and _is_recorded(ds, "episodes_ended"):
        name = "episodes_ended"
    rebuilt = ds.attrs.get("steps") is not None and "step" not in ds.coords
    if not _is_recorded(ds, name) and not (rebuilt and name == "episodes"):
        curves = [str(key) for key, x in ds.data_vars.items() if {"episode", "step"} & {*x.dims}]
        raise ValueError(
            f"curve: {name!r} was not recorded for each episode or step. There are {curves}"
        )
    if name not in ds:
        summary = _reduced(ds, name, confidence)
    elif rebuilt:
        if not (isinstance(points, numbers.Real) and points >= 1 and points % 1 == 0):
            raise ValueError(f"points must be a whole number above 0, not {points!r}")
        summary = _along_steps(ds, name, confidence, int(points))
    else:
        data = runs_first(ds[name])
        summary = as_dataset(data, Summary.of(data.values), confidence)
    return _with_gaps_explained(summary, ds, name).assign_attrs(name=name)


def _default_curve(ds: xr.Dataset) -> str:
    """Return the name of the curve that shows how well the agent did."""
    returns = _is_recorded(ds, "episode_return") and (
        "episodes" not in ds or ds["episodes"].max() > 0
    )
    others = (name for name in ("reward", "greedy_return", "rms_error") if _is_recorded(ds, name))
    return "episode_return" if returns else next(others, "episode_return")


def _is_recorded(ds: xr.Dataset, name: str) -> bool:
    kept = ds.get(name, ds.get(f"{name}_std"))
    return kept is not None and bool({"episode", "step"} & {*kept.dims})


def _reduced(ds: xr.Dataset, name: str, confidence: float) -> xr.Dataset:
    if f"{name}_count" not in ds:
        raise ValueError(f"curve: {name}_count is missing, and the interval needs it")
    mean, std, count = (ds[f"{name}_{kind}"] for kind in ("mean", "std", "count"))
    if "run" in mean.dims:
        raise ValueError("curve: reduced curves have been laid side by side. Use td.combine")
    runs = count.variable.set_dims(dict(mean.sizes)).values
    with np.errstate(divide="ignore", invalid="ignore"):
        return as_dataset(mean, Summary(mean.values, std.values, 0.0, runs), confidence)


def _with_gaps_explained(summary: xr.Dataset, ds: xr.Dataset, name: str) -> xr.Dataset:
    """Warn of NaN, except on a step clock before each run has ended its first episode."""
    clock = "step" if "step" in summary.dims else "episode"
    gaps: Any = ~np.isfinite(summary["mean"]) & tried(summary)
    if clock == "step":
        begun = (~gaps).cumsum(clock) > 0
        gaps &= begun | ~begun.isel(step=-1, drop=True)
    if not gaps.any():
        return summary
    stopped = ds["failed"].sum("run") if "failed" in ds and "run" in ds.dims else xr.DataArray(0)
    why = "failed" if stopped.any() else f"have no {name}"
    warnings.warn(
        f"some runs {why} by {clock} {summary[clock][-1].item():,}. No run is left out, so the "
        f"curve is NaN where one is: {places(gaps)}",
        RuntimeWarning,
        stacklevel=3,
    )
    return summary.assign_coords(missing=(gaps * stopped.clip(min=1)).variable)


def _along_steps(ds: xr.Dataset, name: str, confidence: float, points: int) -> xr.Dataset:
    if "episode_length" not in ds:
        raise ValueError("curve: under a step budget, the sweep must record 'episode_length'")
    if "run" not in ds.dims:
        ds = ds.expand_dims("run")
    if (ds["episode_length"].count("episode") < ds["episodes"]).any():
        raise ValueError("curve: a curve against steps needs all of each run's episodes")
    budget = int(ds.attrs["steps"])
    steps = np.unique(np.ceil(np.linspace(0, budget, min(points, budget) + 1)[1:]).astype(int))
    variable = ds["episode_length" if name == "episodes" else name]
    variable = variable.transpose(..., "run", "episode")
    lengths = ds["episode_length"].broadcast_like(variable).transpose(*variable.dims).values
    taken = ds["steps"].broadcast_like(variable.count("episode")).transpose(*variable.dims[:-1])
    mean, std, skewness = np.empty((3, *variable.shape[:-2], len(steps)))
    for setting in np.ndindex(variable.shape[:-2]):
        values = ended = _episodes_ended(lengths[setting], steps)
        if name != "episodes":
            padded = np.insert(variable.values[setting].astype(np.float64), 0, np.nan, axis=1)
            values = np.take_along_axis(padded, ended, axis=1)
        # A run that was interrupted says nothing about the steps that it never took.
        values = np.where(steps <= taken.values[setting][:, None], values, np.nan)
        mean[setting], std[setting], skewness[setting], _ = Summary.of(values)
    labels = variable.count("episode").expand_dims(step=steps, axis=-1)
    return as_dataset(labels, Summary(mean, std, skewness, ds.sizes["run"]), confidence)


def _episodes_ended(lengths: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Count, for each run and each of `steps`, the episodes that had ended by then."""
    # The NaN of an episode that never ended sorts after every step.
    first_point = np.searchsorted(steps, np.cumsum(lengths, axis=1, dtype=np.float64))
    runs, width = len(lengths), len(steps) + 1
    cells = (np.arange(runs)[:, None] * width + first_point).ravel()
    return np.bincount(cells, minlength=runs * width).reshape(runs, width).cumsum(1)[:, :-1]
