"""A world that changes during a run."""

from collections.abc import Callable
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxtd.core import Env, Step
from jaxtd.core.conform import as_like
from jaxtd.core.fields import checked_size, overrides
from jaxtd.core.grids import grids_in
from jaxtd.runs.world import World


class _Pair(Env):
    before: Env
    after: Env

    @property
    def num_states(self) -> int:
        return self.before.num_states

    @property
    def num_actions(self) -> int:
        return self.before.num_actions

    def _observes(self) -> bool:
        return self.before._observes() or self.after._observes()


class Switching(_Pair):
    """`before` for a run's first `at_step` steps, and then `after`, even within an episode.

    The state carries over, so the two need states of one form, and the same sizes and time limit.
    For more changes, make `after` a `Switching` too. Every `at_step` counts from the run's start.
    """

    at_step: int

    def __check_init__(self) -> None:
        object.__setattr__(self, "at_step", checked_size("at_step", self.at_step, low=0))
        for name in ("before", "after"):
            if not isinstance(getattr(self, name), Env):
                raise TypeError(f"{name} must be a td.Env, not {getattr(self, name)!r}")
        for name in ("reset", "step", "index", "observe", "legal_actions"):
            if overrides(self, Switching, name) and not overrides(self, Switching, "as_of"):
                raise TypeError(
                    f"{type(self).__name__}.{name} would never be called, as a run faces `before` "
                    "or `after` itself. Change those two instead"
                )
        if not grids_in((self.before, self.after)):
            self._require_alike()

    def as_of(self, step: ArrayLike) -> Env:
        self._require_alike()
        before, after = self.before.as_of(step), self.after.as_of(step)
        if isinstance(step, int):
            return after if step >= self.at_step else before
        return _Either(before, after, jnp.asarray(step) >= self.at_step)

    def _needs_a_time(self, *_: Any) -> NoReturn:
        raise TypeError(
            "a Switching depends on the time: use env.as_of(step). An environment that wraps one "
            "must define as_of, and pass the step on"
        )

    reset = step = index = observe = legal_actions = _needs_a_time  # type: ignore[assignment]

    def _masks_actions(self) -> bool:
        return self.before._masks_actions() or self.after._masks_actions()

    def time_limit(self) -> int | None:
        return self.before.time_limit()

    def model(self) -> NoReturn:
        raise NotImplementedError("a Switching has no one model: use env.before or env.after")

    def _require_alike(self) -> None:
        sides = [(x._rows(), x.num_actions, x.time_limit()) for x in (self.before, self.after)]
        for name, old, new in zip(("num_states", "num_actions", "time limit"), *sides, strict=True):
            if old != new:
                raise ValueError(f"Switching: {name} is {old} before, but {new} after")


class _Either(_Pair):
    """One of the two, at a time that is not known until the run."""

    switched: Array

    def _ask(self, question: Callable[[World], Any]) -> Any:
        before, after = World(self.before), World(self.after)
        return jax.lax.cond(self.switched, lambda: question(after), lambda: question(before))

    def reset(self, key: Array) -> Any:
        first = World(self.before).reset(key)
        return self._ask(lambda world: as_like(first, world.reset(key), "Switching: after's state"))

    def step(self, state: Any, action: Array, key: Array) -> Step:
        return Step(*self._ask(lambda world: world.step(state, action, key)))

    def index(self, state: Any) -> Array:
        return self._ask(lambda world: world.index(state))

    def observe(self, state: Any) -> Array:
        return self._ask(lambda world: world.observe(state).astype(jnp.float32))

    def legal_actions(self, state: Any) -> Array:
        if not (self.before._masks_actions() or self.after._masks_actions()):
            return super().legal_actions(state)
        return self._ask(lambda world: world.legal(state))
