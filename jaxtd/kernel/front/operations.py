"""The table of StableHLO operations that the kernel compiles."""

import functools
import operator
import re
from collections.abc import Callable, Sequence

from jaxtd.kernel.errors import Unsupported
from jaxtd.kernel.front import elementwise, indexing, reductions, shapes, sorting, sparse, windows
from jaxtd.kernel.front.arrays import (
    Array,
    Filled,
    Scalars,
    Stored,
    constant_array,
    either,
    filled,
    where_written,
)
from jaxtd.kernel.front.fills import set_aside
from jaxtd.kernel.front.interpreter import Call, Rule
from jaxtd.kernel.front.loops import while_loop
from jaxtd.kernel.front.lowering import HASH
from jaxtd.kernel.front.place import UNROLLED, Haste, Place, room_to_unroll
from jaxtd.kernel.front.threefry import threefry
from jaxtd.kernel.middle.nodes import Node

MOST_UNROLLED_TRIPS = 16
MOST_UNROLLED_WRITES = 2
"""The same for a loop that changes a table."""


def _each(function: Callable[..., Node], call: Call, *operands: Array) -> Array:
    if all(isinstance(x, Scalars) and x.shape == call.op.shape for x in operands):
        nodes = [function(*args) for args in zip(*(x.elements() for x in operands), strict=True)]
        return Scalars(call.graph, call.op.shape, call.op.dtype, nodes)
    operands = tuple(map(call.place.for_reading, operands))
    if all(isinstance(x, Filled) or not x.shape for x in operands):
        return filled(call.op.shape, function(*(x.item() for x in operands)))
    if (few := sparse.combined(function, operands)) is not None:
        return few
    result = call.result(
        lambda index: function(*[x.at(index if x.shape else ()) for x in operands])
    )
    result.flat = all(x.flat for x in operands)
    return result


def _add(call: Call, a: Array, b: Array) -> Array:
    add = elementwise.add
    return sparse.added(add, a, b) or sparse.added(add, b, a) or _each(add, call, a, b)


def _subtract(call: Call, a: Array, b: Array) -> Array:
    return sparse.added(operator.sub, a, b) or _each(operator.sub, call, a, b)


def _hash(call: Call, *words: Array) -> list[Array]:
    hashed = functools.cache(threefry)
    halves = [_each(lambda *nodes, k=k: hashed(*nodes)[k], call, *words) for k in (0, 1)]
    for half in halves:
        half.maker = call.op  # So it is not watched: to keep one half would take the whole hash.
    return halves


def _constant(call: Call) -> Array:
    data = call.op.value
    if data.size and not any(data.strides):
        return filled(data.shape, call.graph.constant(data.flat[0], data.dtype))
    return constant_array(call.graph, data)


def _compare(call: Call, a: Array, b: Array) -> Array:
    (direction,) = re.findall(r"\b[A-Z]{2}\b", call.op.text("comparison_direction"))
    total_order = "TOTALORDER" in call.op.text("compare_type")
    return _each(functools.partial(elementwise.compare, direction, total_order), call, a, b)


def _convert(call: Call, x: Array) -> Array:
    dtype = call.op.dtype
    return x if x.dtype == dtype else _each(lambda n: elementwise.convert(n, dtype), call, x)


def _bitcast(call: Call, x: Array) -> Array:
    if x.dtype.itemsize != call.op.dtype.itemsize:
        raise Unsupported("a bitcast between types of different sizes")
    return _each(lambda n: n.view(call.op.dtype), call, x)


def _select(call: Call, condition: Array, a: Array, b: Array) -> Array:
    uniform = isinstance(condition, Scalars) and len(set(condition.elements())) == 1
    if uniform or isinstance(condition, Filled):
        return either(condition.item(), a, b)
    if (merged := where_written(condition, a, b)) is not None:
        return merged
    return _each(Node.choose, call, condition, a, b)


