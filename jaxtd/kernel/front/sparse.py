"""Arithmetic on arrays that are one value but for a few entries, as a table's gradient is.

Adding such an array to a table then costs those entries, and not the table.
"""

from collections.abc import Callable, Sequence

from jaxtd.kernel.front.arrays import Array, Filled, Patched, Stored, Write, either
from jaxtd.kernel.front.place import UNROLLED
from jaxtd.kernel.middle.nodes import Node


def combined(function: Callable[..., Node], operands: Sequence[Array]) -> Array | None:
    """Return an elementwise function of large arrays, if it leaves most entries alike."""
    shape = max(x.shape for x in operands)
    if not all(_is_sparse(x) or isinstance(x, Filled) or not x.shape for x in operands):
        return None
    writes = [write for x in operands if isinstance(x, Patched) for write in x.writes]
    if not 0 < len(writes) <= UNROLLED:
        return None
    rest = function(*(x.base.item() if isinstance(x, Patched) else x.item() for x in operands))
    return Filled(shape, rest).write(_redone(writes, function, operands))


def added(function: Callable[..., Node], table: Array, change: Array) -> Array | None:
    """Return `function(table, change)`, which adds or subtracts, if most of `change` is zero."""
    if not (isinstance(table, Stored) and isinstance(change, Patched) and _is_sparse(change)):
        return None
    rest = change.base.item()
    if rest.dtype.kind == "b" or len(change.writes) > UNROLLED or not _is_zero_or_nan(rest):
        return None
    unchanged = either(rest.equals(0), table, Filled(table.shape, rest))
    return unchanged.write(_redone(change.writes, function, (table, change)))


def _is_sparse(x: Array) -> bool:
    return isinstance(x, Patched) and isinstance(x.base, Filled)


def _is_zero_or_nan(x: Node) -> bool:
    """Zero times or over any number is one or the other."""
    scaled = x.args if x.op == "mul" else x.args[:1] if x.op == "div" else ()
    return x.is_(0) or any(map(_is_zero_or_nan, scaled))


def _redone(
    writes: Sequence[Write], function: Callable[..., Node], operands: Sequence[Array]
) -> list[Write]:
    """Return the writes with the function's values. One that operands share is made once."""

    def result(position: Node) -> Node:
        return function(*(x.at_flat(position) if x.shape else x.item() for x in operands))

    return list({id(x): x._replace(value=result(x.position)) for x in writes}.values())
