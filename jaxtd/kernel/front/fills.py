"""Writing whole arrays to memory, with as few passes over them as is safe."""

import collections
from collections.abc import Iterable, Mapping

from jaxtd.kernel.front.arrays import (
    SMALL,
    Array,
    Either,
    Filled,
    Index,
    Patched,
    Scalars,
    Stored,
    Write,
    flatten,
    under,
)
from jaxtd.kernel.front.place import Place, fold, fold_axes
from jaxtd.kernel.middle.nodes import MEMORY, Node, buffer_of, walk


def scratch_like(place: Place, array: Array) -> Stored:
    """Return new scratch space, which holds anything until it is written."""
    buffer = place.graph.buffer(array.shape, array.dtype, True)
    buffer.writable, buffer.source = True, array.maker
    return Stored(place.graph.memory(buffer, *place.loop))


def copy(place: Place, array: Array) -> Stored:
    """Return the array in scratch space of its own."""
    scratch = scratch_like(place, array)
    if isinstance(array, Scalars):
        return Stored(assign(place, {scratch: array})[scratch])
    return Stored(_become(place, scratch, scratch.version, array, place.graph.true, fresh=True))


def keep(place: Place, array: Array) -> Stored:
    """Copy an array for work that passes over all of it anyway, so that no user need be told."""
    graph = place.graph
    # Its reader's loops are not around the copy.
    was, graph.keeping, graph.open = (graph.keeping, graph.open), True, []
    kept = copy(place, array)
    graph.keeping, graph.open = was
    return kept


def set_aside(place: Place, array: Array, tables: Iterable[Array]) -> Array:
    """Return an array that can be read while a loop changes `tables` in place."""
    written = {x.buffer for x in tables if isinstance(x, Stored) and x.buffer.writable}
    return copy(place, array) if array.reads & written and not isinstance(array, Stored) else array


def assign(place: Place, values: Mapping[Stored, Array]) -> dict[Stored, Node]:
    """Return the version of each table's buffer that holds its new value."""
    graph, versions = place.graph, dict[Stored, Node]()
    alike = collections.defaultdict(list)
    for table, value in values.items():
        if value.size > SMALL and place.in_place(table.buffer) and _is_plain(table, value):
            alike[value.size].append(table)
    for tables in (tables for tables in alike.values() if len(tables) > 1):
        filled = _fill({table.version: values[table] for table in tables}, graph.true)
        if _is_safe(filled):
            versions |= zip(tables, filled, strict=True)
    for table, value in values.items():
        if value.size <= SMALL and not _is_kept(table, value):
            changes = enumerate(zip(table.elements(), value.elements(), strict=True))
            writes = [
                Write(graph.constant(i), b, graph.true) for i, (a, b) in changes if a is not b
            ]
            versions[table] = table.write(writes).commit()
        elif table not in versions:
            versions[table] = _become(place, table, table.version, value, graph.true)
    return versions


def _become(
    place: Place,
    table: Stored,
    version: Node,
    value: Array,
    mask: Node,
    first: bool = True,
    fresh: bool = False,
) -> Node:
    """Return the version after the lanes in `mask` have taken `value`.

    If this is `first`, the other lanes will be overwritten later. A `fresh` table is never read.
    """
    if first and _is_kept(table, value):
        assert isinstance(value, Stored)
        return value.commit()
    if isinstance(value, Either) and not _is_plain(table, value):
        sides = [(~value.condition, value.if_false), (value.condition, value.if_true)]
        for condition, side in sorted(sides, key=lambda side: not _is_kept(table, side[1])):
            version = _become(place, table, version, side, mask & condition, first, fresh)
            first = False
        return version
    if isinstance(value, Patched) or (isinstance(value, Stored) and value.pending):
        base, writes = value.before_writes()
        version = _become(place, table, version, base, mask, first, fresh)
        for write in under(mask, writes):
            version = write.carry_out(version)
        return version
    directly = fresh or place.in_place(table.buffer)
    if directly and not (value.flat or table.buffer in value.reads):
        nested = _fill_by_axes(version, value, mask)
        if not _reads(nested, table):
            return nested
    if directly:
        filled = _fill({version: value}, mask)
        if _is_safe(filled):
            return filled[0]
    return _fill({version: copy(place, value)}, mask)[0]


def _is_kept(table: Stored, value: Array) -> bool:
    return isinstance(value, Stored) and value.origin is table.origin


def _is_plain(table: Stored, value: Array) -> bool:
    """Return whether one pass over the elements is the best way to write `value`."""
    if isinstance(value, Either):
        sides = value.if_true, value.if_false
        return any(isinstance(x, Filled) for x in sides) and all(_is_plain(table, x) for x in sides)
    if isinstance(value, Stored):
        return not (value.pending or _is_kept(table, value))
    return not isinstance(value, Patched)


def _fill(values: Mapping[Node, Array], mask: Node) -> list[Node]:
    """Return the versions after one loop has written arrays of one size over them."""
    graph, (size,) = mask.graph, {value.size for value in values.values()}

    def store(i: Node, carried: list[Node]) -> list[Node]:
        pairs = zip(carried, values.values(), strict=True)
        return [
            Write(i, value.at_flat(i), graph.true).carry_out(version) for version, value in pairs
        ]

    versions = fold(graph, size, list(values), store, mask)
    for version, value in zip(versions, values.values(), strict=True):
        if isinstance(value, Stored) and mask.is_(True) and not graph.keeping:
            graph.copies.setdefault(version, (value.buffer, graph.doing))
    return versions


def _fill_by_axes(version: Node, value: Array, mask: Node) -> Node:
    graph = version.graph

    def store(index: Index, carried: list[Node]) -> list[Node]:
        position = flatten(graph, index, value.shape)
        return [Write(position, value.at(index), graph.true).carry_out(carried[0])]

    return fold_axes(graph, value.shape, [version], store, mask)[0]


def _reads(filled: Node, table: Stored) -> bool:
    outside = filled.args[0].detail.outside
    return any(x.dtype == MEMORY and buffer_of(x) is table.buffer for x in outside)


def _is_safe(filled: list[Node]) -> bool:
    """Return whether a fill can go in place: each element depends on no other old one."""
    node = filled[0].args[0]
    loop, versions = node.detail, {buffer_of(x): x for x in node.args[2 : 2 + len(filled)]}
    values = [store.args[3] for store in loop.following[2:]]
    return all(
        user.op == "load"
        and user.args == (versions[buffer_of(x)], loop.carried[1])
        and not user.detail
        for user in walk(values, lambda node: loop in node.loops)
        if loop in user.loops
        for x in user.args
        if x.dtype == MEMORY and x.op != "loop" and buffer_of(x) in versions
    )
