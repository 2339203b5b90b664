"""Loops that carry arrays from turn to turn."""

import functools
import operator
from collections.abc import Callable, Sequence

from jaxtd.kernel.errors import Overwritten
from jaxtd.kernel.front.arrays import SMALL, Array, Rewrite, Scalars, Stored, scalar
from jaxtd.kernel.front.fills import assign, copy
from jaxtd.kernel.front.place import UNROLLED, Place
from jaxtd.kernel.middle.nodes import MEMORY, Node, buffer_of


def while_loop(
    place: Place,
    initial: Sequence[Array],
    condition: Callable[[Place, list[Array]], Node],
    body: Callable[[Place, list[Array]], Sequence[Array]],
    count: int | None = None,
) -> list[Array]:
    """Return the arrays after `body` has been applied for as long as `condition` holds.

    With a `count`, the first array is a scalar that goes up to it from 0.
    """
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
        inner = Place(place.graph, place.protected, loop=(carried[0],))
        before = unpack(carried[1:], lambda table, version: Stored(version, table.shape))
        after = list(body(inner, before))
        following = [condition(inner, after)]
        pairs = list(zip(before, after, strict=True))
        versions = assign(inner, {old: new for old, new in pairs if isinstance(old, Stored)})
        for old, new in pairs:
            following += [versions[old]] if isinstance(old, Stored) else new.elements()
        return following

    start = [n for x in held for n in ([x.commit()] if isinstance(x, Stored) else x.elements())]
    written = [buffer_of(node) for node in start if node.dtype == MEMORY]
    final = place.graph.loop([go, *start], iteration, count)
    read = [n for n in final[0].args[0].args[len(final) :] if n.dtype == MEMORY]
    if clashes := [x for x in written if written.count(x) > 1 or x in map(buffer_of, read)]:
        raise Overwritten(*clashes)
    return unpack(final[1:], lambda table, version: table.write([Rewrite(version, place.branches)]))


def for_loop(
    place: Place,
    count: int,
    initial: Sequence[Array],
    body: Callable[[Place, Node, list[Array]], Sequence[Array]],
    rolled: bool = False,
) -> list[Array]:
    """Return the arrays after `body(place, i, arrays)` for each i below `count`."""
    if count <= UNROLLED and not rolled:
        arrays = list(initial)
        for i in range(count):
            arrays = list(body(place, place.graph.constant(i), arrays))
        return arrays

    def iteration(inner: Place, carried: list[Array]) -> list[Array]:
        i = carried[0].item()
        return [scalar(i + 1), *body(inner, i, carried[1:])]

    start = [scalar(place.graph.constant(0)), *initial]
    return while_loop(place, start, lambda _, now: now[0].item() < count, iteration, count)[1:]


def _to_carry(place: Place, array: Array) -> Array:
    """Return the array in a form that a loop can change: scalars, or memory of its own."""
    if isinstance(array, Stored) and place.in_place(array.buffer):
        made_in_this_pass = all(flag.loops <= array.origin.loops for flag in place.loop)
        if made_in_this_pass:
            return array
    if array.size <= SMALL:
        return Scalars(place.graph, array.shape, array.dtype, array.elements())
    return copy(place, array)
