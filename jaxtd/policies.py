"""Policies: how action values become choices. Illegal actions count nowhere."""

import abc
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxtd.core.fields import Component, in_table_order, require_between
from jaxtd.schedules import Clock, Schedule, may_leave_range, require_rate, value_at


class Options(NamedTuple):
    """The actions of one state, as a policy sees them."""

    state: Array
    q: Array
    legal: Array
    clock: Clock
    counts: Array | None = None
    """How often each action has been taken here, if the policy `needs_counts`."""

    def max(self) -> Array:
        """Return the highest value of a legal action."""
        values = jnp.where(self.legal, self.q, -jnp.inf)
        # One instruction each, where `max` spends three on NaN, which stops a run anyway.
        lowest = np.array(-np.inf, values.dtype)
        return jax.lax.reduce(values, lowest, _larger, [0])

    def best(self) -> Array:
        """Return a mask of the legal actions that share the highest value."""
        return self.legal & (self.q >= self.max())


class Policy(Component):
    """A distribution over the legal actions. Subclasses give `probabilities`."""

    needs_values: ClassVar[bool] = False
    """Whether it reads `options.q`. Prediction has no action values, and refuses it if so."""
    needs_counts: ClassVar[bool] = False
    """Whether it reads `options.counts`, which the agent then keeps."""

    @abc.abstractmethod
    def probabilities(self, options: Options) -> Array:
        """Return π(a | s) for every action."""

    def distribution(self, options: Options) -> Array:
        """Return the probabilities, scaled to sum to 1 over the legal actions."""
        return _spread(jnp.where(options.legal, self.probabilities(options), 0))

    def sample(self, options: Options, uniform: Array) -> Array:
        """Return the action that a uniform number in [0, 1) selects."""
        return _pick(jnp.where(options.legal, self.probabilities(options), 0), uniform)

    def expectation(self, options: Options) -> Array:
        """Return Σ π(a | s) Q(s, a)."""
        return self.average(options, options.q)

    def average(self, options: Options, values: Array) -> Array:
        """Return Σ π(a | s) values[a], for values other than those that π is based on."""
        return jnp.where(options.legal, self.distribution(options) * values, 0).sum()

    def check_shape(self, num_states: int, num_actions: int) -> None:
        """Raise if the policy does not fit a problem of this size."""


class Uniform(Policy):
    """Every legal action is equally likely."""

    def probabilities(self, options: Options) -> Array:
        return _spread(options.legal)

    def sample(self, options: Options, uniform: Array) -> Array:
        return pick_among(options.legal, uniform)


class Greedy(Policy):
    """The best actions, with ties broken uniformly."""

    needs_values: ClassVar[bool] = True

    def probabilities(self, options: Options) -> Array:
        return _spread(options.best())

    def sample(self, options: Options, uniform: Array) -> Array:
        return pick_among(options.best(), uniform)

    def expectation(self, options: Options) -> Array:
        return options.max()


class EpsilonGreedy(Policy):
    """ε/n for each of the n legal actions, and (1 − ε)/k more for each of the k best."""

    needs_values: ClassVar[bool] = True

    epsilon: float | Schedule = 0.1

    def __check_init__(self) -> None:
        require_rate("epsilon", self.epsilon)

    def probabilities(self, options: Options) -> Array:
        epsilon = value_at(self.epsilon, options.clock)
        return epsilon * _spread(options.legal) + (1 - epsilon) * _spread(options.best())

    def sample(self, options: Options, uniform: Array) -> Array:
        epsilon = value_at(self.epsilon, options.clock)
        explore = uniform < epsilon
        # Stretched back to [0, 1), the same number also picks among the candidates.
        rest = jnp.where(explore, uniform, uniform - epsilon)
        rest /= jnp.where(explore, epsilon, 1 - epsilon)
        action = pick_among(options.best() | (explore & options.legal), rest)
        return jnp.where(jnp.isnan(epsilon), -1, action) if may_leave_range(self) else action

    def expectation(self, options: Options) -> Array:
        mean = jnp.where(options.legal, options.q, 0).sum() / options.legal.sum(dtype=jnp.float32)
        return options.max() + value_at(self.epsilon, options.clock) * (mean - options.max())


class Softmax(Policy):
    """Probabilities in proportion to exp(Q / temperature)."""

    needs_values: ClassVar[bool] = True

    temperature: float | Schedule = 1.0

    def __check_init__(self) -> None:
        require_rate("temperature", self.temperature, 0, np.inf)

    def probabilities(self, options: Options) -> Array:
        temperature = value_at(self.temperature, options.clock, np.inf)
        # The best actions get exp(0) outright, so that a temperature of 0 means greedy.
        weights = jnp.where(options.best(), 1, jnp.exp((options.q - options.max()) / temperature))
        return _spread(jnp.where(options.legal, weights, 0))


