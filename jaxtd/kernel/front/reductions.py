"""Operations that combine many elements. They always go in index order."""

import math
from collections.abc import Sequence

from jaxtd.kernel.errors import Unsupported
from jaxtd.kernel.front import elementwise
from jaxtd.kernel.front.arrays import Array, Index, flatten, scalar, unflatten
from jaxtd.kernel.front.interpreter import Call
from jaxtd.kernel.front.loops import for_loop
from jaxtd.kernel.front.place import UNROLLED, Place, fold, fold_axes
from jaxtd.kernel.middle.nodes import Node


def interleave(index: Sequence[Node], axes: Sequence[int], inserted: Sequence[Node]) -> Index:
    """Return `index` with extra coordinates at `axes`."""
    rest, extra = iter(index), dict(zip(axes, inserted, strict=True))
    return tuple(extra[a] if a in extra else next(rest) for a in range(len(index) + len(axes)))


def reduce(call: Call, *operands: Array) -> list[Array]:
    operands = tuple(map(call.place.for_reading, operands))
    inputs, initial = operands[: len(operands) // 2], operands[len(operands) // 2 :]
    axes = sorted(call.op.integers("dimensions"))
    extents = tuple(inputs[0].shape[axis] for axis in axes)
    known: dict[Index, list[Node]] = {}

    def reduced(index: Index) -> list[Node]:
        def take(within: Index, totals: list[Node]) -> list[Node]:
            return call.combine(*totals, *(x.at(interleave(index, axes, within)) for x in inputs))

        if index in known:
            return known[index]
        graph, size, first = call.graph, math.prod(extents), [x.item() for x in initial]
        if size > UNROLLED and not (
            len(axes) == len(inputs[0].shape) and all(x.flat for x in inputs)
        ):
            known[index] = fold_axes(graph, extents, first, take, graph.true)
        else:
            known[index] = fold(graph, size, first, lambda i, now: take(unflatten(i, extents), now))
        return known[index]

    return [call.result(lambda index, k=k: reduced(index)[k], k) for k in range(len(inputs))]  # type: ignore[misc]


def reduce_window(call: Call, x: Array, initial: Array, *more: Array) -> Array:
    """Take the windows that `cumsum` and its relatives lower to."""
    window, padding = call.op.integers("window_dimensions"), call.op.array("padding").tolist()
    axis = window.index(max(window))
    length = x.shape[axis]
    plain = math.prod(window) == length and sum(map(sum, padding)) == length - 1
    if more or not plain or call.op.shape != x.shape or 0 not in padding[axis]:
        raise Unsupported("a sliding window other than a cumulative sum, product or extreme")
    if (
        max(call.op.integers("window_dilations") + call.op.integers("base_dilations"), default=1)
        > 1
    ):
        raise Unsupported("a dilated sliding window")
    others = x.shape[:axis] + x.shape[axis + 1 :]

    def accumulate(place: Place, position: Node, arrays: list[Array]) -> list[Array]:
        along = position % length
        coordinate = length - 1 - along if padding[axis][1] else along
        index = interleave(unflatten(position / length, others), [axis], [coordinate])
        (total,) = call.combine(
            along.equals(0).choose(initial.item(), arrays[0].item()), x.at(index)
        )
        write = place.write(flatten(call.graph, index, x.shape), total, call.graph.true)
        return [scalar(total), arrays[1].write([write])]

    blank = call.result(lambda _: initial.item())
    if x.size > UNROLLED:
        return for_loop(call.place, x.size, [initial, blank], accumulate)[1]
    # Outside a loop nothing is overwritten, so the writes need no branch masks.
    return for_loop(Place(call.graph), x.size, [initial, blank], accumulate)[1]


def dot_general(call: Call, a: Array, b: Array) -> Array:
    numbers = call.op.numbers("dot_dimension_numbers", "DotDimensionNumbers")
    a_axes = numbers.lhs_batching_dimensions + numbers.lhs_contracting_dimensions
    b_axes = numbers.rhs_batching_dimensions + numbers.rhs_contracting_dimensions
    extents = tuple(a.shape[axis] for axis in numbers.lhs_contracting_dimensions)
    batch_end, dtype = len(a_axes) - len(extents), call.op.dtype
    a_end = len(a.shape) - len(extents)

    def element(index: Index) -> Node:
        def take(position: Node, total: list[Node]) -> list[Node]:
            paired = (*index[:batch_end], *unflatten(position, extents))
            left = a.at(interleave(index[batch_end:a_end], a_axes, paired))
            right = b.at(interleave(index[a_end:], b_axes, paired))
            factors = elementwise.convert(left, dtype), elementwise.convert(right, dtype)
            return [elementwise.add(total[0], elementwise.multiply(*factors))]

        return fold(call.graph, math.prod(extents), [call.graph.constant(0, dtype)], take)[0]

    return call.result(element)
