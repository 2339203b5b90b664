"""Run StableHLO on symbolic arrays, which leaves a graph of scalar operations."""

import dataclasses
from collections import ChainMap
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from typing import Any

from jaxtd.kernel.errors import Unsupported
from jaxtd.kernel.front.arrays import Array, Index, computed, scalar
from jaxtd.kernel.front.place import Place
from jaxtd.kernel.front.reuse import watch
from jaxtd.kernel.front.stablehlo import Operation, Region
from jaxtd.kernel.front.steady import settle
from jaxtd.kernel.middle.graph import Graph
from jaxtd.kernel.middle.nodes import Node

Rule = Callable[..., Array | Sequence[Array]]
"""(call, *operands) -> results"""

CONTROL = frozenset({"case", "composite", "func.call", "while"})
"""Operations that stay in their branch or loop even if steady, since they might not end."""


@dataclasses.dataclass
class Call:
    """An operation being interpreted, as its rule sees it."""

    op: Operation
    place: Place
    rules: Mapping[str, Rule]
    values: MutableMapping[Any, Array]

    @property
    def graph(self) -> Graph:
        return self.place.graph

    def result(self, element: Callable[[Index], Node], number: int = 0) -> Array:
        """Return the operation's result, given how to compute one element."""
        return computed(self.graph, *self.op.types[number], element)

    def run(
        self, block: Region, arrays: Sequence[Array], place: Place | None = None
    ) -> list[Array]:
        """Interpret one of the operation's regions, or a function that it calls."""
        return interpret(block, arrays, place or self.place, self.rules, self.values)

    def combine(self, *nodes: Node) -> list[Node]:
        """Apply the operation's first region to scalars."""
        return [x.item() for x in self.run(self.op.regions[0], [scalar(n) for n in nodes])]


def interpret(
    block: Region,
    arguments: Sequence[Array],
    place: Place,
    rules: Mapping[str, Rule],
    outer: MutableMapping[Any, Array] | None = None,
) -> list[Array]:
    """Return a block's results."""
    values = ChainMap(dict(zip(block.arguments, arguments, strict=True)), outer or {})
    for op in block.operations:
        try:
            if op.name not in rules:
                raise Unsupported(op.name)
            place.graph.doing = op
            results = _apply(Call(op, place, rules, values), [values[x] for x in op.operands])
        except Unsupported as error:
            error.where = error.where or op.where()
            raise
        values.update(zip(op.results, results, strict=True))
    return [values[x] for x in block.results]


def _apply(call: Call, operands: list[Array]) -> list[Array]:
    op, steady = call.op, all(x.steady for x in operands)
    if steady and op.name not in CONTROL:
        call.place = Place(call.graph, call.place.protected)
    made = call.rules[op.name](call, *operands)
    results = [made] if isinstance(made, Array) else list(made)
    for result in results:
        if type(result) is Array and result.maker in (None, op):
            result.reads = result.reads.union(*(x.reads for x in operands))
        if result.maker is None and result.size > 1:
            result.maker = op
            watch(result, call.place)
    return list(map(settle, results)) if steady else results
