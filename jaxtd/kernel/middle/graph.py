"""A graph of scalar operations: what one lane computes.

Equal expressions are one node, and nodes are simplified as they are made. Memory is
functional too: a store gives a new version of a buffer, and a load names the version it reads.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jaxtd.kernel.errors import Unsupported
from jaxtd.kernel.middle import simplify
from jaxtd.kernel.middle.nodes import BOOL, INDEX, MEMORY, Buffer, Loop, Node, buffer_of, walk

MOST_NODES = 200_000
"""LLVM would take minutes over more."""
SLOW = {"div": 3, "rem": 6}
"""Operations that count as several."""


class Graph:
    """Makes nodes, and owns the buffers that they name."""

    def __init__(self) -> None:
        self.nodes: dict[Any, Node] = {}
        self.buffers: list[Buffer] = []
        self.positions: dict[Any, Node] = {}
        """Flat positions by the index they were split into, so that joining undoes it."""
        self.doing: Any = None
        """The operation that is being interpreted."""
        self.copies: dict[Node, tuple[Buffer, Any]] = {}
        """For each version that a step makes by copying a buffer: that, and what it was `doing`."""
        self.prepared: dict[Any, Node] = {}
        """The last version of each buffer that is filled before the first step, in order."""
        self.work = 0
        """Operations made so far inside loops, each counted for every turn of those now closed."""
        self.hastened = 0
        """The most haste with which a write has been carried out early, to spare its readers."""
        self.open: list[Loop] = []
        """The loops around what is being made, outermost first."""
        self.keeping = False
        """Whether an array is being put in memory for reuse."""
        self.large_products: set[Node] = set()
        """Elements of products of large matrices, outside all branches."""
        self._tables: dict[Any, Buffer] = {}
        self._loops: dict[Any, Loop] = {}
        self.true, self.false = self.constant(True, BOOL), self.constant(False, BOOL)

    def constant(self, value: Any, dtype: Any = INDEX) -> Node:
        scalar = np.dtype(dtype).type(value)
        key = scalar.dtype, scalar.tobytes()
        if key not in self.nodes:
            self.nodes[key] = Node(self, "constant", scalar.dtype, (), scalar)
        return self.nodes[key]

    def apply(self, op: str, *args: Node) -> Node:
        return self.make(op, BOOL if op in ("lt", "le", "eq") else args[0].dtype, *args)

    def make(self, op: str, dtype: np.dtype, *args: Node, detail: Any = None) -> Node:
        if op in simplify.COMMUTATIVE and _rank(args[0]) > _rank(args[1]):
            args = args[::-1]
        key = op, dtype, args, detail
        if key not in self.nodes:
            if len(self.nodes) > MOST_NODES:
                raise Unsupported(f"a step of more than {MOST_NODES:,} scalar operations")
            node = simplify.simpler(self, op, dtype, args)
            if node is None:
                node = Node(self, op, dtype, args, detail)
                if dtype.kind in "iu" and node.low == node.high:
                    node = self.constant(node.low, dtype)
                self.work += SLOW.get(op, 1) * bool(node.loops)
            self.nodes[key] = node
        return self.nodes[key]

    def buffer(
        self, shape: Sequence[int], dtype: Any, per_run: bool, data: np.ndarray | None = None
    ) -> Buffer:
        self.buffers.append(Buffer(tuple(shape), np.dtype(dtype), per_run, data))
        return self.buffers[-1]

    def table(self, data: np.ndarray) -> Buffer:
        """Return the buffer of a constant. Equal constants share one."""
        key = data.shape, data.dtype, data.tobytes()
        if key not in self._tables:
            self._tables[key] = self.buffer(data.shape, data.dtype, False, data.copy())
        return self._tables[key]

    def memory(self, buffer: Buffer, *within: Node) -> Node:
        """Return the first version of a buffer, anew for each pass of the loops `within`."""
        return self.make("memory", MEMORY, *within, detail=buffer)

    def load(self, version: Node, index: Node) -> Node:
        """Read an element. The index must be in range, whatever the lane holds."""
        buffer = buffer_of(version)
        if buffer.data is not None and index.constant:
            return self.constant(buffer.data.flat[index.detail], buffer.dtype)
        # Loads that differ only in their offset are emitted as one row.
        base, offset = index.split_offset()
        return self.make("load", buffer.dtype, version, base, detail=offset)

    def store(self, version: Node, index: Node, value: Node, mask: Node, when: Node) -> Node:
        """Write an element where `mask` holds. `when` is a part of it that seldom may."""
        assert buffer_of(version).writable
        if mask.is_(False):
            return version
        base, offset = index.split_offset()
        detail = buffer_of(version), offset
        return self.make("store", MEMORY, version, mask, base, value, when, detail=detail)

    def loop(
        self,
        initial: Sequence[Node],
        body: Callable[[list[Node]], Sequence[Node]],
        count: int | None = None,
    ) -> list[Node]:
        """Apply `body` while the first value is true, and return the final values."""
        loop = Loop(count)
        for position, value in enumerate(initial):
            buffer = buffer_of(value) if value.dtype == MEMORY else None
            loop.carried.append(self.make("carried", value.dtype, detail=(buffer, loop, position)))
            loop.carried[-1].loops = frozenset([loop])
        if count is not None:
            loop.carried[1].low, loop.carried[1].high = 0, count - 1
        before = self.work
        self.open.append(loop)
        loop.following = list(body(loop.carried))
        self.open.pop()
        self.work += (self.work - before) * ((count or 1) - 1)
        inside = walk(loop.following, lambda node: loop in node.loops)
        loop.outside = [node for node in inside if loop not in node.loops and not node.constant]
        loop = self._loops.setdefault((*initial, self._spelling(loop)), loop)
        node = self.make("loop", MEMORY, *initial, *loop.outside, detail=loop)
        return [self.make("result", x.dtype, node, detail=x.detail) for x in loop.carried]

    def _spelling(self, outermost: Loop) -> tuple[Any, ...]:
        """Return a description of a loop's body that is the same for all its twins."""
        loops, lines, numbers = {outermost: 0}, list[Any](), dict[Node, int]()

        def spell(node: Node) -> Any:
            if node.loops.isdisjoint(loops):
                return node
            if node not in numbers:
                detail, args = node.detail, tuple(map(spell, node.args))
                if node.op == "loop":
                    loops[detail] = len(loops)
                    detail = tuple(map(spell, detail.following))
                elif node.op in ("carried", "result"):
                    detail = loops[detail[1]], detail[2]
                numbers[node] = len(lines)
                lines.append((node.op, node.dtype, args, detail))
            return numbers[node]

        return *map(spell, outermost.following), *lines


def _rank(node: Node) -> tuple[bool, bool, int]:
    """Twin loops must order their operands alike, whichever first asked for an outside one."""
    return node.constant, bool(node.loops), node.number
