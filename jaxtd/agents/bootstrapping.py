"""Rules that learn from an estimate of what S′ is worth."""

import abc
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxtd.agents.base import TDAgent
from jaxtd.agents.draws import uniform_from
from jaxtd.agents.table import Table, table_in
from jaxtd.core import Observation, Transition, Update
from jaxtd.core.conform import as_scalar
from jaxtd.core.fields import overrides
from jaxtd.policies import Options, Policy, counts_actions, require_policy


class Lookahead:
    """The next state S′, as a rule sees it before the update."""

    def __init__(
        self,
        table: Table,
        state: Any,
        options: Options,
        behaviour: Policy,
        choose: Callable[[], Array],
    ) -> None:
        self.q = options.q
        """Q(S′, ·), illegal actions included."""
        self.legal = options.legal
        self.chosen: Array | None = None
        self._table, self._state, self._options = table, state, options
        self._behaviour, self._choose = behaviour, choose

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
            self.chosen = self._choose()
        return self.chosen

    def _given(self, policy: Policy | None) -> Policy:
        return self._behaviour if policy is None else require_policy(policy)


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
        after, behaviour = transition.after, self.behaviour()
        options = self.options(memory, after)
        if counts_actions((self, behaviour)):
            # The table has yet to count A, which matters if S′ is S.
            taken = jnp.arange(len(after.legal)) == transition.action
            again = after.state == transition.before.state
            options = options._replace(counts=options.counts + (taken & again))

        def choose() -> Array:
            if overrides(self, TDAgent, "act"):
                return self._own_action(memory, after, key)
            return behaviour.sample(options, uniform_from(key))

        return Lookahead(table_in(memory), after.state, options, behaviour, choose)

    def _own_action(self, memory: Any, observation: Observation, key: Array) -> Array:
        name = f"{type(self).__name__}.act"
        try:
            return as_scalar(self.act(memory, observation, key), "i", f"{name}'s action")
        except Exception as error:
            error.add_note(f"To choose A′, {name} was given the memory that this learn was given.")
            raise

    def update_weight(self, memory: Any, transition: Transition) -> Array | None:
        """Return what scales a step's own update. Q(S, A) needs no ratio, since A is given."""
        return self.importance_ratio(memory, transition) if self.table == "v" else None

    def learn(self, memory: Any, transition: Transition, key: Array) -> Update:
        ahead = self.look_ahead(memory, transition, key)
        target = self.target(transition, self._worth(ahead))
        weight = self.update_weight(memory, transition)
        update = self.move(memory, self.entry_of(transition), target, transition.before, weight)
        return update._replace(next_action=ahead.chosen)
