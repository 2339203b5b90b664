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
        self.around = set(array.graph.open)
        self.cost = 0
        """That of the last element read."""
        self.kept: Array | None = None

    def __call__(self, index: Index) -> Node:
        array, graph = self.array, self.array.graph
        if self.kept is not None:
            return self.kept.at(index)
        if not (turns := self._turns(index)):
            return array.element(index)
        before = graph.work
        # Judging by the last read comes first. Else each array behind this one would be kept too.
        if not self._repays(turns):
            element = array.element(index)
            self.cost = graph.work - before
            if not self._repays(turns):
                self.spent += 0 if graph.keeping else (self.cost - 2) * turns
                return element
        # This pass stands in for the reads so far, so it is no reason to keep more.
        self.rereads = 1
        self.kept = prepared(array) if array.steady else keep(self.place, array)
        graph.work = before
        return self.kept.at(index)

    def _turns(self, index: Index) -> int:
        """Return how often a read is done for each time that the array is made, or 0 if once."""
        inside = [loop for loop in self.array.graph.open if loop not in self.around]
        while inside and not any(inside[-1] in i.loops for i in index):
            inside.pop()
        return math.prod(loop.count or 1 for loop in inside) if inside else 0

    def _repays(self, turns: int) -> bool:
        size, coming = self.array.size, (self.cost - 2) * turns * self.rereads
        whole = size * (self._making(self.cost) + KEEPING)
        if self.array.graph.keeping:
            return coming > whole
        costly = self.cost >= COSTLY and size <= min(turns, MOST_KEPT_UNASKED)
        return costly or self.spent + coming > whole

    def _making(self, cost: int) -> int:
        """Return the cost of an element when all are made in order, and writes are just done."""
        if isinstance(self.array, Patched | Stored):
            return max(cost - PENDING_WRITE * len(self.array.before_writes()[1]), 0)
        return 0 if isinstance(self.array, Scalars) else cost
