"""The values of one pass: a step, a turn of a loop, or a branch in one lane."""

import dataclasses
from collections import ChainMap
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from jaxtd.kernel.back.instructions import Register
from jaxtd.kernel.back.lanes import Address, Lanes, Value
from jaxtd.kernel.back.llvm import scalar_type
from jaxtd.kernel.back.plan import Column, Plan
from jaxtd.kernel.middle.nodes import BOOL, Loop, Node, buffer_of
from jaxtd.kernel.middle.schedule import Branch


class Target(NamedTuple):
    """What a driver provides."""

    plan: Plan
    address: Address
    leaf: Callable[[Node], Value]
    """Gives the value of an "input" node, or of a load that is `kept`."""
    kept: Collection[Node] = ()
    columns: Mapping[Column, str] = {}
    """For each of the plan's lookups, a copy as whole registers of 32-bit words."""
    fixed: Mapping[Node, str] = {}
    """A slot that holds each of the plan's fixed values."""
    postponed: Mapping[Branch, Callable[[Any], None]] = {}
    """What to do with the emitter, in place of a branch that the driver will do later."""


@dataclasses.dataclass(frozen=True)
class Seats:
    """Whose work the lanes do.

    Lanes that hold no run compute on a spare row, where they harm nothing. They never keep a
    loop going, since it might not end.
    """

    lanes: Lanes
    row: Value
    """Each lane's row in the per-run buffers."""
    column: Value
    """Each lane's place among those of an interleaved buffer."""
    alive: str
    """A bit for each lane that holds a run, and is in the loops around the pass."""
    active: Value | None = None
    """In a loop that some lanes are not in, a mask of those whose stores count."""
    along: Loop | None = None
    """If set, the lanes are successive turns of this loop in one run, and `row` is one scalar."""
    row_slot: str = ""
    """A slot that already holds `row`, if there is one."""


class Values:
    """A node in `uniform` is a scalar, which is computed and spread when first wanted."""

    def __init__(
        self, target: Target, seats: Seats, uniform: Collection[Node], known: ChainMap[Any, Any]
    ) -> None:
        self.target, self.seats, self.uniform, self.known = target, seats, uniform, known
        self.lanes, self.register = seats.lanes, seats.lanes.register
        self.code = self.register.code
        self.single = Register(self.code, 1)

    def value(self, node: Node) -> Value:
        if node.constant:
            return (self.register.constant(node.detail),) * self.lanes.count
        if node not in self.known:
            # An input is read at first use, so that it does not occupy a register until then.
            spread = self.is_uniform(node)
            assert spread or node.op == "input" or node in self.target.kept, f"no {node.op} yet"
            self.known[node] = self._spread(node) if spread else self.target.leaf(node)
        return self.known[node]

    def is_uniform(self, node: Node) -> bool:
        return node.constant or node in self.uniform or node in self.target.plan.settled

    def scalar(self, node: Node) -> str:
        """Return a uniform value, or an index in the first of some successive turns."""
        if node.constant:
            return self.single.constant(node.detail)
        if node in self.target.fixed:
            # Volatile leaves it on the stack, and stops LLVM from computing it again.
            return Lanes(self.single).get(self.target.fixed[node], node.dtype, volatile=True)[0]
        if self.lanes.width == 1 and self.seats.along is None and not self.is_uniform(node):
            return self.value(node)[0]
        if ("scalar", node) not in self.known:
            if node.op == "load":
                buffer, position = buffer_of(node.args[0]), self.scalar(node.args[1])
                pointer = self.target.address(buffer, position, node.detail)
                stored = self.code.load(scalar_type(node.dtype), pointer)
                result = self.single.from_stored(node.dtype, stored)
            else:
                result = self.single.compute(node, *map(self.scalar, node.args))
            self.known["scalar", node] = result
        return self.known["scalar", node]

    def _spread(self, node: Node) -> Value:
        spread = self.register.splat(self.single.element(node.dtype), self.scalar(node))
        mask_or_number = self.register.from_flags(spread) if node.dtype == BOOL else spread
        return (mask_or_number,) * self.lanes.count
