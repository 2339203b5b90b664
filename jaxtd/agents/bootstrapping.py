"""Rules that learn from an estimate of what S′ is worth."""

import abc
from typing import Any

from jax import Array

from jaxtd.agents.base import TDAgent
from jaxtd.agents.draws import uniform_from
from jaxtd.agents.table import Table, table_in
from jaxtd.core import Transition, Update
from jaxtd.core.conform import as_scalar
from jaxtd.policies import Options, Policy


class Lookahead:
    """The next state S′, as a rule sees it before the update."""

    def __init__(
        self, table: Table, state: Any, options: Options, behaviour: Policy, key: Array
    ) -> None:
        self.q = options.q
        """Q(S′, ·), illegal actions included."""
        self.legal = options.legal
        self.chosen: Array | None = None
        self._table, self._options, self._behaviour, self._key = table, options, behaviour, key
        self._state = state

    @property
    def v(self) -> Array:
        """V(S′), in prediction."""
        return self._table.at(self._state)

    def max(self) -> Array:
        """Return the highest Q(S′, a) of a legal action."""
        return self._options.max()

    def best(self) -> Array:
        """Return a mask of the legal actions that have it."""
        return self._options.best()

    def probabilities(self, policy: Policy | None = None) -> Array:
        """Return π(· | S′), where π is the behaviour unless another is given."""
        return self._given(policy).distribution(self._options)

    def expectation(self, policy: Policy | None = None) -> Array:
        """Return Σ π(a | S′) Q(S′, a), where π is the behaviour unless another is given."""
        return self._given(policy).expectation(self._options)

    def choose_action(self) -> Array:
        """Choose A′ now. The agent then takes that action, whatever the update changes."""
        if self.chosen is None:
            self.chosen = self._behaviour.sample(self._options, uniform_from(self._key))
        return self.chosen

    def _given(self, policy: Policy | None) -> Policy:
        return self._behaviour if policy is None else _checked(policy)


def _checked(policy: Any) -> Policy:
    if not isinstance(policy, Policy):
        raise TypeError(
            f"your rule needs a td.policies.Policy, not {type(policy).__name__}. For a table, "
            "give the agent td.policies.Fixed(table) in a field"
        )
    return policy


class Bootstrapping(TDAgent):
    """Move each step's own entry towards R + γ next_value. Subclasses may share the credit."""

    @abc.abstractmethod
    def next_value(self, ahead: Lookahead) -> Array:
        """Return the estimate of what S′ is worth."""

    def _worth(self, ahead: Lookahead) -> Array:
        value = self.next_value(ahead)
        as_scalar(value, "f", f"{type(self).__name__}.next_value")
        return value

    def look_ahead(self, memory: Any, transition: Transition, key: Array) -> Lookahead:
        """Return what `next_value` is given."""
        options = self.options(memory, transition.after)
        return Lookahead(table_in(memory), transition.after.state, options, self.behaviour(), key)

    def importance_ratio(self, memory: Any, transition: Transition) -> Array | None:
        """Return π(A | S) / b(A | S), if the agent has a `target_policy` π."""
        target = getattr(self, "target_policy", None)
        if target is None:
            return None
        options, action = self.options(memory, transition.before), transition.action
        wanted, taken = (x.distribution(options) for x in (_checked(target), self.behaviour()))
        return wanted[action] / taken[action]

    def update_weight(self, memory: Any, transition: Transition) -> Array | None:
        """Return what scales a step's own update. Q(S, A) needs no ratio, since A is given."""
        return self.importance_ratio(memory, transition) if self.table == "v" else None

    def learn(self, memory: Any, transition: Transition, key: Array) -> Update:
        ahead = self.look_ahead(memory, transition, key)
        target = self.target(transition, self._worth(ahead))
        weight = self.update_weight(memory, transition)
        update = self.move(memory, self.entry_of(transition), target, transition.before, weight)
        return update._replace(next_action=ahead.chosen)
