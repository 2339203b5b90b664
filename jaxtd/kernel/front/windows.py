"""Operations that slide a window over an array. They go through it in index order."""

import math
from collections.abc import Sequence

from jaxtd.kernel.errors import Unsupported
from jaxtd.kernel.front import elementwise
from jaxtd.kernel.front.arrays import Array, Index, flatten, scalar, unflatten
from jaxtd.kernel.front.fills import scratch_like
from jaxtd.kernel.front.interpreter import Call
from jaxtd.kernel.front.loops import for_loop
from jaxtd.kernel.front.place import UNROLLED, Place, fold_over
from jaxtd.kernel.front.reductions import interleave
from jaxtd.kernel.front.reuse import watch
from jaxtd.kernel.front.shapes import padded_at
from jaxtd.kernel.middle.nodes import Node


def convolution(call: Call, x: Array, weights: Array) -> Array:
    op, graph = call.op, call.graph
    axes = op.numbers("dimension_numbers", "ConvDimensionNumbers")
    x_axes = [axes.input_batch_dimension, axes.input_feature_dimension]
    weight_axes = [axes.kernel_output_feature_dimension, axes.kernel_input_feature_dimension]
    result_axes = [axes.output_batch_dimension, axes.output_feature_dimension]
    x_axes += axes.input_spatial_dimensions
    weight_axes += axes.kernel_spatial_dimensions
    result_axes += axes.output_spatial_dimensions
    outputs, channels, *window = (weights.shape[axis] for axis in weight_axes)
    padding = _in_order([(0, 0), (0, 0), *op.array("padding").tolist()], x_axes)
    spread = _in_order([1, 1, *op.integers("lhs_dilation")], x_axes)
    strides, dilations = op.integers("window_strides"), op.integers("rhs_dilation")
    x = _framed(call, x, padding, spread, graph.constant(0, x.dtype), math.prod(window))

    def element(index: Index) -> Node:
        example, output, *corner = (index[axis] for axis in result_axes)
        example += output / (outputs // op.integer("batch_group_count")) * op.shape[result_axes[0]]
        first_channel = output / (outputs // op.integer("feature_group_count")) * channels

        def take(within: Index, total: list[Node]) -> list[Node]:
            channel, *offsets = within
            place = [example, first_channel + channel, *_slid(corner, strides, offsets, dilations)]
            weight = weights.at(_in_order([output, *within], weight_axes))
            return [elementwise.add_product(total[0], x.at(_in_order(place, x_axes)), weight)]

        return fold_over(graph, (channels, *window), [graph.constant(0, op.dtype)], take)[0]

    return call.result(element)


def reduce_window(call: Call, x: Array, initial: Array, *more: Array) -> Array:
    if more:
        raise Unsupported("a sliding window over several arrays")
    window, padding = call.op.integers("window_dimensions"), call.op.array("padding").tolist()
    strides, dilations = call.op.integers("window_strides"), call.op.integers("window_dilations")
    spread, axis = call.op.integers("base_dilations"), window.index(max(window))
    reach = x.shape[axis] - 1
    plain = max(*strides, *dilations, *spread) == 1 and call.op.shape == x.shape
    one_axis = math.prod(window) == x.shape[axis] and sum(map(any, padding)) == bool(reach)
    if plain and one_axis and padding[axis] in ([reach, 0], [0, reach]):
        return _cumulative(call, x, initial, axis, backwards=bool(padding[axis][1]))
    x = _framed(call, x, padding, spread, initial.item(), math.prod(window))

    def element(index: Index) -> Node:
        def take(offsets: Index, total: list[Node]) -> list[Node]:
            return call.combine(*total, x.at(_slid(index, strides, offsets, dilations)))

        return fold_over(call.graph, tuple(window), [initial.item()], take)[0]

    return call.result(element)


def _cumulative(call: Call, x: Array, initial: Array, axis: int, backwards: bool) -> Array:
    """Take in one pass the windows that `cumsum` and its relatives lower to."""
    length, others = x.shape[axis], x.shape[:axis] + x.shape[axis + 1 :]

    def accumulate(place: Place, position: Node, arrays: list[Array]) -> list[Array]:
        along = position % length
        coordinate = length - 1 - along if backwards else along
        index = interleave(unflatten(position / length, others), [axis], [coordinate])
        (total,) = call.combine(
            along.equals(0).choose(initial.item(), arrays[0].item()), x.at(index)
        )
        write = place.write(flatten(call.graph, index, x.shape), total, call.graph.true)
        return [scalar(total), arrays[1].write([write])]

    blank = call.result(lambda _: initial.item())
    if x.size > UNROLLED:
        return for_loop(call.place, x.size, [initial, scratch_like(call.place, blank)], accumulate)[
            1
        ]
    # Outside a loop nothing is overwritten, so the writes need no branch masks.
    return for_loop(Place(call.graph), x.size, [initial, blank], accumulate)[1]


def _framed(
    call: Call,
    x: Array,
    padding: Sequence[Sequence[int]],
    strides: Sequence[int],
    fill: Node,
    taps: int,
) -> Array:
    """Return `x` padded. It is put in memory if that spares `taps` tests of its edges each."""
    lows, axes = [low for low, _ in padding], zip(x.shape, strides, padding, strict=True)
    shape = tuple(max((n - 1) * stride + 1, 0) + sum(ends) for n, stride, ends in axes)
    if max(strides) == 1 and not any(map(any, padding)):
        return x
    framed = Array(x.graph, shape, x.dtype, lambda i: padded_at(x, i, lows, strides, fill))
    framed.reads, framed.maker = x.reads, call.op
    watch(framed, call.place, taps)
    return framed


def _slid(
    corner: Sequence[Node], strides: list[int], offsets: Sequence[Node], dilations: list[int]
) -> Index:
    steps = zip(corner, strides, offsets, dilations, strict=True)
    return tuple(i * stride + offset * dilation for i, stride, offset, dilation in steps)


def _in_order[T](values: Sequence[T], axes: list[int]) -> tuple[T, ...]:
    """Return values that were listed by `axes`, by axis."""
    return tuple(values[axes.index(axis)] for axis in range(len(axes)))
