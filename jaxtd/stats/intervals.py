"""Intervals for a mean, for a paired difference and for the spread between runs."""

import numbers
import warnings
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from scipy import special

from jaxtd.stats.labels import (
    configurations,
    listing,
    only_where_tried,
    require_distinct_runs,
    spread_over,
    tried,
)

VALUES_AT_ONCE = 2**18
WITHIN_A_RUN = ("episode", "step", "state", "action")


class Summary(NamedTuple):
    """All that the interval for a mean needs to know of a sample."""

    mean: np.ndarray
    std: np.ndarray
    skewness: np.ndarray | float
    runs: Any
    """A number, or one for each mean."""

    @classmethod
    def of(cls, values: np.ndarray) -> Summary:
        """Summarise the first axis in float64, without a float64 copy of the whole."""
        runs = len(values)
        block = max(VALUES_AT_ONCE // max(values[0].size, 1), 1)
        with np.errstate(invalid="ignore", divide="ignore"):
            mean = values.mean(0, dtype=np.float64)
            squares, cubes = np.zeros((2, *mean.shape))
            for first in range(0, runs, block):
                deviation = values[first : first + block].astype(np.float64) - mean
                square = deviation * deviation
                squares, cubes = squares + square.sum(0), cubes + (square * deviation).sum(0)
            std = np.sqrt(squares / (runs - 1))
            unbiased = runs / ((runs - 1) * (runs - 2)) if runs > 2 else 0
            return cls(mean, std, np.where(std > 0, unbiased * cubes / std**3, 0), runs)

    def bounds(self, confidence: float) -> tuple[np.ndarray, np.ndarray]:
        """Return Student's interval, with the Cornish-Fisher skewness term on its long side."""
        t = special.stdtrit(self.runs - 1, (1 + confidence) / 2)
        shift = self._lean() * (2 * t**2 + 1)
        error = self.std / np.sqrt(self.runs)
        low = self.mean - (t + np.maximum(-shift, 0)) * error
        return low, self.mean + (t + np.maximum(shift, 0)) * error

    def p_value(self) -> np.ndarray:
        """Return 1 − the confidence at which `bounds` just reaches 0."""
        lean = np.maximum(-np.sign(self.mean) * self._lean(), 0)
        with np.errstate(invalid="ignore", divide="ignore"):
            excess = np.maximum(np.abs(self.mean) / self.std * np.sqrt(self.runs) - lean, 0)
            t = 2 * excess / (1 + np.sqrt(1 + 8 * lean * excess))
        return np.where(self.std == 0, self.mean == 0, 2 * special.stdtr(self.runs - 1, -t))

    def _lean(self) -> np.ndarray:
        return self.skewness / (6 * np.sqrt(self.runs))


def mean_interval(data: Any, confidence: float = 0.95) -> xr.Dataset:
    """Return the `mean` over runs, and the `low` and `high` ends of its confidence interval.

    No run is left out: where one is NaN the result is too, with a warning. One run alone
    gives NaN for `low` and `high`. If any run is NaN, a coordinate `missing` counts them.
    """
    require_level("confidence", confidence)
    data = runs_first(data)
    summary, missing = _summarise(data)
    return as_dataset(data, summary, confidence).assign_coords(missing)


def compare(first: Any, second: Any, confidence: float = 0.95) -> xr.Dataset:
    """Return `mean`, `low`, `high` and `p_value` for first − second, paired run by run."""
    require_level("confidence", confidence)
    try:
        first, second = xr.align(runs_first(first), runs_first(second), join="exact")
    except xr.AlignmentError as error:
        raise ValueError(f"compare: both sides need the same runs and settings. {error}") from None
    for dim in set(first.dims) & set(second.dims):
        for name in set(configurations(first, dim)) & set(configurations(second, dim)):
            if not np.array_equal(first[name], second[name]):
                raise ValueError(f"compare: both sides need the same {name} along {dim}")
    difference = runs_first(first.astype(np.float64) - second)
    both = tried(first) & tried(second)
    summary, missing = _summarise(
        difference if both.all() else difference.assign_coords(tried=both)
    )
    result = as_dataset(difference, summary, confidence).assign_coords(missing)
    return result.assign(p_value=(result["mean"].dims, summary.p_value()))


def tolerance_interval(
    data: Any, coverage: float = 0.9, confidence: float = 0.95, *, assume_normal: bool = False
) -> xr.Dataset:
    """Return `mean`, and a range `low` to `high` that holds `coverage` of all possible runs.

    It uses order statistics, which suit any distribution but need enough runs: 46 for the
    defaults. `assume_normal` uses Howe's factor instead, and works from 2 runs.
    """
    require_level("coverage", coverage)
    require_level("confidence", confidence)
    data = runs_first(data)
    summary, missing = _summarise(data)
    runs = summary.runs
    if assume_normal:
        variance = (runs - 1) * (1 + 1 / runs) / special.chdtri(runs - 1, confidence)
        reach = special.ndtri((1 + coverage) / 2) * np.sqrt(variance) * summary.std
        low, high = summary.mean - reach, summary.mean + reach
    else:
        # The share between the k-th lowest and k-th highest of n is Beta(n − 2k + 1, 2k).
        ranks = np.arange(1, runs // 2 + 1)
        rank = np.sum(special.betaincc(runs - 2 * ranks + 1, 2 * ranks, coverage) >= confidence)
        if not rank:
            sizes = np.arange(2, 10 + 40 / (1 - coverage))
            needed = sizes[np.argmax(special.betaincc(sizes - 1, 2, coverage) >= confidence)]
            raise ValueError(
                f"tolerance_interval: coverage {coverage:g} at confidence {confidence:g} needs "
                f"{needed:,.0f} runs, not {runs:,}. Run more, or pass assume_normal=True"
            )
        ends = [rank - 1, runs - rank]
        ordered = np.partition(data.values, ends, axis=0)
        low, high = np.where(np.isnan(summary.mean), np.nan, ordered[ends])
    result = _labelled(data, mean=summary.mean, low=low, high=high).assign_coords(missing)
    return result.assign_attrs(confidence=confidence, coverage=coverage, runs=runs)


def as_dataset(data: xr.DataArray, summary: Summary, confidence: float) -> xr.Dataset:
    """Label the interval of a summary as `data` is labelled, without its runs."""
    low, high = summary.bounds(confidence)
    result = _labelled(data, mean=summary.mean, low=low, high=high)
    return result.assign_attrs(confidence=confidence, runs=int(np.max(summary.runs)))


def runs_first(data: Any) -> xr.DataArray:
    """Return a DataArray whose first dimension is `run`. A flat list is one value per run."""
    if isinstance(data, xr.Dataset):
        raise TypeError("data must be one variable, such as ds.mean_return, not a whole Dataset")
    if not isinstance(data, xr.DataArray):
        if np.ndim(data) != 1:
            raise TypeError("data must be a DataArray with a `run` dimension, or a flat list")
        data = xr.DataArray(np.asarray(data), dims="run")
    if "run" in data.coords and "run" not in data.dims:
        data = data.expand_dims("run")
    if not data.sizes.get("run"):
        raise ValueError(f"data has no runs: its dimensions are {dict(data.sizes)}")
    if data.dtype.kind not in "biuf":
        raise TypeError(f"data must hold numbers, not {data.dtype}")
    require_distinct_runs(data)
    return only_where_tried(data).transpose("run", ...)


def require_level(name: str, value: Any) -> None:
    """Raise unless `value` is strictly between 0 and 1."""
    if not (isinstance(value, numbers.Real) and 0 < float(value) < 1):
        raise ValueError(f"{name} must be between 0 and 1, such as 0.95, not {value!r}")


def _labelled(data: xr.DataArray, **variables: np.ndarray) -> xr.Dataset:
    dims = [dim for dim in data.dims if dim != "run"]
    coords = {name: coord for name, coord in data.coords.items() if "run" not in coord.dims}
    return xr.Dataset({name: (dims, values) for name, values in variables.items()}, coords)


def places(missing: xr.DataArray) -> str:
    """Name the settings in which any run is missing."""
    grid = missing.any([dim for dim in WITHIN_A_RUN if dim in missing.dims])
    return listing(grid, np.flatnonzero(grid))


def _summarise(data: xr.DataArray) -> tuple[Summary, dict[str, Any]]:
    """Return the summary and, with a warning if any run is not finite, the coordinate `missing`."""
    summary, grid = Summary.of(data.values), data.isel(run=0, drop=True)
    expected = spread_over(tried(data), grid)
    if np.isfinite(summary.mean)[expected].all():
        return summary, {}
    missing = grid.copy(data=(~np.isfinite(data.values)).sum(0) * expected)
    lacking = (~np.isfinite(data.values) & (missing.values > 0)).reshape(len(data), -1).any(-1)
    warnings.warn(
        f"{data.name or 'data'} is NaN or infinite in {lacking.sum():,} of {len(data):,} runs. "
        f"No run is left out, so there is no interval where that happens: {places(missing)}"
        + (". Under a step budget, use td.stats.curve" if "episode" in data.dims else ""),
        RuntimeWarning,
        stacklevel=3,
    )
    return summary, {"missing": missing.variable}
