"""Keeping long chains of arithmetic, such as hashes, side by side.

Short of registers, LLVM finishes one chain before it starts the next, and the processor then
waits on every instruction. An empty piece of assembly that takes several chains' values, and
gives them back, holds them level.
"""

from collections.abc import MutableMapping
from typing import Any

from jaxtd.kernel.back.lanes import Lanes
from jaxtd.kernel.middle.nodes import MEMORY, Node

SPACING = 4
"""Additions from one tie to the next. A chain's first tie is at twice that."""
MOST_REGISTERS = 8
MOST_TIED = 1800
"""Operations in a pass. With ties, LLVM takes seconds over more."""


class Ties:
    """`constraint` names a vector register to LLVM's inline assembly."""

    def __init__(self, lanes: Lanes, constraint: str) -> None:
        self.lanes, self.constraint = lanes, constraint
        self._depths: dict[Node, int] = {}
        self._group: list[Node] = []

    def after(self, node: Node, known: MutableMapping[Any, Any]) -> None:
        """Tie a value that has just been emitted to others as far along, if it is time to."""
        earlier = (self._depths.get(x, 0) for x in node.args if x.dtype != MEMORY)
        adds = node.op == "add" and node.dtype.itemsize == 4
        depth = self._depths[node] = adds + max(earlier, default=0) * (node.op != "load")
        if not adds or depth % SPACING or depth == SPACING:
            return
        level = [x for x in self._group if self._depths[x] == depth and x in known]
        self._group = (
            [*level, node] if (len(level) + 1) * self.lanes.count <= MOST_REGISTERS else [node]
        )
        given = [
            (self.lanes.register.type(x.dtype), part) for x in self._group for part in known[x]
        ]
        if len(given) > 1:
            tied = iter(self._tie(given))
            known.update({x: tuple(next(tied) for _ in known[x]) for x in self._group})

    def _tie(self, given: list[tuple[str, str]]) -> list[str]:
        emit, numbers = self.lanes.register.code.value, range(len(given))
        types = "{" + ", ".join(type_ for type_, _ in given) + "}"
        constraints = ",".join([f"={self.constraint}"] * len(given) + list(map(str, numbers)))
        arguments = ", ".join(map(" ".join, given))
        tied = emit(f'call {types} asm "", "{constraints}"({arguments}) nounwind memory(none)')
        return [emit(f"extractvalue {types} {tied}, {k}") for k in numbers]
