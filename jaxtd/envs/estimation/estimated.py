"""`estimate`, and the problem that it returns."""

import contextlib
import textwrap
from collections.abc import Hashable
from typing import Any

import equinox as eqx
import numpy as np

from jaxtd.core.fields import require_count
from jaxtd.core.model import Model
from jaxtd.envs.estimation.spaces import in_row_order, key_of
from jaxtd.envs.estimation.survey import TOO_MANY, Survey
from jaxtd.envs.estimation.tally import Tally
from jaxtd.envs.gym import made, wrapped_time_limit
from jaxtd.envs.tabular import TabularMDP
from jaxtd.exact import solve
from jaxtd.exact.chains import Chain, reached, solve_chain
from jaxtd.exact.dynamics import Dynamics
from jaxtd.system.bars import progress_bar

CONVINCING_TRIES = 10
"""A model counts as exact only if every action did the same this many times."""


class Findings:
    """What an estimate knows beside its model. A run uses none of it, so it is no pytree."""

    def __init__(self, survey: Survey, keys: list[Hashable], tries: np.ndarray) -> None:
        self.name, self.steps, self.resets = survey.name, survey.taken, survey.starts.total()
        self.rows = {key: row for row, key in enumerate(keys)}
        seen = dict(zip(survey.numbers, survey.observations, strict=True))
        self.observations = tuple(seen.get(key, key) for key in keys)
        self.actions, self.tries = tuple(survey.actions), tries
        self.notes: list[str] = []


class EstimatedMDP(TabularMDP):
    """The table that `estimate` makes. Printing it says how far to trust it."""

    _findings: Findings = eqx.field(static=True)

    def __init__(self, model: Model, findings: Findings, max_episode_steps: int | None) -> None:
        super().__init__(model, max_episode_steps=max_episode_steps)
        self._findings = findings

    @property
    def observations(self) -> tuple[Any, ...]:
        """The observation of each row."""
        return self._findings.observations

    @property
    def actions(self) -> tuple[Any, ...]:
        """The environment's action for each column."""
        return self._findings.actions

    @property
    def tries(self) -> np.ndarray:
        """The number of steps behind each (state, action)."""
        return self._findings.tries

    @property
    def exact(self) -> bool:
        """Whether there was one start, and every action always did the same, 10 times or more."""
        certain = not self._random().any() and self.dynamics.start.max() == 1
        return bool(certain and self._fewest_tries() >= CONVINCING_TRIES)

    def row(self, observation: Any) -> int:
        """Return the row of one of the environment's observations."""
        try:
            return self._findings.rows[key_of(observation)]
        except KeyError:
            name = self._findings.name
            raise ValueError(f"{name} never gave the observation {observation!r}") from None

    def standard_error(self, gamma: float = 1.0) -> float:
        """Return how far sampling may have moved `td.exact.solve(self, gamma).start_value`.

        It is the delta method's answer, and so knows nothing of outcomes that were never seen.
        """
        model, solution = self.dynamics, solve(self, gamma)
        v = np.nan_to_num(solution.v, neginf=0)
        targets = model.reward + gamma * np.where(model.terminated, 0, v[model.next_state])
        noise = _variance(targets, model.probability) / np.maximum(self.tries, 1)
        dynamics = Dynamics(model)
        met = dynamics.visited(solution.policy)
        chain = dynamics.chain(solution.policy).within(met)
        backwards = Chain(chain.moves.T.tocsr(), 1 - chain.moves.sum(0), chain.reward)
        visits = solve_chain(backwards, gamma, model.start[met][None])[0]
        of_steps = ((visits[:, None] * solution.policy[met]) ** 2 * noise[met]).sum()
        return float(np.sqrt(of_steps + _variance(v, model.start) / self._findings.resets))

    def __repr__(self) -> str:
        found, limit = self._findings, self.max_episode_steps
        sizes = (
            f"{found.name}, estimated from {found.steps:,} steps: {self.num_states:,} states, "
            f"{self.num_actions:,} actions, "
            + (f"a time limit of {limit:,}." if limit else "no time limit.")
        )
        return "\n".join(textwrap.fill(x, 100) for x in [sizes, *self._verdict(), *found.notes])

    def _verdict(self) -> list[str]:
        fewest, random = self._fewest_tries(), self._random()
        tried = f"tried in each state {fewest:,} or more times"
        if self.exact:
            return [f"Exact, as far as trying can tell: each action, {tried}, always did the same."]
        if random.any():
            tries = self.tries[random]
            lines = [
                f"Not exact: {len(tries):,} of {self.dynamics.legal.sum():,} state-action pairs "
                f"have random results. Each was tried {tries.min():,} or more times, so a "
                f"probability's standard error is at most {0.5 / np.sqrt(tries.min()):.2g}, and "
                f"for half of them {0.5 / np.sqrt(np.median(tries)):.2g}."
            ]
        elif fewest < CONVINCING_TRIES:
            lines = [f"Perhaps exact: each action, {tried}, did the same. Raise steps to be sure."]
        else:
            lines = [f"Exact but for its start: each action, {tried}, always did the same."]
        if (starts := np.count_nonzero(self.dynamics.start)) > 1:
            resets = self._findings.resets
            lines.append(f"The chances of its {starts:,} starts come from {resets:,} resets.")
        return lines

    def _random(self) -> np.ndarray:
        return np.count_nonzero(self.dynamics.probability, -1) > 1

    def _fewest_tries(self) -> int:
        return int(self.tries[self.dynamics.legal].min())


