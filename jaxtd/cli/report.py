"""The work of `jaxtd sweep`: run it, save it, then print and plot each setting's score."""

import itertools
import math
import signal
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import jaxtd as td
from jaxtd.cli.interrupts import leave, on_ctrl_c
from jaxtd.cli.output import claim_name
from jaxtd.cli.parsing import split_names
from jaxtd.core.fields import Vary

MOST_CURVE_POINTS = 10**7
"""Learning curves that nobody asked for are kept only up to this many numbers."""

MOST_LINES = 12
MOST_ROWS = 100


def run_and_report(
    env: td.Env, agents: dict[str, Any], *, title: str, out: Path, record: list[str], **options: Any
) -> None:
    """Run `td.sweep` with `options`, and write its dataset, table and plot in `out`."""
    agent = next(iter(agents.values()))
    predicts = agent.table == "v"
    curve = "rms_error" if predicts else "episode_return"
    names = split_names(record) or _affordable_curves(curve, (env, agent), len(agents), options)
    reduce = bool(names) and not record and options["episodes"] is not None
    kept = tuple(dict.fromkeys([*names, *(["v"] if predicts else [])]))
    ds = _sweep(out, env, agents, record=kept, reduce=reduce, **options)

    # Saved first, so that nothing that goes wrong below can cost the results.
    file = _save(ds, out)
    print(f"Wrote {file}\n")
    score = _final_error(ds.v, env, agent) if predicts else ds.mean_return
    if unscored := int(score.isnull().sum()):
        raise ValueError(
            f"{unscored:,} of {score.size:,} runs ended no episode, so they have no score. "
            "Raise --steps, or give --max-episode-steps"
        )
    table = td.stats.mean_interval(score).to_dataframe().reset_index()
    table.assign(runs=ds.sizes["run"]).to_csv(file.with_suffix(".csv"), index=False)
    print(f"{score.name} over {ds.sizes['run']:,} runs, with 95% intervals ({ds.engine} engine)")
    print(_rounded(table).to_string(index=False, max_rows=MOST_ROWS))
    if cut := int(ds.truncations.sum()):
        print(f"The time limit ended {cut:,} of {int(ds.episodes.sum()):,} episodes.")
    best = td.stats.best(score, maximize=not predicts)
    print(f"\n{best}\n")

    drawable = curve in names and (options["steps"] is None or "episode_length" in names)
    figure = _plot(score, best.setting, title, ds if drawable else None, curve)
    figure.savefig(file.with_suffix(".png"), dpi=150)
    print(f"Wrote {file.with_suffix('.csv')} and {file.with_suffix('.png')}")


def _sweep(out: Path, *args: Any, **options: Any) -> xr.Dataset:
    """Call `td.sweep`. If it stops early with no checkpoint, save the runs that had finished."""
    try:
        # With Python's own handler in place, the sweep stops its workers in good order.
        with on_ctrl_c(signal.default_int_handler):
            return td.sweep(*args, **options)
    except (KeyboardInterrupt, td.SweepError) as stop:
        partial = getattr(stop, "results", None)
        if options["checkpoint"] is None and partial is not None:
            finished = partial.get("finished", xr.ones_like(partial.steps, bool))
            if finished.any():
                print(f"Wrote {int(finished.sum()):,} finished runs in {_save(partial, out)}")
        if isinstance(stop, KeyboardInterrupt):
            leave()
        raise


def _affordable_curves(curve: str, parts: Any, agents: int, options: dict[str, Any]) -> list[str]:
    """Mean curves take no room per run. Under a step budget only whole curves will do."""
    grids = [leaf for leaf in jax.tree.leaves(parts) if isinstance(leaf, Vary)]
    settings = agents * math.prod(len(grid.values) for grid in grids)
    if options["steps"] is None:
        names, points = [curve], options["episodes"]
    else:
        names, points = [curve, "episode_length"], options["steps"] * options["runs"]
    return names if settings * points <= MOST_CURVE_POINTS else []