def _case(call: Call, selector: Array) -> list[Array]:
    """Interpret every branch that can be taken. The scheduler skips those no lane takes."""
    *others, last = call.op.regions
    conditions = [selector.item().equals(k) for k in range(len(others))]
    default = functools.reduce(lambda rest, taken: rest & ~taken, conditions, call.graph.true)
    results: list[Array] | None = None
    for condition, branch in [(default, last), *zip(conditions, others, strict=True)]:
        if not condition.is_(False):
            taken = call.run(branch, [], call.place.under(condition))
            pairs = zip(taken, results or taken, strict=True)
            results = [either(condition, new, old) for new, old in pairs]
    assert results is not None
    return results


def _is_better_rolled(place: Place, arrays: Sequence[Array], changing: list[int]) -> bool:
    """Unrolled, each read of a table is compared with every write before it.

    Rolled, the table must be copied if its old values are wanted. If that shows only later, the
    step is compiled again without haste.
    """
    tables = [x for x in map(arrays.__getitem__, changing) if isinstance(x, Stored)]
    written = {x.buffer for x in tables if x.size > UNROLLED and place.in_place(x.buffer)}
    views = [x for x in arrays if not isinstance(x, Stored)]
    return bool(place.haste and written) and not any(x.reads & written for x in views)


def _while(call: Call, *initial: Array) -> list[Array]:
    test, body = call.op.regions
    # JAX passes a loop's constants round with the values that change.
    changing = [k for k, value in enumerate(body.results) if value != body.arguments[k]]
    writes = _is_better_rolled(call.place, initial, changing)
    arrays, nodes_before = list(initial), len(call.graph.nodes)
    for _ in range((MOST_UNROLLED_WRITES if writes else MOST_UNROLLED_TRIPS) + 1):
        go = call.run(test, arrays)[0].item()
        if go.is_(False):
            return arrays
        if not go.constant or len(call.graph.nodes) - nodes_before > room_to_unroll(call.graph):
            break
        arrays = call.run(body, arrays)

    if writes and go.constant:
        call.place.hastens(Haste.SOME)
    tables, call.graph.doing = [initial[k] for k in changing], call.op
    fixed = [
        x if k in changing else call.place.up_to_date(set_aside(call.place, x, tables), Haste.FULL)
        for k, x in enumerate(initial)
    ]

    def complete(carried: list[Array]) -> list[Array]:
        new = dict(zip(changing, carried, strict=True))
        return [new.get(k, array) for k, array in enumerate(fixed)]

    def condition(place: Place, carried: list[Array]) -> Node:
        return call.run(test, complete(carried), place)[0].item()

    def iteration(place: Place, carried: list[Array]) -> list[Array]:
        results = call.run(body, complete(carried), place)
        return [results[k] for k in changing]

    return complete(while_loop(call.place, tables, condition, iteration))


OPERATIONS: dict[str, Rule] = {
    **{name: functools.partial(_each, rule) for name, rule in elementwise.ELEMENTWISE.items()},
    "add": _add,
    "bitcast_convert": _bitcast,
    "broadcast_in_dim": shapes.broadcast,
    "case": _case,
    "compare": _compare,
    "composite": lambda call, *arrays: call.run(call.op.callee("decomposition"), arrays),
    "concatenate": shapes.concatenate,
    "constant": _constant,
    "convert": _convert,
    "convolution": windows.convolution,
    f"custom_call {HASH}": _hash,
    "dot_general": reductions.dot_general,
    "dynamic_slice": indexing.dynamic_slice,
    "dynamic_update_slice": indexing.dynamic_update_slice,
    "func.call": lambda call, *arrays: call.run(call.op.callee("callee"), arrays),
    "gather": indexing.gather,
    "iota": shapes.iota,
    "optimization_barrier": lambda call, *arrays: arrays,
    "pad": shapes.pad,
    "reduce": reductions.reduce,
    "reduce_window": windows.reduce_window,
    "reshape": lambda call, x: x.reshape(call.op.shape),
    "reverse": shapes.reverse,
    "scatter": indexing.scatter,
    "sdy.sharding_constraint": lambda call, x: x,
    "select": _select,
    "slice": shapes.slice_,
    "sort": sorting.sort,
    "subtract": _subtract,
    "transpose": shapes.transpose,
    "while": _while,
}
