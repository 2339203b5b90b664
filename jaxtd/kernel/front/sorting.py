"""Sorting, by a network: the same exchanges in every run, and no branches."""

import functools
import math

import numpy as np

from jaxtd.kernel.errors import Unsupported
from jaxtd.kernel.front.arrays import (
    SMALL,
    Array,
    Index,
    clamp,
    constant_array,
    flatten,
    pick,
    unflatten,
)
from jaxtd.kernel.front.fills import keep
from jaxtd.kernel.front.interpreter import Call
from jaxtd.kernel.front.loops import for_loop
from jaxtd.kernel.front.place import Place
from jaxtd.kernel.front.reductions import interleave
from jaxtd.kernel.middle.nodes import INDEX, Node

LONGEST_SORT = 2**14


def sort(call: Call, *operands: Array) -> list[Array]:
    """Sort stably. Each element's first position goes with it, to break ties."""
    shape = operands[0].shape
    axis = call.op.integer("dimension") % len(shape)
    if shape[axis] > LONGEST_SORT:
        raise Unsupported(f"a sort of more than {LONGEST_SORT:,} elements")
    arrays = [*operands, Array(call.graph, shape, INDEX, lambda index: index[axis])]
    short = shape[axis] <= SMALL or not operands[0].size
    return (_in_registers if short else _in_memory)(call, arrays, axis)


def _in_registers(call: Call, arrays: list[Array], axis: int) -> list[Array]:
    """Sort only the rows that are read."""
    length = arrays[0].shape[axis]

    @functools.cache
    def sorted_row(others: Index) -> list[list[Node]]:
        places = [interleave(others, [axis], [call.graph.constant(i)]) for i in range(length)]
        row = [[x.at(place) for x in arrays] for place in places]
        for i, j in _network(length):
            row[i], row[j] = _ordered(call, row[i], row[j])
        return row

    def element(number: int, index: Index) -> Node:
        row = sorted_row(index[:axis] + index[axis + 1 :])
        return pick(index[axis], [entry[number] for entry in row])

    return [call.result(functools.partial(element, k), k) for k in range(len(arrays) - 1)]


def _in_memory(call: Call, arrays: list[Array], axis: int) -> list[Array]:
    graph, shape = call.graph, arrays[0].shape
    others, network = shape[:axis] + shape[axis + 1 :], _network(shape[axis])
    pairs = constant_array(graph, network)

    def exchange(place: Place, turn: Node, arrays: list[Array]) -> list[Array]:
        *row, number = unflatten(turn, (*others, len(network)))
        ends = [clamp(pairs.at((number, graph.constant(k))), shape[axis] - 1) for k in (0, 1)]
        places = [interleave(row, [axis], [end]) for end in ends]
        low, high = _ordered(call, *([x.at(index) for x in arrays] for index in places))
        i, j = (flatten(graph, index, shape) for index in places)
        return [
            x.write([place.write(i, a, graph.true), place.write(j, b, graph.true)])
            for x, a, b in zip(arrays, low, high, strict=True)
        ]

    copies = [keep(call.place, x) for x in arrays]
    return for_loop(call.place, math.prod(others) * len(network), copies, exchange)[:-1]


def _ordered(call: Call, a: list[Node], b: list[Node]) -> tuple[list[Node], list[Node]]:
    def precedes(x: list[Node], y: list[Node]) -> Node:
        return call.combine(*(node for pair in zip(x[:-1], y[:-1], strict=True) for node in pair))[
            0
        ]

    swap = (b[-1] < a[-1]).choose(~precedes(a, b), precedes(b, a))
    pairs = list(zip(a, b, strict=True))
    return [swap.choose(y, x) for x, y in pairs], [swap.choose(x, y) for x, y in pairs]


@functools.lru_cache(16)
def _network(length: int) -> np.ndarray:
    """Return the pairs of Batcher's merge exchange (Knuth, Algorithm 5.2.2 M)."""
    rounds, positions = [np.zeros((0, 2), int)], np.arange(length)
    powers = [2**k for k in reversed(range((length - 1).bit_length()))]
    for p in powers:
        for distance, bit in [(p, 0), *((q - p, p) for q in powers if q > p)]:
            first = positions[(positions & p == bit) & (positions + distance < length)]
            rounds.append(np.stack([first, first + distance], 1))
    return np.concatenate(rounds).astype(np.int32)
