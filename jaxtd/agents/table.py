"""Where values live."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxtd.core.sums import Sum
from jaxtd.features.base import Encoded, over_features, read

SMALL_STEP = np.float32(0.001)
"""Below this α, float32 would round away too much of an update, so the error is carried."""

Entry = Any
"""A state, or a tuple of a state and further indices, such as (state, action).

A state with features stands for a sum over their rows, so the values are then weights.
"""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Table:
    """Estimates, with what else the step size needs. Its methods return new tables."""

    values: Array
    visits: Array | None
    """How often each entry was visited, if a schedule or a policy counts that."""
    remainders: Array | None
    """What rounding has dropped from each, if steps may be small."""
    small_step: Array | None
    """Whether the latest α was small, if it may be."""

    def at(self, entry: Entry) -> Array:
        """Return an entry's value, or for a state alone its row."""
        return read(self.values, entry)

    def whole(self) -> Array:
        """Return every value."""
        return self.values

    def add(self, entry: Entry, step: Array) -> Self:
        """Add `step` to an entry: w ← w + step × x."""
        return self.each(entry, lambda table, plain, x: table._added(plain, step * x))

    def each(self, entry: Entry, change: Callable[[Self, Entry, Any], Self]) -> Self:
        """Apply `change(table, plain entry, x)` for each of an entry's features."""
        return over_features(entry, len(self.values), change, self)

    def _added(self, entry: Entry, step: Array) -> Self:
        step, table = jnp.asarray(step, jnp.float32), self
        if self.remainders is None:
            value = self.values[entry] + step
        else:
            old = Sum(self.values[entry], self.remainders[entry])
            value, remainder = old.add_carrying_if(self.small_step, step)
            table = self.replace(remainders=self.remainders.at[entry].set(remainder))
        return table.replace(values=self.values.at[entry].set(value))

    def set(self, entry: Entry, value: Array) -> Self:
        """Give an entry a new value."""
        if isinstance(entry[0] if isinstance(entry, tuple) else entry, Encoded):
            raise TypeError("features: an agent that sets an entry's value needs a table")
        remainders = None if self.remainders is None else self.remainders.at[entry].set(0)
        return self.replace(values=self.values.at[entry].set(value), remainders=remainders)

    def zeroed(self) -> Self:
        """Return the table with every value 0."""
        return jax.tree.map(lambda x: jnp.zeros_like(x) if x.ndim else x, self)

    def counted(self, entry: Entry) -> tuple[Self, Array | None]:
        """Count a visit, and return the number of earlier ones, if visits are counted."""
        if self.visits is None:
            return self, None
        return self.replace(visits=self.visits.at[entry].add(1)), self.visits[entry]

    def stepping_by(self, alpha: Array) -> Self:
        """Return the table ready for steps of this size."""
        return self if self.remainders is None else self.replace(small_step=alpha < SMALL_STEP)

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)


def table_in(memory: Any) -> Table:
    """Return the table that an agent acts on."""
    table = memory[0] if isinstance(memory, tuple) and memory else memory
    if not isinstance(table, Table):
        raise TypeError(
            "a TDAgent's memory must be a table from self.new_table(env), or a tuple that starts "
            f"with one, not {type(table).__name__}"
        )
    return table
