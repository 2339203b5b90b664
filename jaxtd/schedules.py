"""Step sizes and exploration rates that change as a run goes on."""

import abc
from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Any, Literal, NamedTuple, get_args

import jax
import jax.numpy as jnp
from jax import Array

from jaxtd.core import Observation
from jaxtd.core.fields import Component, require_between
from jaxtd.core.grids import NotANumber

ClockName = Literal["step", "episode", "visit"]
ROUNDING = 1e-6


class Clock(NamedTuple):
    """The counts that a schedule can follow. Each starts at 0."""

    step: Array
    episode: Array
    visit: Array | None
    """Earlier visits to this entry (for α) or state (for ε), if any schedule needs them."""


def clock(observation: Observation, visits: Array | None) -> Clock:
    """Return the counts that schedules follow."""
    return Clock(observation.step, observation.episode, visits)


class Schedule(Component, NotANumber):
    """A function of one clock: "step", "episode" or "visit"."""

    _: KW_ONLY
    clock: ClockName

    def __check_init__(self) -> None:
        if self.clock not in get_args(ClockName):
            raise ValueError(f"clock must be one of {get_args(ClockName)}, not {self.clock!r}")

    @abc.abstractmethod
    def __call__(self, count: Array) -> Array:
        """Return the value after `count` ticks of the clock."""

    def extremes(self) -> tuple[Any, ...]:
        """Return the fields that bound the value, for the range check on α and ε."""
        return ()

    def _advice(self) -> str:
        return (
            f"{type(self).__name__} is a schedule, and not a number. For its present value, write "
            "td.schedules.at(self.field, observation)"
        )


class Inverse(Schedule):
    """start / n^power, where n is 1 at first. With the defaults, α gives sample averages."""

    start: float = 1.0
    power: float = 1.0
    _: KW_ONLY
    clock: ClockName = "visit"

    def __check_init__(self) -> None:
        require_between("power", self.power, 0, 100)

    def __call__(self, count: Array) -> Array:
        return self.start / (count.astype(jnp.float32) + 1) ** self.power

    def extremes(self) -> tuple[Any, ...]:
        return (self.start,)


class Linear(Schedule):
    """A straight line from `start` to `end` in `over` ticks, and `end` from then on."""

    start: float
    end: float
    over: float

    def __check_init__(self) -> None:
        require_between("over", self.over, 1)

    def __call__(self, count: Array) -> Array:
        left = jnp.maximum(1 - count.astype(jnp.float32) / self.over, 0)
        return self.end + (self.start - self.end) * left

    def extremes(self) -> tuple[Any, ...]:
        return self.start, self.end


class Exponential(Schedule):
    """start × decay^count, and never less than `floor`."""

    start: float
    decay: float
    floor: float = 0.0

    def __check_init__(self) -> None:
        require_between("decay", self.decay, 0, 1)

    def __call__(self, count: Array) -> Array:
        return jnp.maximum(self.start * self.decay ** count.astype(jnp.float32), self.floor)

    def extremes(self) -> tuple[Any, ...]:
        return self.start, self.floor


class Custom(Schedule):
    """Any JAX function of the count, such as an optax schedule."""

    function: Callable[[Array], Any]

    def __call__(self, count: Array) -> Array:
        return self.function(count)


def at(rate: float | Schedule, observation: Observation, visits: Array | None = None) -> Array:
    """Return the present value of a field of your own, which may be a number or a schedule."""
    if visits is None and counts_visits(rate):
        raise ValueError(
            f"this {type(rate).__name__} counts visits. Pass td.schedules.at their number, or "
            'give it clock="step" or "episode"'
        )
    return _unchecked(rate, clock(observation, None if visits is None else jnp.asarray(visits)))


def _unchecked(rate: float | Schedule, clock: Clock) -> Array:
    value = rate(getattr(clock, rate.clock)) if isinstance(rate, Schedule) else rate
    return jnp.asarray(value, jnp.float32)


def value_at(rate: float | Schedule, clock: Clock, high: float = 1.0) -> Array:
    """Return a constant, or a schedule's present value. One outside [0, `high`] becomes NaN."""
    value = _unchecked(rate, clock)
    if not isinstance(rate, Schedule) or rate.extremes():
        return value
    # A schedule that ends at a bound may round to just beyond it.
    inside = (value >= -ROUNDING) & (value <= high + ROUNDING)
    return jnp.where(inside, value, jnp.nan)


def schedules_in(tree: Any) -> list[Schedule]:
    """Return the schedules anywhere in `tree`."""
    leaves = jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, Schedule))
    return [leaf for leaf in leaves if isinstance(leaf, Schedule)]


def may_leave_range(tree: Any) -> bool:
    """Return whether a schedule in `tree` has a range that is only checked as it runs."""
    return not all(schedule.extremes() for schedule in schedules_in(tree))


def counts_visits(tree: Any) -> bool:
    """Return whether a schedule anywhere in `tree` follows the visit clock."""
    return any(schedule.clock == "visit" for schedule in schedules_in(tree))


def require_rate(name: str, rate: Any, low: float = 0.0, high: float = 1.0) -> None:
    """Raise unless `rate` is a number, grid or schedule within [low, high]."""
    if callable(rate) and not isinstance(rate, Schedule):
        raise TypeError(
            f"{name}: a schedule must name its clock. Write "
            f"{name}=td.schedules.Custom(schedule, clock='episode'), or 'step' or 'visit'"
        )
    for value in rate.extremes() if isinstance(rate, Schedule) else (rate,):
        require_between(name, value, low, high)
