"""Eligibility traces, at a cost a step that depends on neither the table nor the traces.

An entry's value is `values + scaled × total`, and its trace `scaled × fade`. So decaying every
trace changes only `fade`, and moving every value only `total`. Before `fade` is small enough to
cost precision, both are folded into the live entries (after Wiering and Schmidhuber, 1998).
"""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxtd.agents.table import Entry, Table
from jaxtd.core.conform import clip
from jaxtd.features.base import Encoded, read

SMALLEST_FADE = 2.0**-8
LONGEST_TOTAL = 1024
"""The steps after which `total` is folded in any case, unless more entries than that are live."""
NEGLIGIBLE = 2.0**-24
SMALLEST_VALUE = 2.0**-76
"""A trace ends once it is negligible beside its value, or this, as the faintest breaks a tie."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Traces(Table):
    """A table with a trace for each entry."""

    scaled: Array
    """It is +0 only for an entry that is not live."""
    live: Array
    """The flat positions of the entries that have a trace are the first `count`."""
    count: Array
    fade: Array
    total: Array
    age: Array
    """The decays since the latest fold."""
    unit: Array
    """The size of the latest trace that was marked."""

    @classmethod
    def on(cls, table: Table) -> Self:
        """Return `table` with traces, all 0."""
        live = jnp.zeros(table.values.size + 1, jnp.int32)  # Every mark writes the next place.
        zero, one = jnp.int32(0), jnp.float32(1)
        own = jnp.zeros_like(table.values), live, zero, one, jnp.float32(0), zero, one
        return cls(table.values, table.visits, table.remainders, table.small_step, *own)

    def at(self, entry: Entry) -> Array:
        return super().at(entry) + read(self.scaled, entry) * self.total

    def whole(self) -> Array:
        return self.values + self.scaled * self.total

    def set(self, entry: Entry, value: Array) -> Self:
        return super().set(entry, value - read(self.scaled, entry) * self.total)

    def trace(self, entry: Entry) -> Array:
        """Return an entry's trace."""
        return read(self.scaled, entry) * self.fade

    def credit(self, step: ArrayLike) -> Self:
        """Add `step` times its trace to every value."""
        return self.replace(total=self.total + jnp.where(self.count > 0, step * self.fade, 0))

    def mark(self, entry: Entry, amount: ArrayLike = 1.0, step: ArrayLike = 0.0) -> Self:
        """Add `amount` to an entry's trace, and `step` to its value. With features, times x."""
        return self.each(
            entry, lambda traces, plain, x: traces._marked(plain, amount * x, step * x)
        )

    def renew(self, entry: Entry, size: ArrayLike = 1.0, step: ArrayLike = 0.0) -> Self:
        """Replace an entry's trace by `size`, and credit `step` for what that adds to it.

        The trace of a feature with a value x becomes `size` × x, unless it is larger than that.
        """
        state, *rest = entry if isinstance(entry, tuple) else (entry,)
        state = state.merged(len(self.values)) if isinstance(state, Encoded) else state

        def replace(traces: Self, plain: Entry, x: Any) -> Self:
            old, new = traces.trace(plain), size * x
            amount = (
                new - old if isinstance(x, float) else jnp.where(abs(old) > abs(new), 0, new - old)
            )
            return traces._marked(plain, amount, amount * step)

        return self.each((state, *rest), replace)

    def _marked(self, entry: Entry, amount: ArrayLike, step: ArrayLike) -> Self:
        old, added = self.scaled[entry], (amount / self.fade).astype(jnp.float32)
        index = entry if isinstance(entry, tuple) else (entry,)
        position = jnp.ravel_multi_index(index, self.values.shape, mode="clip")
        return self._added(entry, jnp.asarray(step) - added * self.total).replace(
            scaled=self.scaled.at[entry].set(jnp.where(old + added == 0, -0.0, old + added)),
            live=self.live.at[clip(self.count, len(self.live))].set(position),
            count=self.count + (jax.lax.bitcast_convert_type(old, jnp.int32) == 0),
            unit=abs(old + added) * self.fade,
        )

    def decay(self, factor: ArrayLike) -> Self:
        """Multiply every trace by `factor`. 0 clears them."""
        fade, age = (self.fade * factor).astype(jnp.float32), self.age + 1
        long = age >= jnp.maximum(self.count, LONGEST_TOTAL)
        due = (fade < SMALLEST_FADE) | (fade > 1 / SMALLEST_FADE) | long
        folded, kept = self._folded(jnp.where(due, self.count, 0), fade)
        return folded.replace(
            count=jnp.where(due, kept, self.count),
            fade=jnp.where(due, 1, fade),
            total=jnp.where(due, 0, self.total),
            age=jnp.where(due, 0, age),
        )

    def _folded(self, count: Array, fade: Array) -> tuple[Self, Array]:
        """Fold the first `count` live entries, and return how many of them still are."""
        shape, size, least = self.values.shape, self.values.size, NEGLIGIBLE * self.unit

        def fold(i: Array, loop: tuple[Any, ...]) -> tuple[Any, ...]:
            values, remainders, scaled, live, kept = loop
            position = clip(live[clip(i, size)], size)
            entry = _unravel(position, shape)
            table = Table(values, None, remainders, self.small_step)
            table = table.add(entry, scaled[entry] * self.total)
            trace, value = scaled[entry] * fade, abs(table.at(entry))
            value = jnp.where(value < 1, value, 1)
            stays = abs(trace) > least * jnp.where(value > SMALLEST_VALUE, value, SMALLEST_VALUE)
            scaled = scaled.at[entry].set(jnp.where(stays, trace, 0))
            live = live.at[clip(kept, size)].set(position)
            return table.values, table.remainders, scaled, live, kept + stays

        start = self.values, self.remainders, self.scaled, self.live, jnp.int32(0)
        values, remainders, scaled, live, kept = jax.lax.fori_loop(0, count, fold, start)
        return self.replace(values=values, remainders=remainders, scaled=scaled, live=live), kept


def _unravel(position: Array, shape: tuple[int, ...]) -> tuple[Array, ...]:
    rest, index = position.astype(jnp.uint32), list[Array]()
    for extent in map(np.uint32, shape[:0:-1]):
        rest, index = jax.lax.div(rest, extent), [jax.lax.rem(rest, extent), *index]
    return rest, *index
