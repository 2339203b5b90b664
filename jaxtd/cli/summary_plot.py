"""The picture that `jaxtd sweep` writes."""

import contextlib
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import jaxtd as td
from jaxtd.cli.scores import Score
from jaxtd.stats.labels import lacks

MOST_LINES = 12


def summary_plot(
    ds: xr.Dataset,
    scored: Score,
    best: dict[str, Any],
    title: str,
    curve: str | None,
    world: Any = None,
) -> Figure:
    """Draw the score against the varied fields, and the learning curves that `curve` names.

    With a gridworld, add what the best setting's first run learned there.
    """
    score = scored.values
    varied = [str(dim) for dim in score.dims if dim not in ("agent", "run")]
    varied = [dim for dim in varied if score.sizes[dim] > 1]
    agents = score.agent.values.tolist()
    lines = score.size // score.sizes["run"]
    maps = agents if len(varied) > 1 else []
    tuned = best if set(varied) <= set(best) else _best_of_each(scored) | best
    panels = (len(maps) or int(bool(varied) or not curve)) + bool(curve)
    panels += world is not None
    figure = Figure(figsize=(9.5, 0.5 + 4 * panels), layout="constrained")
    figure.suptitle(title, parse_math=False)
    axes = figure.subplots(panels, squeeze=False)[:, 0]
    if world is not None:
        _draw_learned(axes[-1], world, ds, best)
        axes = axes[:-1]

    if maps:
        _draw_maps(axes, score, varied, tuned)
    elif varied:
        td.plot.sensitivity(score, varied[0], ax=axes[0])
    elif not curve:
        summary = td.stats.mean_interval(score).stack(setting=[...])
        reach = summary["mean"] - summary.low, summary.high - summary["mean"]
        axes[0].errorbar(agents, summary["mean"], reach, fmt="o", capsize=4)
        for place in np.flatnonzero(summary["mean"].isnull()):
            foot = axes[0].get_xaxis_transform()
            axes[0].text(place, 0.03, "some runs failed", ha="center", transform=foot)
        axes[0].set(xlim=(-0.5, len(agents) - 0.5), ylabel=str(score.name).replace("_", " "))
    if curve:
        if lines > MOST_LINES:
            chosen = {dim: tuned[dim] for dim in varied}
            ds = ds.sel(chosen)
            axes[-1].set_title(", ".join(f"{dim} = {value:g}" for dim, value in chosen.items()))
        td.plot.learning_curves(ds, curve, ax=axes[-1])
        _zoom_past_the_start(axes[-1])
    return figure


def _draw_maps(axes: Any, score: xr.DataArray, varied: list[str], tuned: dict[str, Any]) -> None:
    """Give each agent a heat map over the first two fields that it varies, on one scale."""
    maps = []
    for name in score.agent.values.tolist():
        one = score.sel(agent=name)
        own = [dim for dim in varied if not lacks(one, dim).all()]
        rest = {dim: tuned[dim] for dim in own[2:]}
        title = ", ".join([name, *(f"{dim} = {value:g}" for dim, value in rest.items())])
        maps.append((one.sel(rest), list(dict.fromkeys(own + varied))[:2], title))
    means = xr.DataArray(np.hstack([x.mean("run", skipna=False).values.ravel() for x, *_ in maps]))
    for ax, (one, dims, title) in zip(axes, maps, strict=False):
        td.plot.heat_map(one, *dims, ax=ax, vmin=float(means.min()), vmax=float(means.max()))
        ax.set_title(title)


def _best_of_each(scored: Score) -> dict[str, Any]:
    """Return a label for every dimension: the best one of an agent that varies it."""
    score = scored.values
    found = {str(dim): score[dim].values[0] for dim in score.dims}
    for agent in score.agent.values:
        with contextlib.suppress(ValueError):  # All its settings may have failed.
            found |= td.stats.best(score.sel(agent=agent), maximize=scored.maximize).setting
    return found


def _draw_learned(ax: Axes, world: Any, ds: xr.Dataset, best: dict[str, Any]) -> None:
    one = ds.sel(best)
    one = one.isel(dict.fromkeys(one.steps.dims, 0))
    td.plot.values(world, one["q" if "q" in one else "v"], ax=ax)
    if "q" in one:
        td.plot.arrows(world, one.q, ax=ax)
    setting = (str(x) if dim == "agent" else f"{dim} = {x:g}" for dim, x in best.items())
    ax.set_title(f"What it learned: {', '.join(setting)}", wrap=True)


def _zoom_past_the_start(ax: Axes) -> None:
    """The first episodes can be so bad that, if they set the scale, all the rest looks flat."""
    curves = np.array([line.get_ydata() for line in ax.lines])
    later = curves[:, curves.shape[1] // 20 :]
    later = later[np.isfinite(later)]
    if later.size and (span := np.ptp(later)) > 0:
        bottom, top = ax.get_ylim()
        ax.set_ylim(max(bottom, later.min() - span), min(top, later.max() + span))
