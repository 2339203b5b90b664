"""Operations that rearrange elements. Each only says where an element comes from."""

import itertools
import math
from collections.abc import Sequence

from jaxtd.kernel.front.arrays import Array, Index, Scalars, Stored, clamp, filled
from jaxtd.kernel.front.interpreter import Call
from jaxtd.kernel.middle.nodes import Node


def broadcast(call: Call, x: Array) -> Array:
    axes, zero = call.op.integers("broadcast_dimensions"), call.graph.constant(0)
    if x.size == 1:
        return filled(call.op.shape, x.item())
    if isinstance(x, Stored) and x.size == math.prod(call.op.shape) and axes == sorted(axes):
        return x.reshape(call.op.shape)
    return call.result(
        lambda index: x.at(
            tuple(zero if n == 1 else index[a] for a, n in zip(axes, x.shape, strict=True))
        )
    )


def transpose(call: Call, x: Array) -> Array:
    order = call.op.integers("permutation")
    return call.result(lambda index: x.at(tuple(index[order.index(a)] for a in range(len(order)))))


def slice_(call: Call, x: Array) -> Array:
    starts, strides = call.op.integers("start_indices"), call.op.integers("strides")
    steps = list(zip(starts, strides, strict=True))
    result = call.result(
        lambda index: x.at(
            tuple(i * by + first for i, (first, by) in zip(index, steps, strict=True))
        )
    )
    if set(strides) == {1}:
        result.cut_from = x, starts
    return result


def reverse(call: Call, x: Array) -> Array:
    axes = call.op.integers("dimensions")
    return call.result(
        lambda index: x.at(
            tuple(x.shape[a] - 1 - i if a in axes else i for a, i in enumerate(index))
        )
    )


def iota(call: Call) -> Array:
    axis = call.op.integer("iota_dimension")
    return call.result(lambda index: index[axis].cast(call.op.dtype))


def concatenate(call: Call, *parts: Array) -> Array:
    axis = call.op.integer("dimension")
    if (rolled := _rejoined(call, parts, axis)) is not None:
        return rolled

    def element(index: Index) -> Node:
        i, first, value = index[axis], 0, None
        for part in parts:
            length = part.shape[axis]
            if length and i.low < first + length and i.high >= first:
                here = part.at((*index[:axis], clamp(i - first, length - 1), *index[axis + 1 :]))
                value = here if value is None else (i < first).choose(value, here)
            first += length
        assert value is not None
        return value

    return call.result(element)


def _rejoined(call: Call, parts: Sequence[Array], axis: int) -> Array | None:
    """Join slices of one array, as `roll` does, by choosing a position and not among values."""
    cuts = [part.cut_from for part in parts if part.cut_from and part.size]
    if len(cuts) < len(parts) or any(source is not cuts[0][0] for source, _ in cuts):
        return None
    source, ends = cuts[0][0], list(itertools.accumulate(part.shape[axis] for part in parts))

    def element(index: Index) -> Node:
        found: list[Node] = []
        for part, (_, starts), end in zip(parts, cuts, ends, strict=True):
            first = end - part.shape[axis]
            here = [i + (starts[a] - first * (a == axis)) for a, i in enumerate(index)]
            pairs = zip(found or here, here, strict=True)
            found = [(index[axis] < first).choose(earlier, i) for earlier, i in pairs]
        return source.at(tuple(clamp(i, n - 1) for i, n in zip(found, source.shape, strict=True)))

    result = call.result(element)
    if not isinstance(result, Scalars):
        result.reads = source.reads
    return result


def pad(call: Call, x: Array, padding: Array) -> Array:
    lows, gaps = call.op.integers("edge_padding_low"), call.op.integers("interior_padding")
    strides = [gap + 1 for gap in gaps]
    return call.result(lambda index: padded_at(x, index, lows, strides, padding.item()))


def padded_at(
    x: Array, index: Index, lows: Sequence[int], strides: Sequence[int], padding: Node
) -> Node:
    """Return an element of `x` as spread out by `strides`, and moved along by `lows`."""
    if not x.size:
        return padding
    inside, source = x.graph.true, []
    for i, low, stride, extent in zip(index, lows, strides, x.shape, strict=True):
        source.append(clamp((i - low) / stride, extent - 1))
        inside &= (source[-1] * stride + low).equals(i) if stride > 1 else _within(i - low, extent)
    return inside.choose(x.at(tuple(source)), padding)


def _within(i: Node, extent: int) -> Node:
    return (i >= 0) & (i < extent)
