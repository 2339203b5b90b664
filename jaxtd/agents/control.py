"""One-step control: Sarsa, Q-learning and Expected Sarsa (sections 6.4 to 6.6)."""

import abc
from dataclasses import KW_ONLY
from typing import Any

import equinox as eqx
from jax import Array

from jaxtd.agents.tabular import Table, TabularAgent, clock, uniform_from
from jaxtd.core import Observation, Transition, Update
from jaxtd.policies import Options, Policy, as_policy


class Lookahead:
    """The next state S′, as a one-step rule sees it before the update."""

    def __init__(self, options: Options, behaviour: Policy, key: Array) -> None:
        self.q = options.q
        """Q(S′, ·), illegal actions included."""
        self.legal = options.legal
        self.chosen: Array | None = None
        self._options, self._behaviour, self._key = options, behaviour, key

    def max(self) -> Array:
        """Return the highest Q(S′, a) of a legal action."""
        return self._options.max()

    def expectation(self, policy: Policy | None = None) -> Array:
        """Return Σ π(a | S′) Q(S′, a), where π is the behaviour unless another is given."""
        return (policy or self._behaviour).expectation(self._options)

    def choose_action(self) -> Array:
        """Choose A′ now. The agent then takes that action, whatever the update changes."""
        self.chosen = self._behaviour.sample(self._options, uniform_from(self._key))
        return self.chosen


class TDControl(TabularAgent):
    """Q(S, A) ← Q(S, A) + α [R + γ next_value − Q(S, A)]. Subclasses give `next_value`."""

    @abc.abstractmethod
    def next_value(self, ahead: Lookahead) -> Array:
        """Return the estimate of what S′ is worth."""

    def options(self, memory: Table, observation: Observation) -> Options:
        state = observation.state
        visits = None if memory.visits is None else memory.visits[state].sum()
        return Options(state, memory.values[state], observation.legal, clock(observation, visits))

    def learn(self, memory: Table, transition: Transition, key: Array) -> Update:
        ahead = Lookahead(self.options(memory, transition.after), self.behaviour(), key)
        target = self.target(transition, self.next_value(ahead))
        entry = transition.before.state, transition.action
        update = self.move(memory, entry, target, transition.before)
        return update._replace(next_action=ahead.chosen)


class Sarsa(TDControl):
    """On-policy TD control (equation 6.7).

    Q(S, A) ← Q(S, A) + α [R + γ Q(S′, A′) − Q(S, A)]
    """

    def next_value(self, ahead: Lookahead) -> Array:
        return ahead.q[ahead.choose_action()]


class QLearning(TDControl):
    """Off-policy TD control (equation 6.8).

    Q(S, A) ← Q(S, A) + α [R + γ maxₐ Q(S′, a) − Q(S, A)]
    """

    def next_value(self, ahead: Lookahead) -> Array:
        return ahead.max()


class ExpectedSarsa(TDControl):
    """TD control on the expected next value (equation 6.9).

    Q(S, A) ← Q(S, A) + α [R + γ Σₐ π(a | S′) Q(S′, a) − Q(S, A)]

    π is `target_policy`, or the behaviour if there is none.
    """

    _: KW_ONLY
    target_policy: Any = eqx.field(default=None, converter=as_policy)

    def next_value(self, ahead: Lookahead) -> Array:
        return ahead.expectation(self.target_policy)
