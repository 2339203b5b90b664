"""Several tables against maximization bias: double learning (section 6.7) and Maxmin."""

import abc
from dataclasses import KW_ONLY
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from jaxtd.agents.base import TDAgent
from jaxtd.agents.draws import below, coin_from, uniform_from
from jaxtd.agents.table import Table
from jaxtd.core import Env, Observation, Transition, Update
from jaxtd.core.conform import clip
from jaxtd.core.fields import checked_size
from jaxtd.core.keys import random_word
from jaxtd.policies import Greedy, Options, as_policy

MOST_TABLES = 1024


class Ensemble(TDAgent):
    """Tables shaped (state, table, action), of which a step updates one."""

    @abc.abstractmethod
    def _count(self) -> int: ...

    @abc.abstractmethod
    def _combined(self, values: Array) -> Array:
        """Return what the agent acts on and reports, from values that end in (table, action)."""

    def init(self, env: Env, key: Array) -> Table:
        def repeated(x: Array) -> Array:
            return jnp.repeat(x[:, None], self._count(), 1) if x.ndim else x

        return jax.tree.map(repeated, self.new_table(env))

    def values(self, memory: Table) -> Array:
        return self._combined(memory.whole())

    def options(self, memory: Table, observation: Observation) -> Options:
        options = super().options(memory, observation)
        counts = None if options.counts is None else options.counts.sum(0)
        return options._replace(q=self._combined(options.q), counts=counts)


class DoubleControl(Ensemble):
    """Two tables. A coin decides which one a step updates.

    The agent acts on, and reports, their mean, which ranks actions as Q₁ + Q₂ does.
    """

    @abc.abstractmethod
    def next_value(self, updated: Options, other: Array, key: Array) -> Array:
        """Return what S′ is worth, from its options in one table and its row in the other."""

    def _count(self) -> int:
        return 2

    def _combined(self, values: Array) -> Array:
        return (values[..., 0, :] + values[..., 1, :]) / 2

    def learn(self, memory: Table, transition: Transition, key: Array) -> Update:
        coin = coin_from(key)
        rows = memory.at(transition.after.state)
        updated = self.options(memory, transition.after)._replace(q=rows[coin])
        target = self.target(transition, self.next_value(updated, rows[1 - coin], key))
        entry = transition.before.state, coin, transition.action
        return self.move(memory, entry, target, transition.before)


class DoubleQLearning(DoubleControl):
    """Q-learning without maximization bias (equation 6.10).

    Q₁(S, A) ← Q₁(S, A) + α [R + γ Q₂(S′, argmaxₐ Q₁(S′, a)) − Q₁(S, A)]
    """

    def next_value(self, updated: Options, other: Array, key: Array) -> Array:
        return other[Greedy().sample(updated, uniform_from(key))]


class DoubleExpectedSarsa(DoubleControl):
    """Expected Sarsa with two tables (exercise 6.13).

    Q₁(S, A) ← Q₁(S, A) + α [R + γ Σₐ π₁(a | S′) Q₂(S′, a) − Q₁(S, A)]

    π₁ is `target_policy`, or the behaviour if there is none, applied to Q₁.
    """

    _: KW_ONLY
    target_policy: Any = eqx.field(default=None, converter=as_policy)

    def next_value(self, updated: Options, other: Array, key: Array) -> Array:
        return (self.target_policy or self.behaviour()).average(updated, other)


class MaxminQLearning(Ensemble):
    """Q-learning on the lowest of several tables (Lan, Pan, Fyshe and White, 2020).

    Qᵢ(S, A) ← Qᵢ(S, A) + α [R + γ maxₐ minⱼ Qⱼ(S′, a) − Qᵢ(S, A)], for a random i

    The agent acts on, and reports, that minimum.
    """

    _needs_table: ClassVar[str] = "since no weights give the minimum that it reports"

    _: KW_ONLY
    tables: int = 4

    def __check_init__(self) -> None:
        object.__setattr__(self, "tables", checked_size("tables", self.tables, high=MOST_TABLES))

    def _count(self) -> int:
        return self.tables

    def _combined(self, values: Array) -> Array:
        return values.min(-2)

    def learn(self, memory: Table, transition: Transition, key: Array) -> Update:
        which = clip(below(random_word(key), self.tables), self.tables)
        target = self.target(transition, self.options(memory, transition.after).max())
        entry = transition.before.state, which, transition.action
        return self.move(memory, entry, target, transition.before)