def _save(ds: xr.Dataset, out: Path) -> Path:
    file = claim_name(out)
    try:
        td.save(ds, file)
    except BaseException:
        file.unlink()
        raise
    return file


def _final_error(v: xr.DataArray, env: td.Env, agent: Any) -> xr.DataArray:
    """Return the RMS error of each run's last V, against the true values of its setting."""
    same_truth = ("agent", "alpha", "initial_value", "run", "state")
    dims = [str(dim) for dim in v.dims if dim not in same_truth]
    error = xr.zeros_like(v.isel(state=0, drop=True)).rename("final_rms_error")
    for values in itertools.product(*(v[dim].values.tolist() for dim in dims)):
        setting = dict(zip(dims, values, strict=True))
        true = td.exact.true_values(*_fix((env, agent), setting | {"alpha": 0, "initial_value": 0}))
        difference = v.sel(setting) - xr.DataArray(true, {"state": range(len(true))})
        error.loc[setting] = np.sqrt((difference**2).mean("state"))
    return error


def _fix(parts: Any, setting: dict[str, Any]) -> Any:
    return jax.tree.map_with_path(
        lambda path, leaf: setting.get(getattr(path[-1], "name", ""), leaf), parts
    )


def _rounded(table: pd.DataFrame) -> pd.DataFrame:
    """Keep five digits of a typical score, and as many decimals of the rest."""
    decimals = 4 - math.floor(math.log10(table["mean"].abs().median() or 1))
    return table.round(dict.fromkeys(["mean", "low", "high"], decimals))


def _plot(
    score: xr.DataArray, best: dict[str, Any], title: str, ds: xr.Dataset | None, curve: str
) -> Figure:
    """Draw the score against the varied fields and, if `ds` is given, learning curves."""
    varied = [str(dim) for dim in score.dims if dim not in ("agent", "run")]
    varied = [dim for dim in varied if score.sizes[dim] > 1]
    agents = score.agent.values.tolist()
    lines = score.size // score.sizes["run"]
    maps = agents if len(varied) > 1 else []
    panels = (len(maps) or int(bool(varied) or ds is None)) + (ds is not None)
    figure = Figure(figsize=(8, 0.5 + 4 * panels), layout="constrained")
    figure.suptitle(title, parse_math=False)
    axes = figure.subplots(panels, squeeze=False)[:, 0]

    if maps:
        rest = {dim: best[dim] for dim in varied[2:]}
        means = score.sel(rest).mean("run")
        scale: dict[str, Any] = {"vmin": float(means.min()), "vmax": float(means.max())}
        for ax, name in zip(axes, maps, strict=False):
            td.plot.heat_map(means.sel(agent=name), *varied[:2], ax=ax, **scale)
            ax.set_title(", ".join([name, *(f"{dim} = {value:g}" for dim, value in rest.items())]))
    elif varied:
        td.plot.sensitivity(score, varied[0], ax=axes[0])
    elif ds is None:
        summary = td.stats.mean_interval(score).stack(setting=[...])
        reach = summary["mean"] - summary.low, summary.high - summary["mean"]
        axes[0].errorbar(agents, summary["mean"], reach, fmt="o", capsize=4)
        axes[0].set(xlim=(-0.5, len(agents) - 0.5), ylabel=str(score.name).replace("_", " "))
    if ds is not None:
        if lines > MOST_LINES:
            chosen = {dim: best[dim] for dim in varied}
            ds = ds.sel(chosen)
            axes[-1].set_title(", ".join(f"{dim} = {value:g}" for dim, value in chosen.items()))
        td.plot.learning_curves(ds, curve, ax=axes[-1])
        _zoom_past_the_start(axes[-1])
    return figure


def _zoom_past_the_start(ax: Axes) -> None:
    """The first episodes can be so bad that, if they set the scale, all the rest looks flat."""
    curves = np.array([line.get_ydata() for line in ax.lines])
    later = curves[:, curves.shape[1] // 20 :]
    if (span := np.ptp(later)) > 0:
        bottom, top = ax.get_ylim()
        ax.set_ylim(max(bottom, later.min() - span), min(top, later.max() + span))
