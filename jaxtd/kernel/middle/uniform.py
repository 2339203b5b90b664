"""Find the values that are the same in every run, such as the counter of a loop."""

from collections import defaultdict
from collections.abc import Iterable

from jaxtd.kernel.middle.nodes import MEMORY, Node, everything
from jaxtd.kernel.middle.schedule import Schedule


def uniform_nodes(roots: Iterable[Node]) -> set[Node]:
    """Return the nodes on which all lanes agree, of those that are still in the node's loops."""
    nodes = set(everything(roots))
    feeds: dict[Node, list[Node]] = defaultdict(list)
    for node in nodes:
        for arg in node.args:
            feeds[arg].append(node)
        if node.op == "loop":
            # The first value is true in every lane that is in the loop.
            turns = zip(node.detail.carried, node.args, node.detail.following, strict=False)
            for carried, first, following in list(turns)[1:]:
                feeds[first].append(carried)
                feeds[following].append(carried)
    varying = [x for x in nodes if _is_a_runs_own(x)]
    while varying:
        if (node := varying.pop()) in nodes:
            nodes.remove(node)
            varying += feeds[node]
    return nodes


def _is_a_runs_own(node: Node) -> bool:
    return node.op in ("input", "loop") or (node.op == "memory" and node.detail.per_run)


def fixed_nodes(schedule: Schedule, uniform: set[Node]) -> list[Node]:
    """Return the uniform values that a step's other nodes may ask for."""
    numbers = (x for x in schedule.nodes if x in uniform and x.dtype != MEMORY)
    return [x for x in numbers if not uniform.issuperset(schedule.users[x])]
