"""The best setting of a sweep, and how much to trust it."""

import dataclasses
from typing import Any

import numpy as np
import xarray as xr

from jaxtd.stats.intervals import Summary, require_level, runs_first

MOST_LISTED = 8


@dataclasses.dataclass(frozen=True, eq=False)
class Best:
    """What `best` found. Printing it gives a short report."""

    setting: dict[str, Any]
    """The setting with the best mean, ready for `.sel`."""
    observed: float
    """Its mean. Having been picked as the best, this flatters it."""
    mean: float
    """The performance of a setting picked on half of the runs, measured on the other half."""
    low: float
    high: float
    contenders: xr.DataArray
    """True for the settings that cannot be told apart from the best, itself included."""
    unranked: xr.DataArray
    """True for the settings that have a NaN or infinite run."""
    at_edge: tuple[str, ...]
    """The numeric dimensions in which the best setting is the lowest or highest tried."""
    confidence: float

    def __str__(self) -> str:
        lines = [f"Best: {_describe(self.setting)}, with mean {self.observed:.5g}"]
        if np.isnan(self.low):
            lines.append("Too few runs to judge it: an interval needs 4")
        else:
            lines.append(
                f"Without selection bias: {self.mean:.5g} "
                f"({100 * self.confidence:g}% interval {self.low:.5g} to {self.high:.5g})"
            )
        if rivals := [s for s in _settings(self.contenders) if s != self.setting]:
            lines.append(f"Cannot be told apart from: {_listing(rivals)}")
        elif self.contenders.size > 1 + self.unranked.sum():
            lines.append("Every other ranked setting is worse")
        if self.at_edge:
            lines.append(f"At the edge of the grid in {', '.join(self.at_edge)}")
        if self.unranked.any():
            lines.append(f"Not ranked (NaN or infinite runs): {_listing(_settings(self.unranked))}")
        return "\n".join(lines)


def best(data: Any, confidence: float = 0.95, *, maximize: bool = True) -> Best:
    """Rank the settings along every dimension but `run`, by their mean.

    The contenders include the truly best setting with probability `confidence` or more.
    """
    require_level("confidence", confidence)
    data = runs_first(data)
    if within_run := {"episode", "state", "action"}.intersection(data.dims):
        raise ValueError(f"best needs one number per run: first reduce over {sorted(within_run)}")
    sign = 1 if maximize else -1
    scores = sign * data.values.astype(np.float64).reshape(len(data), -1)
    ranked = np.isfinite(scores).all(0)
    if not ranked.any():
        raise ValueError(f"best: every setting has runs whose {data.name or 'value'} is not finite")
    scores = scores[:, ranked]
    winner = scores.mean(0).argmax()

    # One-sided paired tests against the winner, with Bonferroni's correction.
    p_values = Summary.of(scores[:, [winner]] - scores).p_value() / 2
    contenders = ranked.copy()
    contenders[ranked] = ~(p_values < (1 - confidence) / max(ranked.sum() - 1, 1))

    grid = data.isel(run=0, drop=True).reset_coords(drop=True)

    def on_grid(mask: np.ndarray) -> xr.DataArray:
        return xr.DataArray(mask.reshape(grid.shape), grid.coords, grid.dims)

    position = np.unravel_index(np.flatnonzero(ranked)[winner], grid.shape)
    place = dict(zip(map(str, grid.dims), position, strict=True))
    mean, *ends = sign * _held_out(scores, confidence)
    return Best(
        setting={dim: data[dim].values.tolist()[i] for dim, i in place.items()},
        observed=float(sign * scores[:, winner].mean()),
        mean=float(mean),
        low=float(np.min(ends)),
        high=float(np.max(ends)),
        contenders=on_grid(contenders),
        unranked=on_grid(~ranked),
        at_edge=tuple(dim for dim in place if _at_edge(data, place, dim)),
        confidence=confidence,
    )


def _held_out(scores: np.ndarray, confidence: float) -> np.ndarray:
    """Pick on one half and score on the other, both ways round: the double estimator.

    The two scores are correlated, so averaging them is not taken to narrow the interval.
    """
    if len(scores) < 2:
        return np.full(3, np.nan)
    if scores.shape[1] == 1:  # With nothing to pick, there is no bias.
        summary = Summary.of(scores[:, 0])
        return np.array([summary.mean, *summary.bounds(confidence)])
    halves, estimates = (scores[0::2], scores[1::2]), []
    for picking, scoring in (halves, halves[::-1]):
        summary = Summary.of(scoring[:, picking.mean(0).argmax()])
        estimates.append((summary.mean, *summary.bounds(confidence)))
    return np.average(estimates, axis=0, weights=[len(half) for half in halves[::-1]])


def _at_edge(data: xr.DataArray, place: dict[str, Any], dim: str) -> bool:
    tried = data[dim].values
    line = data.isel({other: i for other, i in place.items() if other != dim})
    matters = (line != line.isel({dim: place[dim]})).any()
    numeric = tried.dtype.kind in "iuf"
    return bool(numeric and matters and tried[place[dim]] in (tried.min(), tried.max()))


def _settings(mask: xr.DataArray) -> list[dict[str, Any]]:
    labels = {str(dim): mask[dim].values.tolist() for dim in mask.dims}
    return [
        {dim: labels[dim][i] for dim, i in zip(labels, position, strict=True)}
        for position in np.argwhere(mask.values)
    ]


def _describe(setting: dict[str, Any]) -> str:
    return ", ".join(f"{dim}={value}" for dim, value in setting.items()) or "the only setting"


def _listing(settings: list[dict[str, Any]]) -> str:
    more = f"; and {len(settings) - MOST_LISTED} more" if len(settings) > MOST_LISTED else ""
    return "; ".join(map(_describe, settings[:MOST_LISTED])) + more
