"""The work of `jaxtd sweep`: run it, save it, then print and plot each setting's score."""

import math
import signal
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

import jaxtd as td
from jaxtd.cli.agents import grid_sizes
from jaxtd.cli.interrupts import leave, on_ctrl_c
from jaxtd.cli.output import claim_name
from jaxtd.cli.parsing import split_names
from jaxtd.cli.scores import Score, choose_score
from jaxtd.cli.summary_plot import summary_plot

MOST_CURVE_POINTS = 10**7
"""Learning curves that nobody asked for are thinned to about this many numbers."""
POINTS_AGAINST_STEPS = 200
MOST_ROWS = 100


def run_and_report(
    env: td.Env, agents: dict[str, Any], *, title: str, out: Path, record: list[str], **options: Any
) -> None:
    """Run `td.sweep` with `options`, and write its dataset, table and plot in `out`."""
    first = next(iter(agents.values()))
    predicts, learned = first.table == "v", "weights" if first.features else first.table
    if predicts and type(env).model is td.Env.model:
        raise ValueError(
            f"--agent: prediction is scored against exact values, and {title} has none. Choose a "
            "control agent such as sarsa, or a problem such as random-walk. In Python, td.sweep "
            "runs it unscored"
        )
    mapped = options["runs"] == 1 and not first.features and _has_grid(env)
    names = split_names(record)
    if not names:
        by_step = ["reward"] * (options["steps"] is not None)
        names = ["rms_error"] if predicts else ["episode_return", *by_step]
        if options["every"] is None:
            options["every"] = _affordable_stride(
                env, agents, options["episodes"], options["steps"]
            )
    finals = [learned] * (predicts or mapped) + ["final_rms_error"] * predicts
    kept, reduce = tuple(dict.fromkeys(names + finals)), not record and options["runs"] > 1
    ds = _sweep(out, env, agents, record=kept, reduce=reduce, **options)

    # Saved first, so that nothing that goes wrong below can cost the results.
    file = _save(ds, out)
    print(f"Wrote {file}\n")
    curve = "rms_error" if predicts else "episode_return" if ds.episodes.any() else "reward"
    rebuilt = options["steps"] is not None and options["every"] is None
    drawable = curve in names and (not rebuilt or "episode_length" in names)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*No run is left out")  # The report says where.
        score = choose_score(ds, continuing=_never_ends(env))
        best = _print_scores(ds, score, file.with_suffix(".csv"))
        curves, world = (curve if drawable else None), (env if mapped else None)
        figure = summary_plot(ds, score.values, best.setting, title, curves, world)
    figure.savefig(file.with_suffix(".png"), dpi=150)
    print(f"Wrote {file.with_suffix('.csv')} and {file.with_suffix('.png')}")


def _never_ends(env: td.Env) -> bool:
    if isinstance(env, td.envs.TabularMDP):
        return not env.model().terminated.any()
    return not np.any(getattr(env, "terminals", True))


def _print_scores(ds: xr.Dataset, score: Score, csv: Path) -> td.stats.Best:
    summary = td.stats.mean_interval(score.values)[["mean", "low", "high"]]
    if "failed" in ds:
        summary["failed"] = ds.failed.sum("run")
    table = summary.to_dataframe().reset_index()
    table.assign(runs=ds.sizes["run"]).to_csv(csv, index=False)
    if score.reason:
        print(score.reason)
    if ds.run.size == 1:
        basis, table = "in one run, which gives no interval", table.drop(columns=["low", "high"])
    else:
        basis = f"over {ds.run.size:,} runs, with 95% intervals"
    print(f"{score.values.name} {basis} ({ds.engine} engine)")
    print(_rounded(table).to_string(index=False, max_rows=MOST_ROWS))
    if cut := int(ds.truncations.sum()):
        print(f"The time limit ended {cut:,} of {int(ds.episodes.sum()):,} episodes.")
    if "failed" in ds:
        for cause, count in pd.Series(ds.failure.values[ds.failed.values]).value_counts().items():
            print(f"{count:,} of {ds.failed.size:,} runs failed: {cause}.")
    best = td.stats.best(score.values, maximize=score.maximize)
    print(f"\n{best}\n")
    return best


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


def _affordable_stride(env: Any, agents: dict[str, Any], episodes: Any, steps: Any) -> int | None:
    """Return `every` for the default curves, or None for each episode."""
    settings = len(agents) * math.prod(grid_sizes(env, agents))
    points = max(MOST_CURVE_POINTS // settings, 1)
    if steps is not None:
        return max(-(-steps // min(points, POINTS_AGAINST_STEPS)), 1)
    return -(-episodes // points) if episodes > points else None


def _save(ds: xr.Dataset, out: Path) -> Path:
    file = claim_name(out, "sweep", [".nc", ".csv", ".png"])
    try:
        td.save(ds, file)
    except BaseException:
        file.unlink()
        raise
    return file


def _rounded(table: pd.DataFrame) -> pd.DataFrame:
    """Keep five digits of a typical score, and as many decimals of the rest."""
    decimals = 4 - math.floor(math.log10(table["mean"].abs().fillna(1).median() or 1))
    return table.round(dict.fromkeys(["mean", "low", "high"], decimals))


def _has_grid(env: Any) -> bool:
    try:
        td.plot.layout(env)
    except TypeError:
        return False
    return True
