"""What `jaxtd sweep` ranks settings by."""

from typing import NamedTuple

import xarray as xr

import jaxtd as td


class Score(NamedTuple):
    values: xr.DataArray
    maximize: bool = True
    reason: str = ""
    """Why it is not the usual score."""


def choose_score(ds: xr.Dataset, continuing: bool) -> Score:
    """Return the final error or the mean return, unless that cannot tell settings apart."""
    if "final_rms_error" in ds:
        return Score(ds.final_rms_error, maximize=False)
    sound = ds.total_reward.notnull()
    if not sound.any():
        raise ValueError(f"every run failed: {', '.join(sorted(set(ds.failure.values.flat)))}")
    if continuing and not ds.episodes.any():
        rate = (ds.total_reward / ds.steps).rename("reward_per_step")
        return Score(rate, reason="The task has no end, so the score is the reward per step.")
    if unscored := int((sound & (ds.episodes == 0)).sum()):
        raise ValueError(
            f"{unscored:,} of {sound.size:,} runs ended no episode, so they have no score. "
            "Raise --steps, or give --max-episode-steps"
        )
    found = td.stats.best(ds.mean_return)
    if not (found.tied and found.observed):
        return Score(ds.mean_return)
    # Earning the same sooner is better, and so is paying the same later.
    lengths = (ds.steps / ds.episodes).where(sound).rename("steps_per_episode")
    reason = (
        f"Every setting ties on mean_return, at {found.observed:.5g}, so the score is the steps "
        f"per episode: the {'fewer' if found.observed > 0 else 'more'} the better."
    )
    return Score(lengths, found.observed < 0, reason)
