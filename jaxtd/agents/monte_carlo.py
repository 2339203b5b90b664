"""Constant-α Monte Carlo prediction, exact for episodes of any length."""

from dataclasses import KW_ONLY
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxtd.agents.prediction import Prediction
from jaxtd.agents.table import SMALL_STEP, Table
from jaxtd.core import Env, Transition, Update
from jaxtd.core.conform import clip
from jaxtd.core.grids import Vary
from jaxtd.core.sums import Sum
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
    fine: Array | None
    """If steps may be small: the remainders of the first three, and whether a step was."""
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

    _needs_table: ClassVar[str] = (
        "since it sums each state's updates. NStepTD with a large n does not"
    )
    _learns_from_target: ClassVar[bool] = False

    _: KW_ONLY
    first_visit: bool = False

    def __check_init__(self) -> None:
        given = self.first_visit.values if isinstance(self.first_visit, Vary) else self.first_visit
        if not isinstance(given, jax.core.Tracer) and np.asarray(given).dtype != bool:
            raise TypeError(f"first_visit must be True or False, not {given!r}")

    def init(self, env: Env, key: Array) -> Memory:
        table = super().init(env, key)
        pending = jnp.broadcast_to(jnp.float32(UNVISITED), (env.num_states, len(UNVISITED)))
        visited = jnp.zeros(env.num_states + 1, jnp.int32)  # Every step writes the next entry.
        fine = None if table.remainders is None else jnp.zeros_like(pending)
        return Memory(table, pending, fine, visited, jnp.int32(0), jnp.float32(0), jnp.float32(1))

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
            table = table.replace(visits=table.visits.at[state].add(-skipped.astype(jnp.int32)))
        # Step sizes that count visits apply in the order of the count: 1/n then averages.
        in_order = counts_visits(self.alpha)
        share = (alpha if in_order else alpha * keep) / memory.discount
        earlier = 1 - alpha if in_order else 1
        row: tuple[Array, ...] = (
            keep * (1 - alpha),
            known * earlier - share * memory.gathered,
            weight * earlier + share,
        )
        if memory.fine is not None:
            fading = alpha if in_order else 0
            steps = (
                -alpha * keep,
                -fading * known - share * memory.gathered,
                share - fading * weight,
            )
            small = (alpha > 0) & (alpha < SMALL_STEP)
            old = map(Sum, (keep, known, weight), memory.fine[state], strict=False)
            sums = [each.add(step) for each, step in zip(old, steps, strict=True)]
            fine = jnp.where(small, jnp.stack([*(x.low for x in sums), 1]), memory.fine[state])
            row = tuple(jnp.where(small, x.high, y) for x, y in zip(sums, row, strict=True))
            memory = memory._replace(fine=memory.fine.at[state].set(fine))
        return memory._replace(
            table=table,
            pending=memory.pending.at[state].set(jnp.stack([*row, jnp.float32(1)])),
            visited=memory.visited.at[clip(memory.distinct, len(memory.visited))].set(state),
            distinct=memory.distinct + (seen == 0),
        )


def _settle(memory: Memory, settle: Array, ended: Array) -> Memory:
    """Fold the stretch's reward into every visited state, and into V if the episode ended."""

    def settle_state(i: Array, tables: tuple[Table, Array, Any]) -> tuple[Table, Array, Any]:
        table, pending, fine = tables
        states = len(table.values)
        state = clip(memory.visited[clip(i, states)], states)
        (keep, known, weight, seen), old = pending[state], table.values[state]
        gain = weight * memory.gathered
        if fine is None:
            known += gain
            value = keep * old + known
        else:
            keep_low, known_low, weight_low, small = fine[state]
            known, known_low = Sum(known, known_low).add_carrying_if(small != 0, gain)
            step = known - ((1 - keep) - keep_low) * old
            step = jnp.where(ended & (small != 0), step, 0)
            table = table.stepping_by(jnp.float32(0)).add(state, step)
            value = jnp.where(small != 0, table.at(state), keep * old + known)
            row = jnp.stack([keep_low, known_low, weight_low * memory.discount, small])
            fine = fine.at[state].set(jnp.where(ended, 0, row))
        row = jnp.stack([keep, known, weight * memory.discount, seen])
        row = jnp.where(ended, jnp.float32(UNVISITED), row)
        table = table.replace(values=table.values.at[state].set(jnp.where(ended, value, old)))
        return table, pending.at[state].set(row), fine

    tables = memory.table, memory.pending, memory.fine
    table, pending, fine = jax.lax.fori_loop(
        0, jnp.where(settle, memory.distinct, 0), settle_state, tables
    )
    return memory._replace(
        table=table,
        pending=pending,
        fine=fine,
        distinct=jnp.where(ended, 0, memory.distinct),
        gathered=jnp.where(settle, 0, memory.gathered),
        discount=jnp.where(settle, 1, memory.discount),
    )