def estimate(
    env: Any,
    *,
    steps: int = 500_000,
    seed: int = 0,
    masks: bool = True,
    progress: bool | None = None,
    **options: Any,
) -> EstimatedMDP:
    """Step a discrete Gymnasium environment, and return its maximum-likelihood table.

    Args:
        env: The environment, or an id to give to `gymnasium.make` with `options`. Its
            observation must hold all that the future depends on.
        steps: How many steps to take. They go mostly to the actions tried least.
        seed: The same seed gives the same table.
        masks: Whether to keep to the environment's action masks, if it gives any.
        progress: Whether to show a bar. By default it shows after a moment, on a terminal or
            in Jupyter.
    """
    steps, seed = require_count("steps", steps), require_count("seed", seed, 0, 2**32 - 1)
    env = made("estimate", env, options)
    if env.render_mode == "human":
        raise ValueError('estimate would draw every step. Leave out render_mode="human"')
    survey, bar = Survey(env, steps, masks), progress_bar(progress, steps, "steps")
    with contextlib.nullcontext() if bar is None else bar:
        survey.run(seed, (lambda _: None) if bar is None else bar.update)

    limit, counts = wrapped_time_limit(env), survey.counts
    if survey.endings.longest != limit:
        own_limit, counts = survey.endings.own_limit(counts)
        limit = own_limit or limit
    tally, starts = Tally.of(counts), survey.start_counts()
    reachable = reached(tally.links(len(starts)), starts > 0)
    tally = tally.only(reachable[tally.state])
    _require_all_tried(survey, tally, reachable, limit)

    keys = in_row_order(list(survey.numbers), env.observation_space)
    row_of = {key: row for row, key in enumerate(keys)}
    rows = np.array([row_of[key] for key in survey.numbers])
    tally = tally._replace(state=rows[tally.state], after=rows[tally.after])
    findings = Findings(survey, keys, tally.tries((len(keys), len(survey.actions))))
    model = tally.model(np.bincount(rows, starts, len(keys)), len(survey.actions))
    return EstimatedMDP(model, findings, limit)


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
        remedy = "Raise steps"
    if (survey.endings.cut or limit) and (reachable & (untried == legal).all(-1)).any():
        remedy += (
            ". Some were seen only as an episode was cut short, which is not termination: raise "
            "the time limit, or return terminated=True where the problem really ends"
        )
    raise ValueError(
        f"after {survey.taken:,} steps of {survey.name}, {untried.sum():,} reachable state-action "
        f"pairs remain untried, such as {survey.describe(state, action)}. {remedy}"
    )


def _variance(values: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    mean = (values * probabilities).sum(-1, keepdims=True)
    return ((values - mean) ** 2 * probabilities).sum(-1)
