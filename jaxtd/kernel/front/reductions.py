"""Operations that combine many elements. They always go in index order."""

import math
from collections.abc import Sequence

from jaxtd.kernel.front import elementwise
from jaxtd.kernel.front.arrays import SMALL, Array, Index
from jaxtd.kernel.front.interpreter import Call
from jaxtd.kernel.front.place import fold_over
from jaxtd.kernel.middle.nodes import Node

LARGE_PRODUCT = 2**19
"""From so many multiplications, XLA's library does a product of matrices several times faster."""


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

        if index not in known:
            first = [x.item() for x in initial]
            flat = len(axes) == len(inputs[0].shape) and all(x.flat for x in inputs)
            known[index] = fold_over(call.graph, extents, first, take, flat)
        return known[index]

    return [call.result(lambda index, k=k: reduced(index)[k], k) for k in range(len(inputs))]  # type: ignore[misc]


def dot_general(call: Call, a: Array, b: Array) -> Array:
    numbers = call.op.numbers("dot_dimension_numbers", "DotDimensionNumbers")
    a_axes = numbers.lhs_batching_dimensions + numbers.lhs_contracting_dimensions
    b_axes = numbers.rhs_batching_dimensions + numbers.rhs_contracting_dimensions
    extents = tuple(a.shape[axis] for axis in numbers.lhs_contracting_dimensions)
    batch_end, dtype = len(a_axes) - len(extents), call.op.dtype
    a_end, shape = len(a.shape) - len(extents), call.op.shape
    sides = [math.prod(x) for x in (shape[batch_end:a_end], shape[a_end:], extents)]
    large = min(sides) >= SMALL and math.prod(sides) >= LARGE_PRODUCT

    def element(index: Index) -> Node:
        def take(within: Index, total: list[Node]) -> list[Node]:
            paired = (*index[:batch_end], *within)
            left = a.at(interleave(index[batch_end:a_end], a_axes, paired))
            right = b.at(interleave(index[a_end:], b_axes, paired))
            return [elementwise.add_product(total[0], left, right)]

        total = fold_over(call.graph, extents, [call.graph.constant(0, dtype)], take, flat=True)[0]
        if large and not (call.place.branches or (a.steady and b.steady)):
            call.graph.large_products.add(total)
        return total

    return call.result(element)
