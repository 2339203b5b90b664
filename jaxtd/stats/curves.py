"""Learning curves in which every run counts at every point."""

import warnings

import numpy as np
import xarray as xr

from jaxtd.core.fields import require_count
from jaxtd.stats.intervals import Summary, as_dataset, mean_interval, require_level


def curve(
    ds: xr.Dataset, name: str = "episode_return", confidence: float = 0.95, *, points: int = 200
) -> xr.Dataset:
    """Return `mean`, `low` and `high` of a per-episode variable, with pointwise intervals.

    Under a step budget the curve runs along `step`, at up to `points` places. There each run
    counts with its latest ended episode, and the curve is NaN until every run has ended one.
    The name "episodes" then gives the number of episodes ended.
    """
    require_level("confidence", confidence)
    if not isinstance(ds, xr.Dataset):
        raise TypeError("curve takes a sweep's whole Dataset and a name: curve(ds, 'rms_error')")
    by_step = ds.attrs.get("steps") is not None
    if f"{name}_mean" in ds and f"{name}_std" in ds:
        mean, std = ds[f"{name}_mean"], ds[f"{name}_std"]
        if "run" not in ds.dims:
            raise ValueError("curve: a reduced dataset needs its `run` dimension, to count runs")
        runs = ds.sizes["run"]
        return as_dataset(mean, Summary(mean.values, std.values, 0.0, runs), confidence)
    curves = [str(key) for key, variable in ds.data_vars.items() if "episode" in variable.dims]
    if name not in curves and not (by_step and name == "episodes"):
        raise ValueError(f"curve: {name!r} was not recorded for each episode. There are {curves}")
    if not by_step:
        return mean_interval(ds[name], confidence)
    return _along_steps(ds, name, confidence, require_count("points", points))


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
    if np.isnan(mean[..., -1]).any():
        warnings.warn(
            f"some runs have no {name} by step {budget:,}. No run is left out, so their "
            "setting's curve is NaN",
            RuntimeWarning,
            stacklevel=3,
        )
    labels = variable.count("episode").expand_dims(step=steps, axis=-1)
    return as_dataset(labels, Summary(mean, std, skewness, ds.sizes["run"]), confidence)


def _episodes_ended(lengths: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Count, for each run and each of `steps`, the episodes that had ended by then."""
    # The NaN of an episode that never ended sorts after every step.
    first_point = np.searchsorted(steps, np.cumsum(lengths, axis=1, dtype=np.float64))
    runs, width = len(lengths), len(steps) + 1
    cells = (np.arange(runs)[:, None] * width + first_point).ravel()
    return np.bincount(cells, minlength=runs * width).reshape(runs, width).cumsum(1)[:, :-1]
