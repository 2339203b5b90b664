"""Arrays that no step can change, such as powers of γ. Costly ones are prepared beforehand."""

from jaxtd.kernel.front.arrays import Array, Filled, Scalars, Stored, held_in
from jaxtd.kernel.front.fills import keep
from jaxtd.kernel.front.place import Place
from jaxtd.kernel.middle.nodes import INDEX, Node, buffer_of, buffers_in, walk
from jaxtd.kernel.middle.schedule import COSTS

WORTH_LOADING = COSTS["load"] + 4
"""The cost above which an element is better loaded than computed."""
MOST_SHARED, MOST_PER_RUN = 2**18, 2**10
"""In a larger array, only the elements that are read are computed, unless all are in any case."""


def settle(array: Array) -> Array:
    """Return what was made from steady arrays: marked if it is steady too, prepared if costly."""
    if array.steady:
        return array
    samples = _samples(array)
    if any(x.loops for x in samples) or any(x.varies for x in buffers_in(samples)):
        return array
    array.steady = True
    costly = sum(map(_cost, walk(samples))) > WORTH_LOADING * len(samples)
    fits = array.size <= (MOST_PER_RUN if _is_per_run(samples) else MOST_SHARED)
    worthwhile = costly and (fits or isinstance(array, Stored)) and not isinstance(array, Filled)
    return prepared(array) if worthwhile else array


def prepared(array: Array) -> Array:
    """Return a steady array as memory that is filled before the first step."""
    graph, samples = array.graph, _samples(array)
    key = array.shape, *samples
    if key not in graph.prepared:
        before, table = graph.work, keep(Place(graph), array)
        table.buffer.per_run, table.buffer.writable = _is_per_run(samples), False
        graph.prepared[key], graph.work = table.version, before
    result = held_in(graph, buffer_of(graph.prepared[key]))
    result.steady = True
    return result


def _samples(array: Array) -> list[Node]:
    """Return nodes that between them depend on all that any element does."""
    if isinstance(array, Scalars):
        return array.nodes
    index = []
    for axis, extent in enumerate(array.shape):
        index.append(array.graph.make("anywhere", INDEX, detail=(axis, extent)))
        index[-1].low, index[-1].high = 0, extent - 1
    before, element = array.graph.work, array.at(tuple(index))
    array.graph.work = before
    return [element]


def _cost(node: Node) -> int:
    at_hand = not node.args or (node.op == "load" and node.args[1].constant)
    return 0 if at_hand else COSTS.get(node.op, 1)


def _is_per_run(nodes: list[Node]) -> bool:
    """Scratch space does not count, since it holds only what the other buffers give."""
    return any(x.per_run and not x.writable for x in buffers_in(nodes))
