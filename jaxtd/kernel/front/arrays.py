"""Arrays as functions from an index to a node.

A small array is a list of scalars. A large one computes only the elements that are asked for,
and a table is memory plus pending writes, so a step's cost does not depend on its size.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxtd.kernel.middle.graph import Graph
from jaxtd.kernel.middle.nodes import Buffer, Node, buffer_of

Index = tuple[Node, ...]
Shape = tuple[int, ...]

SMALL = 16
"""Computed arrays up to this size are scalars, and indexing one selects among them."""
TINY = 4
"""Given arrays up to this size are scalars too. Larger ones stay in memory."""


class Array:
    """An array whose elements are made on demand."""

    def __init__(
        self, graph: Graph, shape: Sequence[int], dtype: Any, element: Callable[[Index], Node]
    ) -> None:
        self.graph, self.shape, self.dtype = graph, tuple(shape), np.dtype(dtype)
        self.size = math.prod(self.shape)
        self.maker: Any = None
        """The operation that made it, or first handed it on."""
        self.reads: frozenset[Buffer] = frozenset()
        """The buffers that computing an element may load from."""
        self.steady = False
        """Whether it is known to be the same at every step of a run."""
        self.flat = sum(extent > 1 for extent in self.shape) <= 1
        """Whether a flat position finds an element without being divided into coordinates."""
        self.in_loops: Callable[[Index], Node] = element
        """How to get an element whose index changes from turn to turn."""
        self.element = element
        self.cut_from: tuple[Array, list[int]] | None = None
        """For a slice, the whole and where in it the slice begins."""
        self._known: dict[Index, Node] = {}

    def at(self, index: Index) -> Node:
        """Return one element. Each coordinate must be in range."""
        if index not in self._known:
            read = self.in_loops if any(i.loops for i in index) else self.element
            self._known[index] = read(index)
        return self._known[index]

    def at_flat(self, position: Node) -> Node:
        return self.at(unflatten(position, self.shape))

    def elements(self) -> list[Node]:
        return [self.at(index) for index in indices(self.graph, self.shape)]

    def item(self) -> Node:
        return self.at_flat(self.graph.constant(0))

    def reshape(self, shape: Shape) -> Array:
        def by_position(index: Index) -> Node:
            return self.at_flat(flatten(self.graph, index, shape))

        def by_axis(index: Index) -> Node:
            kept = iter([i for i, n in zip(index, shape, strict=True) if n != 1])
            return self.at(
                tuple(next(kept) if n != 1 else self.graph.constant(0) for n in self.shape)
            )

        same_axes = [n for n in shape if n != 1] == [n for n in self.shape if n != 1]
        result = computed(self.graph, shape, self.dtype, by_axis if same_axes else by_position)
        if result.size > SMALL:
            result.reads, result.flat = self.reads, result.flat or not same_axes
        return result

    def write(self, writes: Sequence[Write]) -> Array:
        """Return the array after some elements are replaced."""
        if self.size > SMALL and isinstance(self, Patched):
            return Patched(self.base, (*self.writes, *writes))
        patched = Patched(self, tuple(writes))
        return (
            patched
            if self.size > SMALL
            else computed(self.graph, self.shape, self.dtype, patched.at)
        )


class Scalars(Array):
    """An array held as one node per element."""

    def __init__(self, graph: Graph, shape: Sequence[int], dtype: Any, nodes: list[Node]) -> None:
        super().__init__(graph, shape, dtype, self._select)
        self.nodes = nodes
        self._known = dict(zip(indices(graph, self.shape), nodes, strict=True))

    def _select(self, index: Index) -> Node:
        axis = next((axis for axis, i in enumerate(index) if not i.constant), None)
        if axis is None:
            return self.graph.constant(0, self.dtype)  # Only an empty array gets here.
        options = [
            self.at((*index[:axis], self.graph.constant(k), *index[axis + 1 :]))
            for k in range(self.shape[axis])
        ]
        return pick(index[axis], options)

    def elements(self) -> list[Node]:
        return self.nodes

    def reshape(self, shape: Shape) -> Array:
        return Scalars(self.graph, shape, self.dtype, self.nodes)


class Filled(Array):
    """A large array of one value."""

    def __init__(self, shape: Shape, value: Node) -> None:
        super().__init__(value.graph, shape, value.dtype, lambda _: value)
        self.flat = True

    def reshape(self, shape: Shape) -> Array:
        return Filled(shape, self.item())


class Write(NamedTuple):
    """Where `mask` holds, the element at a flat position becomes `value`."""

    position: Node
    value: Node
    mask: Node
    branches: frozenset[Node] = frozenset()
    """Conditions that `mask` is known to include."""

    def carry_out(self, version: Node) -> Node:
        when = all_of(version.graph, self.branches)
        return version.graph.store(version, self.position, self.value, self.mask, when)


class Rewrite(NamedTuple):
    """A loop changed a table in place, in the lanes where `branches` all hold."""

    version: Node
    branches: frozenset[Node]


class Patched(Array):
    """An array seen through writes that have not been carried out."""

    def __init__(self, base: Array, writes: tuple[Write, ...]) -> None:
        super().__init__(base.graph, base.shape, base.dtype, self._read)
        self.base, self.writes, self.reads = base, writes, base.reads
        self.flat = base.flat

    def _read(self, index: Index) -> Node:
        return _after(self.writes, flatten(self.graph, index, self.shape), self.base.at(index))

    def reshape(self, shape: Shape) -> Array:
        return Patched(self.base.reshape(shape), self.writes)

    def before_writes(self) -> tuple[Array, Sequence[Write]]:
        return self.base, self.writes


class Stored(Array):
    """A buffer and what has happened to it since the version `origin`."""

    def __init__(
        self, origin: Node, shape: Shape | None = None, history: tuple[Write | Rewrite, ...] = ()
    ) -> None:
        self.buffer = buffer_of(origin)
        shape = self.buffer.shape if shape is None else shape
        super().__init__(origin.graph, shape, self.buffer.dtype, self._read)
        self.origin, self.history, self.reads = origin, history, frozenset([self.buffer])
        self.version, self.pending, self.flat = origin, list[Write](), True
        for event in history:
            if isinstance(event, Rewrite):
                self.version, self.pending = event.version, []
            else:
                self.pending.append(event)

    def _read(self, index: Index) -> Node:
        position = flatten(self.graph, index, self.shape)
        return _after(self.pending, position, self.graph.load(self.version, position))

    def reshape(self, shape: Shape) -> Array:
        return Stored(self.origin, shape, self.history)

    def write(self, writes: Sequence[Write | Rewrite]) -> Stored:
        return Stored(self.origin, self.shape, (*self.history, *writes))

    def before_writes(self) -> tuple[Array, Sequence[Write]]:
        return Stored(self.version, self.shape), self.pending

    def commit(self) -> Node:
        """Return the version in which the pending writes have been carried out."""
        version = self.version
        for write in self.pending:
            version = write.carry_out(version)
        return version


class Either(Array):
    """One of two large arrays, by a condition that is the same for all their elements."""

    def __init__(self, condition: Node, if_true: Array, if_false: Array) -> None:
        super().__init__(condition.graph, if_true.shape, if_true.dtype, self._read)
        self.condition, self.if_true, self.if_false = condition, if_true, if_false
        self.reads = if_true.reads | if_false.reads
        self.flat = if_true.flat and if_false.flat

    def _read(self, index: Index) -> Node:
        return self.condition.choose(self.if_true.at(index), self.if_false.at(index))

    def reshape(self, shape: Shape) -> Array:
        return Either(self.condition, self.if_true.reshape(shape), self.if_false.reshape(shape))


def either(condition: Node, if_true: Array, if_false: Array) -> Array:
    """Choose between arrays. Two states of one table become one, with masked writes."""
    if if_true is if_false or condition.constant:
        return if_false if condition.is_(False) else if_true
    if isinstance(if_true, Stored) and isinstance(if_false, Stored):
        merged = _merge(condition, if_true, if_false) or _merge(~condition, if_false, if_true)
        if merged is not None:
            return merged
    if condition.op == "xor" and condition.args[1].is_(True):
        condition, if_true, if_false = condition.args[0], if_false, if_true
    if if_true.size > SMALL:
        sides = [
            x.before_writes() if isinstance(x, Patched) else (x, ()) for x in (if_true, if_false)
        ]
        (a, first), (b, second) = sides
        if isinstance(a, Filled) and isinstance(b, Filled):
            common, only_a, only_b = _parted(first, second)
            writes = [*common, *under(condition, only_a), *under(~condition, only_b)]
            base = Filled(a.shape, condition.choose(a.item(), b.item()))
            return base.write(writes) if writes else base
    both = Either(condition, if_true, if_false)
    return both if both.size > SMALL else computed(both.graph, both.shape, both.dtype, both.at)


def where_written(condition: Array, if_true: Array, if_false: Array) -> Stored | None:
    """Choose by element between two states of one table, by masking the writes they differ by."""
    if not (isinstance(if_true, Stored) and isinstance(if_false, Stored)):
        return None
    if if_true.origin is not if_false.origin:
        return None
    common, *own = _parted(if_true.history, if_false.history)
    if any(isinstance(event, Rewrite) for events in own for event in events):
        return None
    writes = [
        write._replace(mask=write.mask & condition.at_flat(write.position).equals(wanted))
        for events, wanted in zip(own, (True, False), strict=True)
        for write in events
    ]
    return Stored(if_true.origin, if_true.shape, (*common, *writes))


def _parted(a: Sequence[Any], b: Sequence[Any]) -> tuple[Sequence[Any], ...]:
    """Return the events that two histories begin with, and the rest of each."""
    pairs = enumerate(zip(a, b, strict=False))
    common = next((n for n, (x, y) in pairs if x is not y), min(len(a), len(b)))
    return a[:common], a[common:], b[common:]


def all_of(graph: Graph, conditions: frozenset[Node]) -> Node:
    ordered = sorted(conditions, key=lambda node: node.number)
    return functools.reduce(operator.and_, ordered, graph.true)


def _merge(condition: Node, a: Stored, b: Stored) -> Stored | None:
    if a.origin is not b.origin:
        return None
    common, only_a, only_b = _parted(a.history, b.history)
    in_place = any(isinstance(event, Rewrite) for event in only_a)
    if in_place and not all(condition in event.branches for event in only_a):
        return None
    if any(isinstance(event, Rewrite) for event in only_b):
        return None
    rest = [*under(condition, only_a), *under(~condition, only_b)]
    return Stored(a.origin, a.shape, (*common, *rest))


def under(condition: Node, events: Sequence[Any]) -> list[Any]:
    return [
        event
        if condition in event.branches
        else event._replace(mask=event.mask & condition, branches=event.branches | {condition})
        for event in events
    ]


def _after(writes: Sequence[Write], position: Node, value: Node) -> Node:
    base, offset = position.split_offset()
    for write in writes:
        if write.position.high < position.low or position.high < write.position.low:
            continue
        # Comparing a difference with constants lets a whole row share one subtraction.
        written, written_offset = write.position.split_offset()
        same = (written - base).equals(offset - written_offset)
        value = (same & write.mask).choose(write.value, value)
    return value


def computed(graph: Graph, shape: Shape, dtype: Any, element: Callable[[Index], Node]) -> Array:
    """Return the array of `element`, at once if it is small."""
    if math.prod(shape) > SMALL:
        return Array(graph, shape, dtype, element)
    return Scalars(graph, shape, dtype, [element(index) for index in indices(graph, shape)])


def filled(shape: Shape, value: Node) -> Array:
    size = math.prod(shape)
    if size > SMALL:
        return Filled(shape, value)
    return Scalars(value.graph, shape, value.dtype, [value] * size)


def scalar(node: Node) -> Array:
    return Scalars(node.graph, (), node.dtype, [node])


def constant_array(graph: Graph, data: np.ndarray) -> Array:
    if data.size <= 2 * TINY:
        nodes = [graph.constant(x, data.dtype) for x in data.flat]
        return Scalars(graph, data.shape, data.dtype, nodes)
    return Stored(graph.memory(graph.table(data)))


def held_in(graph: Graph, buffer: Buffer) -> Array:
    """Return the array that a buffer holds as a step begins."""
    if buffer.size > TINY:
        return Stored(graph.memory(buffer))
    if buffer.per_run:
        nodes = [graph.make("input", buffer.dtype, detail=(buffer, k)) for k in range(buffer.size)]
    else:
        nodes = Stored(graph.memory(buffer)).elements()
    return Scalars(graph, buffer.shape, buffer.dtype, nodes)


def pick(index: Node, options: Sequence[Node]) -> Node:
    """Return options[index] by selecting."""
    chosen = options[0]
    for k, option in enumerate(options[1:], 1):
        chosen = index.equals(k).choose(option, chosen)
    return chosen


def indices(graph: Graph, shape: Shape) -> list[Index]:
    if not shape:
        return [()]
    return [tuple(graph.constant(i) for i in index) for index in _positions(shape)]


@functools.lru_cache(256)
def _positions(shape: Shape) -> list[tuple[int, ...]]:
    return list(np.ndindex(shape))


def flatten(graph: Graph, index: Index, shape: Shape) -> Node:
    """Return the row-major position of an index, with its constant part added last."""
    if (index, shape) in graph.positions:
        return graph.positions[index, shape]
    varying, offset = graph.constant(0), 0
    for axis, coordinate in enumerate(index):
        base, constant = coordinate.split_offset()
        stride = math.prod(shape[axis + 1 :])
        varying, offset = varying + base * stride, offset + constant * stride
    return varying + offset


def unflatten(position: Node, shape: Shape) -> Index:
    index, rest = [], position
    for extent in reversed(shape[1:]):
        index.append(rest % max(extent, 1))
        rest = rest / max(extent, 1)
    result = (rest, *reversed(index)) if shape else ()
    if not position.constant:
        position.graph.positions[result, shape] = position
    return result


def clamp(index: Node, high: int) -> Node:
    """Return any integer as an index in [0, high]."""
    low_enough = index if index.high <= high else index.min(high)
    return low_enough.max(0).cast(np.int32)
