"""Loads that the step before has already done, as when an entry of the last row read is wanted."""

from collections.abc import Mapping, Sequence

from jaxtd.kernel.front.arrays import Array, Stored, pick
from jaxtd.kernel.middle.nodes import MEMORY, Node, walk

LONGEST_ROW = 8
MOST_OPERATIONS = 16
"""A position that takes more to compute is not worth computing a step ahead."""


def forwarded_loads(
    roots: Sequence[Node], changes: Mapping[Node, Node], tables: Mapping[Stored, Array]
) -> dict[Node, Node]:
    """Return what some loads will give in the next step, where that needs no new load."""
    loads = [x for x in walk(roots) if x.op == "load"]
    done, forwarded = {(*x.args, x.detail) for x in loads}, {}
    after = {old.origin: new for old, new in tables.items() if isinstance(new, Stored)}
    for load in loads:
        version, base = load.args
        if version not in after or after[version].version is not version or not _is_simple(base):
            continue
        position = _next(base, changes)
        splits = [(position, position.like(0)), position.args, position.args[::-1]]
        for row, within in splits[: 3 if position.op == "add" else 1]:
            offsets = range(load.detail, load.detail + within.high + 1)
            short = within.low >= 0 and len(offsets) <= LONGEST_ROW
            if short and not row.constant and all((version, row, k) in done for k in offsets):
                forwarded[load] = pick(within, [after[version].at_flat(row + k) for k in offsets])
    # A whole row is loaded as quickly as a part of it.
    return {
        load: value
        for load, value in forwarded.items()
        if sum(x.args == load.args for x in loads) == 1
    }


def _is_simple(position: Node) -> bool:
    nodes = [x for x in walk([position]) if not x.constant]
    return len(nodes) <= MOST_OPERATIONS and all(x.dtype != MEMORY for x in nodes)


def _next(node: Node, changes: Mapping[Node, Node]) -> Node:
    """Return the value that a function of the inputs will have in the next step."""
    if not node.args:
        return changes.get(node, node)
    args = (_next(arg, changes) for arg in node.args)
    return node.graph.make(node.op, node.dtype, *args, detail=node.detail)
