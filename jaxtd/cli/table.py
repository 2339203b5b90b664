"""The table of scores that `jaxtd sweep` prints and writes."""

import math
from pathlib import Path

import pandas as pd
import xarray as xr

import jaxtd as td
from jaxtd.cli.scores import Score
from jaxtd.stats import labels

MOST_ROWS = 100


def print_scores(ds: xr.Dataset, score: Score, csv: Path) -> td.stats.Best:
    """Print each setting's score, write that to `csv`, and return the best."""
    summary = td.stats.mean_interval(score.values)[["mean", "low", "high"]]
    if "failed" in ds:
        summary["failed"] = ds.failed.sum("run")
    grid = summary["mean"]
    original = grid.copy(data=labels.is_original(grid))
    table, real = _without_copies(summary, original), labels.spread_over(original, ds.steps)
    table.assign(runs=ds.sizes["run"]).to_csv(csv, index=False)
    if score.reason:
        print(score.reason)
    if ds.run.size == 1:
        basis, table = "in one run, which gives no interval", table.drop(columns=["low", "high"])
    else:
        basis = f"over {ds.run.size:,} runs, with 95% intervals"
    print(f"{score.values.name} {basis} ({ds.engine} engine)")
    print(_rounded(table).to_string(index=False, max_rows=MOST_ROWS))
    if cut := int(ds.truncations.values[real].sum()):
        print(f"The time limit ended {cut:,} of {int(ds.episodes.values[real].sum()):,} episodes.")
    if "failed" in ds:
        causes = pd.Series(ds.failure.values[ds.failed.values & real])
        for cause, count in causes.value_counts().items():
            print(f"{count:,} of {real.sum():,} runs failed: {cause}.")
    best = td.stats.best(score.values, maximize=score.maximize)
    print(f"\n{best}\n")
    return best


def _without_copies(summary: xr.Dataset, original: xr.DataArray) -> pd.DataFrame:
    """Return a row for each setting, with a blank for each field that its agent lacks."""
    grid = summary["mean"]
    table = summary.drop_vars("unused_axes", errors="ignore").to_dataframe(grid.dims).reset_index()
    for dim in grid.dims:
        if (lacking := labels.spread_over(labels.lacks(grid, dim), grid).ravel()).any():
            table[dim] = table[dim].astype(object).mask(lacking, "")
    return table[original.values.ravel()]


def _rounded(table: pd.DataFrame) -> pd.DataFrame:
    """Keep five digits of a typical score, and as many decimals of the rest."""
    decimals = 4 - math.floor(math.log10(table["mean"].abs().fillna(1).median() or 1))
    return table.round(dict.fromkeys(["mean", "low", "high"], decimals))
