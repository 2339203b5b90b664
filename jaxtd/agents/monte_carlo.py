"""Constant-α Monte Carlo prediction, exact for episodes of any length."""

from dataclasses import KW_ONLY
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxtd.agents.prediction import Prediction
from jaxtd.agents.tabular import Table
from jaxtd.core import Env, Transition, Update
from jaxtd.core.conform import clip
from jaxtd.core.fields import Vary
from jaxtd.schedules import counts_visits

# A stretch ends before dividing by its discount, or its length, could cost precision.
SMALLEST_DISCOUNT = 1 / 16
LONGEST_STRETCH = 1024
UNVISITED = (1.0, 0.0, 0.0, 0.0)


class Memory(NamedTuple):
    """V, and what the episode so far will do to it.

    However often a state is visited, the episode's updates come to V ← keep × V + known +
    weight × G, where G is the return from the start of the current stretch of steps.
    """

    table: Table
    pending: Array
    """(keep, known, weight, visited) for each state."""
    visited: Array
    """The states seen in this episode are the first `distinct` entries."""
    distinct: Array
    gathered: Array
    """The discounted reward of the stretch so far."""
    discount: Array


class MonteCarlo(Prediction):
    """Move V towards the return, backwards through each episode once it ends (equation 6.1).

    V(Sₜ) ← V(Sₜ) + α [Gₜ − V(Sₜ)]

    At a time limit, V of the next state stands in for the rest of the return.
    """

    _: KW_ONLY
    first_visit: bool = False

    def __check_init__(self) -> None:
        given = self.first_visit.values if isinstance(self.first_visit, Vary) else self.first_visit
        if not isinstance(given, jax.core.Tracer) and np.asarray(given).dtype != bool:
            raise TypeError(f"first_visit must be True or False, not {given!r}")

    def init(self, env: Env, key: Array) -> Memory:
        pending = jnp.broadcast_to(jnp.float32(UNVISITED), (env.num_states, len(UNVISITED)))
        visited = jnp.zeros(env.num_states + 1, jnp.int32)  # Every step writes the next entry.
        table = super().init(env, key)
        return Memory(table, pending, visited, jnp.int32(0), jnp.float32(0), jnp.float32(1))

    def values(self, memory: Memory) -> Array:
        return memory.table.values

    def learn(self, memory: Memory, transition: Transition, key: Array) -> Update:
        before, ended = transition.before, transition.terminated | transition.truncated
        values = memory.table.values
        next_value = values[transition.after.state]
        # Monte Carlo's own target is not known yet, so the update reports the one-step one.
        target = self.target(transition, next_value)
        error = target - values[before.state]

        memory = self._note_visit(memory, transition)
        reward = jnp.where(transition.truncated, target, transition.reward)
        memory = memory._replace(
            gathered=memory.gathered + memory.discount * reward,
            discount=memory.discount * self.gamma,
        )
        long = (before.step + 1) % LONGEST_STRETCH == 0
        settle = ended | long | (memory.discount < SMALLEST_DISCOUNT)
        memory = _settle(memory, settle, ended)
        return Update(memory, target, error, memory.table.values[before.state])

    def _note_visit(self, memory: Memory, transition: Transition) -> Memory:
        state = transition.before.state
        keep, known, weight, seen = memory.pending[state]
        table, alpha = self.visit(memory.table, state, transition.before)
        skipped = self.first_visit & (seen != 0)
        alpha = jnp.where(skipped, 0, alpha)
        if table.visits is not None:
            table = table._replace(visits=table.visits.at[state].add(-skipped.astype(jnp.int32)))
        if counts_visits(self.alpha):
            # Step sizes that count visits apply in the order of the count: 1/n then averages.
            share, known, weight = alpha, known * (1 - alpha), weight * (1 - alpha)
        else:
            share = alpha * keep
        share /= memory.discount
        row = keep * (1 - alpha), known - share * memory.gathered, weight + share, jnp.float32(1)
        return memory._replace(
            table=table,
            pending=memory.pending.at[state].set(jnp.stack(row)),
            visited=memory.visited.at[clip(memory.distinct, len(memory.visited))].set(state),
            distinct=memory.distinct + (seen == 0),
        )


def _settle(memory: Memory, settle: Array, ended: Array) -> Memory:
    """Fold the stretch's reward into every visited state, and into V if the episode ended."""

    def settle_state(i: Array, tables: tuple[Array, Array]) -> tuple[Array, Array]:
        values, pending = tables
        state = clip(memory.visited[clip(i, len(values))], len(values))
        keep, known, weight, seen = pending[state]
        known += weight * memory.gathered
        value = jnp.where(ended, keep * values[state] + known, values[state])
        row = jnp.stack([keep, known, weight * memory.discount, seen])
        row = jnp.where(ended, jnp.float32(UNVISITED), row)
        return values.at[state].set(value), pending.at[state].set(row)

    tables = memory.table.values, memory.pending
    values, pending = jax.lax.fori_loop(
        0, jnp.where(settle, memory.distinct, 0), settle_state, tables
    )
    return memory._replace(
        table=memory.table._replace(values=values),
        pending=pending,
        distinct=jnp.where(ended, 0, memory.distinct),
        gathered=jnp.where(settle, 0, memory.gathered),
        discount=jnp.where(settle, 1, memory.discount),
    )
