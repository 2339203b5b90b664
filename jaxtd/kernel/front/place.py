"""Where an operation stands in a program's control flow, and counted loops."""

import dataclasses
import enum
import math
from collections.abc import Callable, Sequence
from typing import Any

from jaxtd.kernel.front.arrays import (
    SMALL,
    TINY,
    Array,
    Index,
    Shape,
    Stored,
    Write,
    all_of,
    unflatten,
)
from jaxtd.kernel.middle.graph import Graph
from jaxtd.kernel.middle.nodes import Buffer, Node

UNROLLED = 64
"""Up to this many elements are handled one by one, with no loop."""
MOST_UNROLLED_NODES = 4000
"""Unrolling gives way to a loop if it would make more nodes than this."""
CROWDED = 12_000
"""In a graph with more nodes, it gives way much sooner, since LLVM's time outgrows their number."""
MOST_PENDING = 8
"""With writes to more rows than this, it is cheaper to carry them out than to read past them."""


class Haste(enum.IntEnum):
    """How early tables are written. If old values turn out to be wanted, less is tried."""

    NONE = 0
    SOME = 1
    """Before a branch reads one whole, and in place in a short loop."""
    FULL = 2
    """Before any loop reads one, too."""
    UTMOST = 3
    """And before any read, once many writes are pending."""


@dataclasses.dataclass(frozen=True)
class Place:
    """Where in the program's control flow an operation stands."""

    graph: Graph
    protected: frozenset[Any] | None = frozenset()
    """The sources of the buffers that loops must not change in place. None is all."""
    haste: Haste = Haste.NONE
    branches: frozenset[Node] = frozenset()
    """The conditions of the branches around it, inside the nearest loop."""
    loop: tuple[Node, ...] = ()
    """The running flag of the nearest loop, if there is one."""

    def in_place(self, buffer: Buffer) -> bool:
        return (
            buffer.writable and self.protected is not None and buffer.source not in self.protected
        )

    def for_reading(self, array: Array) -> Array:
        """Return a table that may be read whole. In a branch, that is `up_to_date`."""
        return self.up_to_date(array, Haste.SOME) if self.branches else array

    def for_indexing(self, array: Array) -> Array:
        """Return a table to read a few entries of. Each is compared with every pending write."""
        pending = array.pending if isinstance(array, Stored) else ()
        many = len({write.position.split_offset()[0] for write in pending}) > MOST_PENDING
        return self.up_to_date(array, Haste.UTMOST) if many else array

    def up_to_date(self, array: Array, haste: Haste) -> Array:
        """Return a table that will be read many times, with its pending writes carried out.

        They may yet be dropped, or the old values be wanted. Then the step is compiled again.
        """
        pending = isinstance(array, Stored) and array.pending and array.buffer.writable
        if not (pending and array.size > SMALL and self.hastens(haste)):
            return array
        assert isinstance(array, Stored)
        return Stored(array.commit(), array.shape)

    def hastens(self, haste: Haste) -> bool:
        """Return whether so much haste is allowed, and if so note that it has been used."""
        if self.haste >= haste:
            self.graph.hastened = max(self.graph.hastened, haste)
        return self.haste >= haste

    def under(self, condition: Node) -> Place:
        return dataclasses.replace(self, branches=self.branches | {condition})

    def mask(self) -> Node:
        return all_of(self.graph, self.branches)

    def write(self, position: Node, value: Node, mask: Node) -> Write:
        return Write(position, value, mask & self.mask(), self.branches)


def room_to_unroll(graph: Graph) -> int:
    """Return how many nodes are worth making to do without one loop."""
    return MOST_UNROLLED_NODES // (1 if len(graph.nodes) < CROWDED else 16)


def fold(
    graph: Graph,
    count: int,
    initial: Sequence[Node],
    body: Callable[[Node, list[Node]], Sequence[Node]],
    mask: Node | None = None,
) -> list[Node]:
    """Return `initial` after `body(i, values)` for each i below `count`."""
    if count <= UNROLLED and mask is None:
        values = list(initial)
        for i in range(count):
            before = len(graph.nodes)
            values = list(body(graph.constant(i), values))
            # The first turn also makes what all of them share. In a loop, reading a small array
            # takes a select for each element.
            made = (len(graph.nodes) - before) * bool(i)
            if made * count > room_to_unroll(graph) and (count > SMALL or made > SMALL**2):
                break
        else:
            return values

    def iteration(carried: list[Node]) -> list[Node]:
        _, i, *values = carried
        return [i + 1 < count, i + 1, *body(i, values)]

    start = [graph.true if mask is None else mask, graph.constant(0), *initial]
    final = graph.loop(start, iteration, count)[2:]
    if mask is not None or not final:
        return final
    # What no turn has a say in, such as whether any of a constant mask is true, needs no loop.
    last = final[0].args[0].detail.following[2:]
    return [x if x.constant else result for x, result in zip(last, final, strict=True)]


def fold_over(
    graph: Graph,
    shape: Shape,
    initial: Sequence[Node],
    body: Callable[[Index, list[Node]], Sequence[Node]],
    flat: bool = False,
) -> list[Node]:
    """Fold over each index of a shape. `flat` asks for one loop, and not one for each axis."""
    if math.prod(shape) > UNROLLED and not flat:
        return fold_axes(graph, shape, initial, body, graph.true)
    return fold(graph, math.prod(shape), initial, lambda i, now: body(unflatten(i, shape), now))


def fold_axes(
    graph: Graph,
    shape: Shape,
    initial: Sequence[Node],
    body: Callable[[Index, list[Node]], Sequence[Node]],
    mask: Node,
) -> list[Node]:
    """Do as `fold` does with a loop for each axis, so that a row's own work is done once."""

    def nested(index: Index, values: Sequence[Node], mask: Node | None) -> list[Node]:
        if not (rest := shape[len(index) :]):
            return list(body(index, list(values)))
        unrolled = mask is None and (rest[0] == 1 or math.prod(rest) <= TINY)
        go = None if unrolled else graph.true if mask is None else mask
        return fold(graph, rest[0], values, lambda i, now: nested((*index, i), now, None), go)

    return nested((), initial, mask)
