"""Keeping a computed array in memory, once loops have spent as much on computing it anew."""

import math

from jaxtd.kernel.front.arrays import Array, Filled, Index, Patched, Scalars, Stored
from jaxtd.kernel.front.fills import keep
from jaxtd.kernel.front.place import Place
from jaxtd.kernel.front.steady import prepared
from jaxtd.kernel.middle.nodes import Node

KEEPING = 8
"""What it costs to put an element in memory, in operations."""
COSTLY = 4 * KEEPING
MOST_KEPT_UNASKED = 4096
"""So many costly elements, such as random numbers, are kept before a second reader is known."""
PENDING_WRITE = 3
"""What each write that is still pending adds to the reading of an element."""


def watch(array: Array, place: Place, rereads: int = 1) -> None:
    """Have loops' reads of an array that was made at `place` counted, if they compute anything.

    Each read is known to be one of `rereads`.
    """
    if not (isinstance(array, Filled) or (isinstance(array, Stored) and not array.pending)):
        array.in_loops = _Reads(array, place, rereads)


class _Reads:
    def __init__(self, array: Array, place: Place, rereads: int) -> None:
        self.array, self.place, self.rereads, self.spent = array, place, rereads, 0
        self.cost = 0
        """That of the last element read."""
        self.kept: Array | None = None

    def __call__(self, index: Index) -> Node:
        array, graph = self.array, self.array.graph
        if self.kept is not None:
            return self.kept.at(index)
        loops = {loop for i in index for loop in i.loops}
        loops -= {loop for flag in self.place.loop for loop in flag.loops}
        if graph.keeping or not loops:
            return array.element(index)
        before, turns = graph.work, math.prod(loop.count or 1 for loop in loops)
        # Judging by the last read comes first. Else each array behind this one would be kept too.
        if not self._repays(turns):
            element = array.element(index)
            self.cost = graph.work - before
            if not self._repays(turns):
                self.spent += (self.cost - 2) * turns
                return element
        # This pass stands in for the reads so far, so it is no reason to keep more.
        self.kept = prepared(array) if array.steady else keep(self.place, array)
        graph.work = before
        return self.kept.at(index)

    def _repays(self, turns: int) -> bool:
        size = self.array.size
        if self.cost >= COSTLY and size <= min(turns, MOST_KEPT_UNASKED):
            return True
        coming = (self.cost - 2) * turns * self.rereads
        return self.spent + coming > size * (self._making(self.cost) + KEEPING)

    def _making(self, cost: int) -> int:
        """Return the cost of an element when all are made in order, and writes are just done."""
        if isinstance(self.array, Patched | Stored):
            return max(cost - PENDING_WRITE * len(self.array.before_writes()[1]), 0)
        return 0 if isinstance(self.array, Scalars) else cost
