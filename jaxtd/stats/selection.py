"""The best setting of a sweep, and how much to trust it."""

import dataclasses
from typing import Any

import numpy as np
import xarray as xr

from jaxtd.stats import labels
from jaxtd.stats.intervals import WITHIN_A_RUN, Summary, require_level, runs_first


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Best:
    """What `best` found. It prints and displays as a short report."""

    setting: dict[str, Any]
    """The setting with the best mean, ready for `.sel`. It omits axes that its agent lacks."""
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
    tied: bool
    """Whether there are several settings, and all score the same in every run."""
    _notes: tuple[str, ...]
    _agent: Any
    """The one agent that was ranked, if it had been selected beforehand."""

    def select[Data: (xr.DataArray, xr.Dataset)](self, data: Data) -> Data:
        """Return a sweep's data at this setting, less the axes that only other agents varied."""
        if self._agent in data.indexes.get("agent", ()):
            data = data.sel(agent=self._agent)
        return labels.without_copies(data.sel(self.setting))

    def __repr__(self) -> str:
        if self.tied:
            lines = [
                f"Every setting ties in every run, with mean {self.observed:.5g}. None is best"
            ]
            return "\n".join([*lines, *self._notes])
        name = labels.describe(self.contenders, self.setting)
        lines = [f"Best: {name}, with mean {self.observed:.5g}"]
        if np.isnan(self.low):
            lines.append("Too few runs to judge it: an interval needs 4")
        else:
            lines.append(
                f"Without selection bias: {self.mean:.5g} "
                f"({100 * self.confidence:g}% interval {self.low:.5g} to {self.high:.5g})"
            )
        return "\n".join([*lines, *self._notes])


def best(data: Any, confidence: float = 0.95, *, maximize: bool = True) -> Best:
    """Rank the settings along every dimension but `run`, by their mean.

    The contenders include the truly best setting with probability `confidence` or more.
    """
    require_level("confidence", confidence)
    data = runs_first(data)
    if within_run := set(WITHIN_A_RUN).intersection(data.dims):
        raise ValueError(
            f"best needs one number per run: first reduce over {sorted(within_run)}. If runs may "
            "have failed, do so with skipna=False, or they are scored on the part before that"
        )
    sign = 1 if maximize else -1
    scores = sign * data.values.astype(np.float64).reshape(len(data), -1)
    grid = data.isel(run=0, drop=True)
    originals, ran = labels.originals(grid), labels.spread_over(labels.tried(grid), grid).ravel()
    finite = np.isfinite(scores).all(0)
    ranked = np.flatnonzero(finite & (originals == np.arange(grid.size)))
    if not len(ranked):
        raise ValueError(f"best: every setting has runs whose {data.name or 'value'} is not finite")
    scores = scores[:, ranked]
    # Totals that are equal can differ in the rounding of their sums.
    tied = len(ranked) > 1 and np.allclose(scores, scores[:, :1], rtol=1e-12, atol=0)
    winner = 0 if tied else scores.mean(0).argmax()
    contending = ranked[tied | ~_beaten(scores, winner, 1 - confidence)]
    setting = labels.setting_at(grid, ranked[winner])
    at_edge = () if tied else tuple(dim for dim in setting if _at_edge(data, setting, dim))

    notes, rivals = [], contending[contending != ranked[winner]]
    if len(rivals) and not tied:
        notes.append(f"Cannot be told apart from: {labels.listing(grid, rivals)}")
    elif len(ranked) > 1 and not tied:
        notes.append("Every other ranked setting is worse")
    if maximize and str(data.name).endswith("rms_error") and (scores > 0).all():
        notes.append("That is the highest error. For the lowest, pass maximize=False")
    if at_edge:
        notes.append(f"At the edge of the grid in {', '.join(at_edge)}")
    if len(unranked := np.flatnonzero(ran & ~finite)):
        notes.append(f"Not ranked (NaN or infinite runs): {labels.listing(grid, unranked)}")

    def on_grid(mask: np.ndarray) -> xr.DataArray:
        return xr.DataArray(mask.reshape(grid.shape), grid.coords, grid.dims)

    mean, *ends = sign * _held_out(scores, confidence)
    return Best(
        setting=setting,
        observed=float(sign * scores[:, winner].mean()),
        mean=float(mean),
        low=float(np.min(ends)),
        high=float(np.max(ends)),
        contenders=on_grid(np.isin(originals, contending)),
        unranked=on_grid(ran & ~finite),
        at_edge=at_edge,
        confidence=confidence,
        tied=bool(tied),
        _notes=tuple(notes),
        _agent=grid["agent"].item() if "agent" in grid.coords and not grid["agent"].ndim else None,
    )


def _beaten(scores: np.ndarray, winner: Any, risk: float) -> np.ndarray:
    """Test each setting against the winner: one-sided, paired, with Bonferroni's correction."""
    margins, level = scores[:, [winner]] - scores, risk / max(scores.shape[1] - 1, 1)
    # One wild run can swamp the t-test, even when every run points the same way.
    always_lost = (margins >= 0).all(0) & (0.5 ** (margins > 0).sum(0) < level)
    return always_lost | (Summary.of(margins).p_value() / 2 < level)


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


def _at_edge(data: xr.DataArray, setting: dict[str, Any], dim: str) -> bool:
    if data[dim].dtype.kind not in "iuf" or labels.configurations(data, dim):
        return False
    line = data.sel({other: label for other, label in setting.items() if other != dim})
    ran = labels.tried(line).broadcast_like(line[dim])
    line = line.isel({dim: ran.any([other for other in ran.dims if other != dim]).values})
    matters = (line != line.sel({dim: setting[dim]})).any()
    return bool(matters and setting[dim] in (line[dim].min(), line[dim].max()))
