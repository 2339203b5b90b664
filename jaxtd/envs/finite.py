"""Environments whose dynamics, written once, give both `step` and the exact model."""

import abc
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxtd.core import Env, Step
from jaxtd.core.grids import grids_in
from jaxtd.core.model import TOLERANCE, Model, checked_model
from jaxtd.core.tracing import afresh, with_jax_arrays
from jaxtd.runs.tabulation import tabulate


class FiniteEnv(Env):
    """A problem with integer states, in which each action has a short list of outcomes.

    Subclasses give `num_states`, `num_actions` and `transition`, and where the defaults
    do not fit, `probabilities` and `start`. They inherit `reset`, `step` and `model`.
    """

    def start(self) -> ArrayLike:
        """Return the first state, or one probability per state."""
        return 0

    def probabilities(self, state: Array, action: Array) -> Any:
        """Return the probability of each outcome. By default there is one, which is certain."""
        return [1.0]

    @abc.abstractmethod
    def transition(self, state: Array, action: Array, outcome: Array) -> Step:
        """Return what follows when chance picks the outcome with this number."""

    def reset(self, key: Array) -> Array:
        start = jnp.asarray(self.start())
        if not start.ndim:
            return start
        state = _draw(start, key)
        return jnp.where(_is_distribution(start), state, -1) if self._doubts("start") else state

    def step(self, state: Array, action: Array, key: Array) -> Step:
        step = self.transition(state, action, self._outcome(state, action, key))
        if not (self._doubts("probabilities") and isinstance(step, Step)):
            return step
        sound = _is_distribution(self.probabilities(state, action))
        return step._replace(reward=jnp.where(sound, step.reward, jnp.nan))

    def _doubts(self, method: str) -> bool:
        """Return whether a run must check a method's probabilities. Ours rest on checked fields."""
        return not getattr(type(self), method).__module__.startswith("jaxtd.")

    def _outcome(self, state: Array, action: Array, key: Array) -> Array:
        return _draw(self.probabilities(state, action), key)

    def model(self) -> Model:
        if grids_in(self):
            raise TypeError(f"{type(self).__name__}.model() needs one setting, not a td.vary grid")

        # Double precision keeps a probability such as 1/3 good to the solvers' tolerance.
        with jax.enable_x64(True):
            with afresh(self):
                start = np.asarray(with_jax_arrays(self).start())
            probability, next_state, reward, terminated, legal = tabulate(_outcome_lists, self)
        return checked_model(Model(probability, next_state, reward, terminated, start, legal))


def _outcome_lists(env: FiniteEnv) -> tuple[Array, ...]:
    """Return the chance and the step of each state's every outcome, and its legal actions."""

    def outcomes(state: Array, action: Array) -> tuple[Any, ...]:
        chances = jnp.asarray(env.probabilities(state, action), float)
        numbers = jnp.arange(len(chances), dtype=jnp.int32)
        return chances, *jax.vmap(lambda k: env.transition(state, action, k))(numbers)

    def describe(state: Any) -> tuple[Array, ...]:
        actions = jnp.arange(env.num_actions, dtype=jnp.int32)
        lists = jax.vmap(outcomes, (None, 0))(state, actions)
        return *lists, jnp.asarray(env.legal_actions(state), bool)

    return jax.vmap(describe)(jnp.arange(env.num_states, dtype=jnp.int32))


def _is_distribution(probabilities: Any) -> Array:
    chances = jnp.asarray(probabilities, jnp.float32)
    # Each term of a float32 sum may add its own rounding.
    margin = TOLERANCE + len(chances) * 2.0**-24
    return (chances >= -TOLERANCE).all() & (abs(chances.sum() - 1) <= margin)


def _draw(probabilities: Any, key: Array) -> Array:
    if len(probabilities) == 1:
        return jnp.int32(0)
    cumulative = jnp.cumsum(jnp.asarray(probabilities, jnp.float32))
    point = jax.random.uniform(key, dtype=jnp.float32) * cumulative[-1]
    return (cumulative[:-1] <= point).sum(dtype=jnp.int32)
