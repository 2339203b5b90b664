"""Operations that read or write at computed positions. As in XLA, reads clamp and writes drop."""

import math
from collections.abc import Sequence
from typing import Any

from jaxtd.kernel.errors import Unsupported
from jaxtd.kernel.front.arrays import SMALL, Array, Index, Stored, clamp, flatten, unflatten
from jaxtd.kernel.front.fills import set_aside
from jaxtd.kernel.front.interpreter import Call
from jaxtd.kernel.front.loops import for_loop
from jaxtd.kernel.front.place import UNROLLED, Haste, Place
from jaxtd.kernel.middle.nodes import Node


def _corner(starts: Sequence[Array], whole: Sequence[int], window: Sequence[int]) -> list[Node]:
    return [clamp(s.item(), n - k) for s, n, k in zip(starts, whole, window, strict=True)]


def _shifted(corner: Sequence[Node], index: Index) -> Index:
    return tuple(c + i for c, i in zip(corner, index, strict=True))


def dynamic_slice(call: Call, x: Array, *starts: Array) -> Array:
    corner, x = _corner(starts, x.shape, call.op.shape), call.place.for_indexing(x)
    return call.result(lambda index: x.at(_shifted(corner, index)))


def dynamic_update_slice(call: Call, x: Array, update: Array, *starts: Array) -> Array:
    corner, graph = _corner(starts, x.shape, update.shape), call.graph
    if update.size <= UNROLLED or 4 * update.size <= x.size:
        source = update if update.size <= UNROLLED else set_aside(call.place, update, [x])

        def write_one(place: Place, position: Node, arrays: list[Array]) -> list[Array]:
            target = flatten(graph, _shifted(corner, unflatten(position, update.shape)), x.shape)
            return [arrays[0].write([place.write(target, source.at_flat(position), graph.true)])]

        return for_loop(call.place, update.size, [x], write_one)[0]

    def element(index: Index) -> Node:
        inside, within = graph.true, []
        for i, c, extent in zip(index, corner, update.shape, strict=True):
            within.append(clamp(i - c, extent - 1))
            inside &= within[-1].equals(i - c)
        return inside.choose(update.at(tuple(within)), x.at(index))

    return call.result(element)


def _locate(
    table: Array, starts: Array, index: Index, window_axes: Sequence[int], layout: dict[str, Any]
) -> list[tuple[Node, Node]]:
    """Return a (start, offset) for each axis of the table, as gather and scatter define them."""
    zero, vector_axis = table.graph.constant(0), layout["vector_axis"]
    batch = [i for axis, i in enumerate(index) if axis not in window_axes]
    start = [zero] * len(table.shape)
    for k, axis in enumerate(layout["start_axes"]):
        component = [zero.like(k)] if vector_axis < len(starts.shape) else []
        start[axis] = starts.at((*batch[:vector_axis], *component, *batch[vector_axis:]))
    offset = [zero] * len(table.shape)
    for axis, source in layout["batch_axes"].items():
        offset[axis] = batch[source - (source > vector_axis)]
    dropped = {*layout["collapsed"], *layout["batch_axes"]}
    kept = [axis for axis in range(len(table.shape)) if axis not in dropped]
    for axis, source in zip(kept, window_axes, strict=True):
        offset[axis] = index[source]
    return list(zip(start, offset, strict=True))


def gather(call: Call, x: Array, starts: Array) -> Array:
    x = call.place.for_indexing(x)
    numbers = call.op.numbers("dimension_numbers", "GatherDimensionNumbers")
    window, window_axes = call.op.integers("slice_sizes"), numbers.offset_dims
    batch_axes = zip(
        numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True
    )
    layout = {
        "vector_axis": numbers.index_vector_dim,
        "start_axes": numbers.start_index_map,
        "collapsed": numbers.collapsed_slice_dims,
        "batch_axes": dict(batch_axes),
    }

    def element(index: Index) -> Node:
        located = zip(_locate(x, starts, index, window_axes, layout), x.shape, window, strict=True)
        return x.at(tuple(clamp(start, n - k) + offset for (start, offset), n, k in located))

    return call.result(element)


def scatter(call: Call, x: Array, starts: Array, *rest: Array) -> Array:
    if len(rest) != 1:
        raise Unsupported("a scatter into several arrays")
    (updates,), graph = rest, call.graph
    numbers = call.op.numbers("scatter_dimension_numbers", "ScatterDimensionNumbers")
    window_axes = numbers.update_window_dims
    batch_axes = zip(
        numbers.input_batching_dims, numbers.scatter_indices_batching_dims, strict=True
    )
    layout: dict[str, Any] = {
        "vector_axis": numbers.index_vector_dim,
        "start_axes": numbers.scattered_dims_to_operand_dims,
        "collapsed": numbers.inserted_window_dims,
        "batch_axes": dict(batch_axes),
    }
    extents = iter([updates.shape[axis] for axis in window_axes])
    dropped = {*layout["collapsed"], *layout["batch_axes"]}
    window = [1 if axis in dropped else next(extents) for axis in range(len(x.shape))]

    places = updates.size // max(math.prod(window), 1)
    rolled = updates.size > UNROLLED or _decide_to_roll(call.place, x, starts, places)
    if rolled:
        starts, updates = (set_aside(call.place, each, [x]) for each in (starts, updates))

    def update_one(place: Place, position: Node, arrays: list[Array]) -> list[Array]:
        index, inside, target = unflatten(position, updates.shape), graph.true, []
        located = _locate(x, starts, index, window_axes, layout)
        for (start, offset), n, k in zip(located, x.shape, window, strict=True):
            # A window that does not fit is dropped whole.
            inside &= start >= 0 if start.high <= n - k else (start >= 0) & (start <= n - k)
            target.append(clamp(start, n - k) + offset)
        (value,) = call.combine(place.for_indexing(arrays[0]).at(tuple(target)), updates.at(index))
        write = place.write(flatten(graph, tuple(target), x.shape), value, inside)
        return [arrays[0].write([write])]

    return for_loop(call.place, updates.size if x.size else 0, [x], update_one, rolled)[0]


def _decide_to_roll(place: Place, x: Array, starts: Array, places: int) -> bool:
    """Choose a loop for many writes. Unrolled, each read is compared with all before it."""
    if places <= SMALL or x.size <= SMALL or all(i.constant for i in starts.elements()):
        return False
    if isinstance(x, Stored) and place.in_place(x.buffer):
        # If its old values turn out to be wanted, the step is compiled again without haste.
        return place.hastens(Haste.SOME)
    return x.size <= places**2
