"""What agents share: their fields, choosing by a policy, and the step towards a target."""

import dataclasses
from dataclasses import KW_ONLY
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxtd.agents.draws import uniform_from
from jaxtd.agents.table import Entry, Table, table_in
from jaxtd.core import Agent, Env, Observation, Transition, Update
from jaxtd.core.fields import in_table_order, overrides, require_between
from jaxtd.core.grids import Vary
from jaxtd.features.base import Features, blank_state, features_of, rows_for, source_of
from jaxtd.policies import (
    EpsilonGreedy,
    Options,
    Policy,
    Uniform,
    as_policy,
    counts_actions,
    require_policy,
)
from jaxtd.schedules import Schedule, clock, counts_visits, require_rate, value_at

DEFAULT_EPSILON = 0.1


def _as_number_or_table(value: Any) -> Any:
    if isinstance(value, jax.core.Tracer):
        return value
    if isinstance(value, Vary) or not np.ndim(value):
        require_between("initial_value", value)
        return value if isinstance(value, Vary) else float(value)
    # A learned or exact table has NaN for the entries that are never used.
    table = in_table_order(value)
    given = table[table == table]
    require_between("initial_value", given if given.size else table, table=True)
    return table.astype(np.float32)


def _as_features(features: Any) -> Any:
    if not isinstance(features, Features | None):
        raise TypeError(
            f"features must be such as td.features.TileCoding(...), not {features!r}. To compare "
            "several, vary their fields or give a dict of agents"
        )
    return features


