"""`estimate`, and the problem that it returns."""

import contextlib
import textwrap
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import equinox as eqx
import numpy as np

from jaxtd.core.display import counted, holds_numbers
from jaxtd.core.fields import require_count
from jaxtd.core.model import Model
from jaxtd.envs.estimation.spaces import key_of
from jaxtd.envs.gym import made
from jaxtd.envs.tabular import TabularMDP
from jaxtd.system.bars import progress_bar

if TYPE_CHECKING:
    from jaxtd.envs.estimation.findings import Findings

CONVINCING_TRIES = 10
"""A model counts as exact only if every action did the same this many times."""


class EstimatedMDP(TabularMDP):
    """The table that `estimate` makes. Printing it says how far to trust it."""

    _findings: "Findings" = eqx.field(static=True)

    def __init__(self, model: Model, findings: "Findings", max_episode_steps: int | None) -> None:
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
        from jaxtd.envs.estimation.uncertainty import standard_error  # SciPy is slow to import.

        return standard_error(self.dynamics, self.tries, self._findings.resets, gamma)

    def _namers(self) -> list[tuple[str, str, Callable[[int], Any]]]:
        own = self.observations.__getitem__
        return [("observation", "state", own), ("next_observation", "next_state", own)]

    def _details(self) -> list[str]:
        if not hasattr(self, "_findings") or not holds_numbers(*self.dynamics):
            return []
        found = self._findings
        origin = f"Estimated from {counted(found.steps, 'step')} of {found.name}."
        lines = [origin, *self._verdict(), *found.notes]
        return [*super()._details(), *(textwrap.fill(line, 96) for line in lines)]

    def _verdict(self) -> list[str]:
        fewest, random, found = self._fewest_tries(), self._random(), self._findings
        starts = np.count_nonzero(self.dynamics.start)
        same = f"each action always did the same, in at least {counted(fewest, 'step')} a state."
        if random.any():
            tries, (state, action) = self.tries[random], np.argwhere(random)[0]
            lines = [
                f"Not exact: {len(tries):,} of {self.dynamics.legal.sum():,} state-action pairs "
                f"have random results, such as action {found.actions[action]!r} at "
                f"{found.observations[state]!r}. If chance has no part in that, the observation "
                "hides something, and the table is wrong.",
                f"They were tried at least {counted(tries.min(), 'time')}, so a probability's "
                f"standard error is at most {0.5 / np.sqrt(tries.min()):.2g}, and for half of them "
                f"{0.5 / np.sqrt(np.median(tries)):.2g}.",
            ]
        elif fewest < CONVINCING_TRIES:
            lines = [f"Perhaps exact: {same} Raise steps to be surer."]
        else:
            lines = [f"Exact{' but for its start' * int(starts > 1)}: {same}"]
        if starts > 1:
            lines.append(f"The chances of its {starts:,} starts come from {found.resets:,} resets.")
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
    from jaxtd.envs.estimation.findings import conclude  # SciPy is slow to import.
    from jaxtd.envs.estimation.survey import Survey

    steps, seed = require_count("steps", steps), require_count("seed", seed, 0, 2**32 - 1)
    env = made("estimate", env, options)
    if env.render_mode == "human":
        raise ValueError('estimate would draw every step. Leave out render_mode="human"')
    survey, bar = Survey(env, steps, masks), progress_bar(progress, steps, "steps")
    with contextlib.nullcontext() if bar is None else bar:
        survey.run(seed, (lambda _: None) if bar is None else bar.update)
    return EstimatedMDP(*conclude(survey))
