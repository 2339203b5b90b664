"""What the built-in agents share: their fields, their table and the step towards a target."""

import abc
import dataclasses
from dataclasses import KW_ONLY
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxtd.core import Agent, Env, Observation, Transition, Update
from jaxtd.core.fields import require_between
from jaxtd.core.grids import Vary
from jaxtd.core.keys import random_word
from jaxtd.core.sums import Sum
from jaxtd.policies import EpsilonGreedy, Options, Policy, as_policy
from jaxtd.schedules import Clock, Schedule, counts_visits, require_rate, value_at

DEFAULT_EPSILON = 0.1
SMALL_STEP = np.float32(0.001)
"""Below this α, float32 would round away too much of an update, so the error is carried."""


class Table(NamedTuple):
    """Estimates, with what else the step size needs."""

    values: Array
    visits: Array | None
    """How often each was updated, if a schedule counts that."""
    remainders: Array | None
    """What rounding has dropped from each, if steps may be small."""


def _as_number_or_table(value: Any) -> Any:
    if isinstance(value, jax.core.Tracer):
        return value
    if isinstance(value, Vary) or not np.ndim(value):
        require_between("initial_value", value)
        return value if isinstance(value, Vary) else float(value)
    # A learned or exact table has NaN for the entries that are never used.
    table = np.asarray(value)
    given = table[table == table]
    require_between("initial_value", given if given.size else table, table=True)
    return table.astype(np.float32)


class TabularAgent(Agent):
    """An agent that follows a policy and moves table entries towards targets."""

    _: KW_ONLY
    alpha: float | Schedule
    epsilon: float | Schedule = DEFAULT_EPSILON
    gamma: float = 1.0
    initial_value: float | Any = eqx.field(default=0.0, converter=_as_number_or_table)
    policy: Any = eqx.field(default=None, converter=as_policy)
    """The behaviour, in place of the default one."""
    _large_steps: bool = eqx.field(default=False, static=True, repr=False)
    """α is known to need no remainders. Set for each job, where α is a plain number."""

    def __check_init__(self) -> None:
        require_rate("alpha", self.alpha)
        require_rate("epsilon", self.epsilon)
        require_between("gamma", self.gamma, 0, 1)
        unused = self.policy is not None or self.table == "v"
        if unused and not (isinstance(self.epsilon, float) and self.epsilon == DEFAULT_EPSILON):
            raise ValueError(
                f"epsilon has no effect here: {type(self).__name__} follows its `policy`"
            )

    def behaviour(self) -> Policy:
        """Return the policy that chooses the actions."""
        return self.policy or EpsilonGreedy(self.epsilon)

    @abc.abstractmethod
    def options(self, memory: Any, observation: Observation) -> Options:
        """Return what a policy needs to choose in this state."""

    def act(self, memory: Any, observation: Observation, key: Array) -> Array:
        return self.behaviour().sample(self.options(memory, observation), uniform_from(key))

    def init(self, env: Env, key: Array) -> Any:
        shape = (env.num_states, env.num_actions) if self.table == "q" else (env.num_states,)
        if jnp.shape(self.initial_value) not in ((), shape):
            raise ValueError(
                f"initial_value has shape {jnp.shape(self.initial_value)}; "
                f"this problem needs one number or a table of shape {shape}"
            )
        for field in dataclasses.fields(self):
            if isinstance(policy := getattr(self, field.name), Policy):
                policy.check_shape(env.num_states, env.num_actions)
        visits = jnp.zeros(shape, jnp.int32) if counts_visits(self) else None
        remainders = None if self._large_steps else jnp.zeros(shape, jnp.float32)
        start = jnp.asarray(self.initial_value)
        start = jnp.where(jnp.isnan(start), 0, start) if start.ndim else start
        return Table(jnp.full(shape, start, jnp.float32), visits, remainders)

    def values(self, memory: Any) -> Array:
        return memory.values

    def target(self, transition: Transition, next_value: Array) -> Array:
        """Return R + γ × next_value, or R alone after termination."""
        reward = transition.reward
        return jnp.where(transition.terminated, reward, reward + self.gamma * next_value)

    def visit(self, table: Table, entry: Any, when: Observation) -> tuple[Table, Array]:
        """Count a visit to an entry, and return its step size."""
        if table.visits is None:
            return table, value_at(self.alpha, clock(when, None))
        alpha = value_at(self.alpha, clock(when, table.visits[entry]))
        return table._replace(visits=table.visits.at[entry].add(1)), alpha

    def move(
        self, table: Table, entry: Any, target: Array, when: Observation, weight: Any = None
    ) -> Update:
        """Apply estimate ← estimate + α × weight × (target − estimate)."""
        table, alpha = self.visit(table, entry, when)
        error = target - table.values[entry]
        table, value = shifted(
            table, entry, (alpha if weight is None else alpha * weight) * error, alpha
        )
        return Update(table, target, error, value)


def shifted(table: Table, entry: Any, step: Array, alpha: Array) -> tuple[Table, Array]:
    """Add `step` to an entry, and return its new value too."""
    if table.remainders is None:
        value = (table.values[entry] + step).astype(jnp.float32)
    else:
        old = Sum(table.values[entry], table.remainders[entry])
        value, remainder = old.add_carrying_if(alpha < SMALL_STEP, step.astype(jnp.float32))
        table = table._replace(remainders=table.remainders.at[entry].set(remainder))
    return table._replace(values=table.values.at[entry].set(value)), value


def clock(observation: Observation, visits: Array | None) -> Clock:
    """Return the counts that schedules follow."""
    return Clock(observation.step, observation.episode, visits)


def uniform_from(key: Array) -> Array:
    """Return a number in [0, 1) from the top 24 bits of a key's random word."""
    return (random_word(key) >> 8).astype(jnp.float32) * 2.0**-24


def coin_from(key: Array) -> Array:
    """Return 0 or 1 from a bit that `uniform_from` leaves unused."""
    return (random_word(key) & 1).astype(jnp.int32)
