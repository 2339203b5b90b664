"""Loops over arrays, and writing arrays to memory."""

import dataclasses
import functools
import operator
from collections.abc import Callable, Sequence

from jaxtd.kernel.errors import Overwritten
from jaxtd.kernel.front.arrays import (
    SMALL,
    Array,
    Either,
    Rewrite,
    Scalars,
    Stored,
    Write,
    clamp,
    scalar,
)
from jaxtd.kernel.middle.graph import Graph
from jaxtd.kernel.middle.nodes import MEMORY, Node, buffer_of, walk

UNROLLED = 64
"""Up to this many elements are handled one by one, with no loop."""
MOST_UNROLLED_NODES = 4000
"""Unrolling gives way to a loop once it has made this many nodes."""


@dataclasses.dataclass(frozen=True)
class Place:
    """Where in the program's control flow an operation stands."""

    graph: Graph
    in_place: bool
    """Whether loops may change tables without copying them first."""
    branches: frozenset[Node] = frozenset()
    """The conditions of the branches around it, inside the nearest loop."""
    loop: tuple[Node, ...] = ()
    """The running flag of the nearest loop, if there is one."""

    def under(self, condition: Node) -> "Place":
        return dataclasses.replace(self, branches=self.branches | {condition})

    def mask(self) -> Node:
        ordered = sorted(self.branches, key=lambda node: node.number)
        return functools.reduce(operator.and_, ordered, self.graph.true)

    def write(self, position: Node, value: Node, mask: Node) -> Write:
        return Write(position, value, mask & self.mask(), self.branches)


def fold(
    graph: Graph,
    count: int,
    initial: Sequence[Node],
    body: Callable[[Node, list[Node]], Sequence[Node]],
    mask: Node | None = None,
) -> list[Node]:
    """Return `initial` after `body(i, values)` for each i below `count`."""
    if count <= UNROLLED and mask is None:
        values, nodes_before = list(initial), len(graph.nodes)
        for i in range(count):
            if count > SMALL and len(graph.nodes) - nodes_before > MOST_UNROLLED_NODES:
                break
            values = list(body(graph.constant(i), values))
        else:
            return values

    def iteration(carried: list[Node]) -> list[Node]:
        _, i, *values = carried
        return [i + 1 < count, i + 1, *body(clamp(i, count - 1), values)]

    start = [graph.true if mask is None else mask, graph.constant(0), *initial]
    return graph.loop(start, iteration, one_lane_at_a_time=True)[2:]


def while_loop(
    place: Place,
    initial: Sequence[Array],
    condition: Callable[[Place, list[Array]], Node],
    body: Callable[[Place, list[Array]], Sequence[Array]],
) -> list[Array]:
    """Return the arrays after `body` has been applied for as long as `condition` holds."""
    held = [_to_carry(place, array) for array in initial]
    go = functools.reduce(operator.and_, place.loop, condition(place, list(initial)) & place.mask())

    def unpack(nodes: list[Node], table: Callable[[Stored, Node], Array]) -> list[Array]:
        rest = iter(nodes)
        return [
            table(array, next(rest))
            if isinstance(array, Stored)
            else Scalars(
                place.graph, array.shape, array.dtype, [next(rest) for _ in array.elements()]
            )
            for array in held
        ]

    def iteration(carried: list[Node]) -> list[Node]:
        inner = Place(place.graph, place.in_place, loop=(carried[0],))
        before = unpack(carried[1:], lambda table, version: Stored(version, table.shape))
        after = list(body(inner, before))
        following = [condition(inner, after)]
        for old, new in zip(before, after, strict=True):
            following += [assign(inner, old, new)] if isinstance(old, Stored) else new.elements()
        return following

    start = [n for x in held for n in ([x.commit()] if isinstance(x, Stored) else x.elements())]
    written = [buffer_of(node) for node in start if node.dtype == MEMORY]
    final = place.graph.loop([go, *start], iteration, one_lane_at_a_time=bool(written))
    read = [n for n in final[0].args[0].args[len(final) :] if n.dtype == MEMORY]
    if len(set(written)) < len(written) or set(written) & set(map(buffer_of, read)):
        raise Overwritten
    return unpack(final[1:], lambda table, version: table.write([Rewrite(version, place.branches)]))


def for_loop(
    place: Place,
    count: int,
    initial: Sequence[Array],
    body: Callable[[Place, Node, list[Array]], Sequence[Array]],
) -> list[Array]:
    """Return the arrays after `body(place, i, arrays)` for each i below `count`."""
    if count <= UNROLLED:
        arrays = list(initial)
        for i in range(count):
            arrays = list(body(place, place.graph.constant(i), arrays))
        return arrays

    def iteration(inner: Place, carried: list[Array]) -> list[Array]:
        i = carried[0].item()
        return [scalar(i + 1), *body(inner, clamp(i, count - 1), carried[1:])]

    start = [scalar(place.graph.constant(0)), *initial]
    return while_loop(place, start, lambda _, carried: carried[0].item() < count, iteration)[1:]


def _to_carry(place: Place, array: Array) -> Array:
    """Return the array in a form that a loop can change: scalars, or memory of its own."""
    if isinstance(array, Stored) and array.buffer.per_run and place.in_place:
        made_in_this_pass = all(flag.loops <= array.origin.loops for flag in place.loop)
        if made_in_this_pass:
            return array
    if array.size <= SMALL:
        return Scalars(place.graph, array.shape, array.dtype, array.elements())
    return _copy(place, array)


def _copy(place: Place, array: Array) -> Stored:
    scratch = place.graph.memory(place.graph.buffer(array.shape, array.dtype, True), *place.loop)
    return Stored(_fill(scratch, array, place.graph.true))


def assign(place: Place, table: Stored, value: Array) -> Node:
    """Return the version of `table`'s buffer that holds `value`."""
    graph = place.graph
    if isinstance(value, Stored) and value.origin is table.origin:
        return value.commit()
    if isinstance(value, Either):
        sides = (value.if_false, value.if_true), (value.if_true, value.if_false)
        for (kept, other), mask in zip(sides, (value.condition, ~value.condition), strict=True):
            if isinstance(kept, Stored) and kept.origin is table.origin:
                return _fill(kept.commit(), _copy(place, other), mask)
    if value.size <= SMALL:
        changes = zip(table.elements(), value.elements(), strict=True)
        writes = [
            Write(graph.constant(i), new, graph.true)
            for i, (old, new) in enumerate(changes)
            if new is not old
        ]
        return table.write(writes).commit()
    if place.in_place:
        version = _fill(table.version, value, graph.true)
        if _reads_only_what_it_writes(version):
            return version
    return _fill(table.version, _copy(place, value), graph.true)


def _fill(version: Node, value: Array, mask: Node) -> Node:
    graph = version.graph

    def store(i: Node, carried: list[Node]) -> list[Node]:
        return [graph.store(carried[0], i, value.at_flat(i), graph.true)]

    return fold(graph, value.size, [version], store, mask)[0]


def _reads_only_what_it_writes(filled: Node) -> bool:
    """Return whether a fill is safe in place: each element depends on no other old one."""
    loop, buffer = filled.args[0].detail, buffer_of(filled)
    store = loop.following[-1]
    return all(
        node.op == "load" and node.args[1] is store.args[2] and node.detail == store.detail[1]
        for node in walk([store.args[3]], lambda node: loop in node.loops)
        if loop in node.loops
        and any(x.dtype == MEMORY and x.op != "loop" and buffer_of(x) is buffer for x in node.args)
    )