class UCB(Policy):
    """The best by Q + c √(ln t / N), and before those any action not yet taken (equation 2.10).

    N counts the times that the action was taken in this state, and t the state's visits, with
    the present one.
    """

    needs_values: ClassVar[bool] = True
    needs_counts: ClassVar[bool] = True

    c: float | Schedule = 2.0

    def __check_init__(self) -> None:
        require_rate("c", self.c, 0, np.inf)

    def probabilities(self, options: Options) -> Array:
        return Greedy().probabilities(self._optimistic(options))

    def sample(self, options: Options, uniform: Array) -> Array:
        action = Greedy().sample(self._optimistic(options), uniform)
        c = value_at(self.c, options.clock, np.inf)
        return jnp.where(jnp.isnan(c), -1, action) if may_leave_range(self) else action

    def _optimistic(self, options: Options) -> Options:
        if options.counts is None:
            raise ValueError("UCB needs each action's count, which only a learning agent has")
        counts = options.counts.astype(jnp.float32)
        bonus = value_at(self.c, options.clock, np.inf) * jnp.sqrt(
            jnp.log(counts.sum() + 1) / counts
        )
        return options._replace(q=jnp.where(counts > 0, options.q + bonus, jnp.inf))


class Fixed(Policy):
    """A table: probabilities shaped (state, action) or (action,), or an int action per state.

    Probability given to illegal actions is shared among the legal ones in proportion.
    """

    table: Any
    highest_action: int = eqx.field(static=True, repr=False)
    """Of a list of actions. It is static, so it can be checked while the table is traced."""

    def __init__(self, table: Any) -> None:
        self.table = table if isinstance(table, jax.core.Tracer) else _checked_table(table)
        known = isinstance(self.table, np.ndarray) and self._lists_actions()
        self.highest_action = int(self.table.max(initial=0)) if known else 0

    def _lists_actions(self) -> bool:
        return self.table.dtype.kind == "i"

    def probabilities(self, options: Options) -> Array:
        table = jnp.asarray(self.table)
        if self._lists_actions():
            row = jnp.arange(len(options.legal)) == table[options.state]
        else:
            row = table[options.state] if table.ndim == 2 else table
        return _spread(jnp.where(options.legal, row, 0))

    def check_shape(self, num_states: int, num_actions: int) -> None:
        fits = (
            [(num_states,)]
            if self._lists_actions()
            else [(num_states, num_actions), (num_actions,)]
        )
        if self.table.shape not in fits and not num_states:
            raise ValueError(f"policy: with no numbered states, give {num_actions} probabilities")
        if self.table.shape not in fits:
            raise ValueError(f"policy has shape {self.table.shape}; this problem needs {fits[0]}")
        if self.highest_action >= num_actions:
            raise ValueError(
                f"policy takes action {self.highest_action}; "
                f"this problem's actions are 0 to {num_actions - 1}"
            )


def _checked_table(given: Any) -> np.ndarray:
    table = in_table_order(given)
    if table.ndim not in (1, 2) or table.dtype.kind not in "iuf":
        raise TypeError(f"policy must be a td.policies.Policy or a table, not {given!r}")
    if table.ndim == 1 and table.dtype.kind != "f":
        require_between("policy's actions", table, 0, 2**31 - 1, table=True)
        return table.astype(np.int32)
    require_between("policy's probabilities", table, 0, 1, table=True)
    sums = np.atleast_1d(table.sum(-1))
    for state in np.flatnonzero(np.abs(sums - 1) > 1e-4)[:1]:
        raise ValueError(f"policy: the probabilities in row {state} sum to {sums[state]:g}, not 1")
    return table.astype(np.float32)


def as_policy(policy: Any) -> Policy | None:
    """Wrap a bare table in `Fixed`."""
    return policy if policy is None or isinstance(policy, Policy) else Fixed(policy)


def require_policy(policy: Any) -> Policy:
    """Return a policy that a user's rule has given, or raise."""
    if not isinstance(policy, Policy):
        raise TypeError(
            f"your rule needs a td.policies.Policy, not {type(policy).__name__}. For a table, "
            "give the agent td.policies.Fixed(table) in a field"
        )
    return policy


def counts_actions(tree: Any) -> bool:
    """Return whether a policy anywhere in `tree` needs each action's count."""
    leaves = jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, Policy))
    return any(leaf.needs_counts for leaf in leaves if isinstance(leaf, Policy))


def _spread(weights: Array) -> Array:
    weights = weights.astype(jnp.float32)
    return weights / weights.sum()


def _pick(weights: Array, uniform: Array) -> Array:
    cumulative = jnp.cumsum(weights)
    # Rounding must never reach past the last action that has any weight.
    passed = (cumulative <= uniform * cumulative[-1]) & (cumulative != cumulative[-1])
    chosen = passed.sum(dtype=jnp.int32)
    return jnp.where(cumulative[-1] > 0, chosen, -1)


def pick_among(mask: Array, uniform: Array) -> Array:
    """Return the place of one True in a mask, which a uniform number in [0, 1) selects."""
    seen = jnp.cumsum(mask.astype(jnp.float32))
    point = _smaller(uniform, np.float32(1 - 2**-24)) * seen[-1]
    return (seen[:-1] <= point).sum(dtype=jnp.int32)


def _larger(a: Array, b: Array) -> Array:
    return jax.lax.select(a > b, a, b)


def _smaller(a: Array, b: Any) -> Array:
    return jnp.where(a < b, a, b)
