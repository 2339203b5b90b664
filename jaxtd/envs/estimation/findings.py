"""From a survey's counts to a model, its rows' observations, and what casts doubt on it."""

from typing import Any

import numpy as np

from jaxtd.core.model import Model
from jaxtd.envs.estimation.spaces import in_row_order
from jaxtd.envs.estimation.survey import TOO_MANY, Survey
from jaxtd.envs.estimation.tally import Tally
from jaxtd.envs.gym import wrapped_time_limit
from jaxtd.exact.chains import reached


class Findings:
    """What an estimate knows beside its model. A run uses none of it, so it is no pytree."""

    def __init__(
        self, survey: Survey, keys: list[Any], tries: np.ndarray, notes: list[str]
    ) -> None:
        self.name, self.steps, self.resets = survey.name, survey.taken, survey.starts.total()
        self.rows = {key: row for row, key in enumerate(keys)}
        seen = dict(zip(survey.numbers, survey.observations, strict=True))
        self.observations = tuple(seen.get(key, key) for key in keys)
        self.actions, self.tries, self.notes = tuple(survey.actions), tries, notes


def conclude(survey: Survey) -> tuple[Model, Findings, int | None]:
    """Return the model, the findings and the time limit, or raise if anything is untried."""
    limit, counts, notes = survey.endings.judge(survey.counts, wrapped_time_limit(survey.env))
    tally, starts = Tally.of(counts), survey.start_counts()
    reachable = reached(tally.links(len(starts)), starts > 0)
    tally = tally.only(reachable[tally.state])
    _require_all_tried(survey, tally, reachable, limit)

    eventful = tally.terminated | (tally.after != tally.state) | (tally.reward != 0)
    for state in np.setdiff1d(tally.state, tally.state[eventful])[:1]:
        notes.append(
            f"At {survey.observations[state]!r} nothing more happens, and the episode goes on. "
            "If that is a goal, return terminated=True there."
        )

    keys = in_row_order(list(survey.numbers), survey.env.observation_space)
    if unseen := len(keys) - len(survey.numbers):
        notes.append(f"{unseen:,} of the observations in its space never occurred.")
    row_of = {key: row for row, key in enumerate(keys)}
    rows = np.array([row_of[key] for key in survey.numbers])
    tally = tally._replace(state=rows[tally.state], after=rows[tally.after])
    model = tally.model(np.bincount(rows, starts, len(keys)), len(survey.actions))
    return model, Findings(survey, keys, tally.tries(model.legal.shape), notes), limit


def _require_all_tried(
    survey: Survey, tally: Tally, reachable: np.ndarray, limit: int | None
) -> None:
    legal = np.isfinite(survey.tries)
    untried = reachable[:, None] & legal & (tally.tries(legal.shape) == 0)
    if not untried.any():
        return
    state, action = np.argwhere(untried)[-1]
    if survey.latest_find > survey.taken / 2:
        remedy = f"New observations were still turning up. {TOO_MANY}"
    else:
        remedy = "Raise steps, or see that reset restores all that steps change"
    if (survey.endings.cut or limit) and (reachable & (untried == legal).all(-1)).any():
        remedy += (
            ". Some were seen only as an episode was cut short, which is not termination: raise "
            "the time limit, or return terminated=True where the problem really ends"
        )
    raise ValueError(
        f"after {survey.taken:,} steps of {survey.name}, {untried.sum():,} reachable state-action "
        f"pairs remain untried, such as {survey.describe(state, action)}. {remedy}"
    )
