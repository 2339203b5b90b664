"""Double learning: one table chooses and the other judges (section 6.7)."""

import abc
from dataclasses import KW_ONLY
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from jaxtd.agents.tabular import Table, TabularAgent, clock, coin_from, uniform_from
from jaxtd.core import Env, Observation, Transition, Update
from jaxtd.policies import Greedy, Options, as_policy


class DoubleControl(TabularAgent):
    """Two tables, shaped (state, table, action). A coin decides which one a step updates.

    The agent acts on, and reports, their mean, which ranks actions as Q₁ + Q₂ does.
    """

    @abc.abstractmethod
    def next_value(self, updated: Options, other: Array, key: Array) -> Array:
        """Return what S′ is worth, from its options in one table and its row in the other."""

    def init(self, env: Env, key: Array) -> Table:
        return jax.tree.map(lambda x: jnp.repeat(x[:, None], 2, 1), super().init(env, key))

    def values(self, memory: Table) -> Array:
        return (memory.values[:, 0] + memory.values[:, 1]) / 2

    def options(self, memory: Table, observation: Observation) -> Options:
        state = observation.state
        q1, q2 = memory.values[state]
        visits = None if memory.visits is None else memory.visits[state].sum()
        return Options(state, (q1 + q2) / 2, observation.legal, clock(observation, visits))

    def learn(self, memory: Table, transition: Transition, key: Array) -> Update:
        coin = coin_from(key)
        rows = memory.values[transition.after.state]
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
