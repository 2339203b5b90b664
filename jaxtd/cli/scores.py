"""What `jaxtd sweep` ranks settings by."""

import itertools
from typing import Any, NamedTuple

import jax
import xarray as xr

import jaxtd as td


class Score(NamedTuple):
    values: xr.DataArray
    curves: tuple[str, ...]
    """Those that show it improve, best first."""
    maximize: bool = True
    reason: str = ""
    """Why it is not the usual score."""


def choose_score(ds: xr.Dataset, predicts: bool) -> Score:
    """Return the final error or the mean return, unless that cannot tell settings apart."""
    if predicts:
        return Score(ds.final_rms_error, ("rms_error",), maximize=False)
    sound = ds.total_reward.notnull()
    if not sound.any():
        raise ValueError(f"every run failed: {', '.join(sorted(set(ds.failure.values.flat)))}")
    if (sound & (ds.episodes == 0)).any():
        rate = (ds.total_reward / ds.steps).rename("reward_per_step")
        lack = "Some runs ended no episode" if ds.episodes.any() else "No episode ended"
        return Score(rate, ("reward",), reason=f"{lack}, so the score is the reward per step.")
    found = td.stats.best(ds.mean_return)
    if not (found.tied and found.observed):
        return Score(ds.mean_return, ("episode_return",))
    # Earning the same sooner is better, and so is paying the same later.
    lengths = (ds.steps / ds.episodes).where(sound).rename("steps_per_episode")
    reason = (
        f"Every setting ties on mean_return, at {found.observed:.5g}, so the score is the steps "
        f"per episode: the {'fewer' if found.observed > 0 else 'more'} the better."
    )
    curves = "episode_length", "reward", "episode_return"
    return Score(lengths, curves, found.observed < 0, reason)


def final_error(v: xr.DataArray, env: Any, agent: Any) -> xr.DataArray:
    """Return `final_rms_error` for a checkpoint of release 0.1.0, which holds only V."""
    dims = [str(dim) for dim in v.dims if dim not in ("agent", "run", "state")]
    error = xr.zeros_like(v.isel(state=0, drop=True))
    for labels in itertools.product(*(v[dim].values.tolist() for dim in dims)):
        setting = dict(zip(dims, labels, strict=True))

        def fixed(path: Any, leaf: Any, setting: dict[str, Any] = setting) -> Any:
            return setting[leaf.name or path[-1].name] if hasattr(leaf, "labels") else leaf

        true = td.exact.true_values(*jax.tree.map_with_path(fixed, (env, agent)))
        difference = v.sel(setting) - xr.DataArray(true, {"state": range(len(true))})
        error.loc[setting] = (difference**2).mean("state") ** 0.5
    return error