class TDAgent(Agent):
    """An agent that follows a policy and moves estimates towards targets. Subclasses give `learn`.

    Its memory is a table from `new_table`, or a tuple that starts with one.
    """

    _needs_table: ClassVar[str] = ""
    """Why it takes no features, if so."""
    _learns_from_target: ClassVar[bool] = True
    """Whether its updates go through `target`, so that a subclass may change that."""

    _: KW_ONLY
    alpha: float | Schedule
    epsilon: float | Schedule = DEFAULT_EPSILON
    gamma: float = 1.0
    initial_value: float | Any = eqx.field(default=0.0, converter=_as_number_or_table)
    policy: Any = eqx.field(default=None, converter=as_policy)
    """The behaviour, in place of the default one."""
    features: Any = eqx.field(default=None, converter=_as_features, metadata={"optional": True})
    """With these, the table's rows are their weights, and each update is semi-gradient."""
    _large_steps: bool = eqx.field(default=False, static=True, repr=False)
    """α is known to need no remainders. Set for each job, where α is a plain number."""
    _starts_at_zero: bool = eqx.field(default=True, static=True, repr=False)
    """Set in the same way."""

    def __check_init__(self) -> None:
        require_rate("alpha", self.alpha)
        require_rate("epsilon", self.epsilon)
        require_between("gamma", self.gamma, 0, 1)
        if features_of(self):
            self._require_no_table()
        if not self._learns_from_target and overrides(self, TDAgent, "target"):
            raise TypeError(
                f"{type(self).__name__} overrides target, which its updates do not use. To change "
                "the reward, override learn and pass on transition._replace(reward=...)"
            )
        unused = self.policy is not None or self.table == "v"
        if unused and not (isinstance(self.epsilon, float) and self.epsilon == DEFAULT_EPSILON):
            raise ValueError(
                f"epsilon has no effect here: {type(self).__name__} follows its `policy`"
            )

    def _require_no_table(self) -> None:
        if self._needs_table:
            raise ValueError(f"features: {type(self).__name__} needs a table, {self._needs_table}")
        for field in dataclasses.fields(self):
            if counts_visits(value := getattr(self, field.name)) or counts_actions(value):
                raise ValueError(
                    f"features: {field.name} counts visits, which needs a table. A schedule can "
                    'use clock="step" or "episode"'
                )

    def behaviour(self) -> Policy:
        """Return the policy that chooses the actions."""
        return self.policy or (EpsilonGreedy(self.epsilon) if self.table == "q" else Uniform())

    def _known_behaviour(self) -> Policy:
        """Return `behaviour()`, for what is wrong unless the actions really come from it."""
        if overrides(self, TDAgent, "act") and not overrides(self, TDAgent, "behaviour"):
            raise TypeError(
                f"{type(self).__name__} overrides act, so the policy that it follows is not known, "
                "and importance ratios and true values need that. Override behaviour() instead, "
                "or too"
            )
        return self.behaviour()

    def options(self, memory: Any, observation: Observation) -> Options:
        """Return what a policy needs to choose in this state."""
        table, state = table_in(memory), observation.state
        counts = None if table.visits is None else table.visits[state]
        visits = None if counts is None else counts.sum()
        return Options(
            source_of(state), table.at(state), observation.legal, clock(observation, visits), counts
        )

    def act(self, memory: Any, observation: Observation, key: Array) -> Array:
        options = self.options(memory, observation)
        if not jnp.ndim(options.q):
            require_for_prediction("policy", self.policy)
        return self.behaviour().sample(options, uniform_from(key))

    def init(self, env: Env, key: Array) -> Any:
        return self.new_table(env)

    def new_table(self, env: Env) -> Table:
        """Return a table of `initial_value`."""
        if (rows := rows_for(env, self)) is None:
            need = "features, such as tiles (td.features.TileCoding, or --features tiles=8x8)"
            raise TypeError(
                f"{type(env).__name__} has no num_states, and {type(self).__name__} needs "
                f"{'a table' if self._needs_table else need}"
            )
        shape = (rows, env.num_actions) if self.table == "q" else (rows,)
        if jnp.shape(self.initial_value) not in ((), shape):
            raise ValueError(
                f"initial_value has shape {jnp.shape(self.initial_value)}; "
                f"this problem needs one number or a table of shape {shape}"
            )
        for field in dataclasses.fields(self):
            if isinstance(policy := getattr(self, field.name), Policy):
                policy.check_shape(env._rows() or 0, env.num_actions)
        parts = self, self.behaviour()
        counted = counts_visits(parts) or counts_actions(parts)
        if counted and features_of(self):
            raise ValueError("features: behaviour() counts visits, which needs a table")
        visits = jnp.zeros(shape, jnp.int32) if counted else None
        fine = (None, None) if self._large_steps else (jnp.zeros(shape, jnp.float32), jnp.bool_(0))
        start = jnp.asarray(self.initial_value)
        start = jnp.where(jnp.isnan(start), 0, start) if start.ndim else start
        if features_of(self) and not start.ndim:
            start /= self._active_count(env)
        table = Table(jnp.full(shape, start, jnp.float32), visits, *fine)
        # An update that reads α for itself never tells the table its size. A schedule's may fall.
        return table.stepping_by(jnp.float32(0 if isinstance(self.alpha, Schedule) else self.alpha))

    def _active_count(self, env: Env) -> int:
        """Return how many weights share one `initial_value`."""
        indices, values = self.blank_transition(env).before.state.active
        if values is not None and not self._starts_at_zero:
            raise ValueError("initial_value: with features that have values, give each weight's")
        return 1 if indices is None else len(indices)

    def values(self, memory: Any) -> Array:
        return table_in(memory).whole()

    def blank_transition(self, env: Env) -> Transition:
        """Return a transition of zeros, to give the shapes of what a memory will hold."""
        zero, no = jnp.int32(0), jnp.bool_(False)
        seen = Observation(
            blank_state(env, features_of(self)), jnp.ones(env.num_actions, bool), zero, zero
        )
        return Transition(seen, zero, jnp.float32(0), seen, no, no)

    def entry_of(self, transition: Transition) -> Entry:
        """Return (S, A), or in prediction (S,)."""
        return (transition.before.state, transition.action)[: 2 if self.table == "q" else 1]

    def target(self, transition: Transition, next_value: Array) -> Array:
        """Return R + γ × next_value, or R alone after termination."""
        reward = transition.reward
        return jnp.where(transition.terminated, reward, reward + self.gamma * next_value)

    def importance_ratio(self, memory: Any, transition: Transition) -> Array | None:
        """Return π(A | S) / b(A | S), if the agent has a `target_policy` π."""
        target = getattr(self, "target_policy", None)
        if target is None:
            return None
        options, action = self.options(memory, transition.before), transition.action
        wanted = require_policy(target)
        if not jnp.ndim(options.q):
            require_for_prediction("target_policy", wanted)
        taken = self._known_behaviour()
        return wanted.distribution(options)[action] / taken.distribution(options)[action]

    def visit[AnyTable: Table](
        self, table: AnyTable, entry: Entry, when: Observation
    ) -> tuple[AnyTable, Array]:
        """Count a visit to an entry. Return the table to go on with, and α."""
        return self.step_size(*table.counted(entry), when)

    def step_size[AnyTable: Table](
        self, table: AnyTable, visits: Array | None, when: Observation
    ) -> tuple[AnyTable, Array]:
        """Do as `visit` does for an entry with so many earlier `visits`, and count nothing."""
        alpha = value_at(self.alpha, clock(when, visits))
        return table.stepping_by(alpha), alpha

    def move(
        self, table: Table, entry: Entry, target: Array, when: Observation, weight: Any = None
    ) -> Update:
        """Apply estimate ← estimate + α × weight × (target − estimate)."""
        table, alpha = self.visit(table, entry, when)
        error = target - table.at(entry)
        table = table.add(entry, (alpha if weight is None else alpha * weight) * error)
        return Update(table, target, error, table.at(entry))

    def _fitted_fields(self) -> dict[str, Any]:
        """Return the fields to change for a job, in which they are plain numbers or `Column`s."""
        return {}


def require_for_prediction(name: str, policy: Policy | None) -> None:
    """Raise unless a policy can do without action values and counts, as prediction must."""
    if counts_visits(policy):
        raise ValueError(f"{name}: in prediction, a policy cannot follow the visit clock")
    if policy is not None and (policy.needs_values or policy.needs_counts):
        raise ValueError(
            f"{name}: prediction has no action values for {type(policy).__name__} to work on. "
            "Give a table of probabilities, or one action per state"
        )
