"""How to spend a processor's vectors on a step, by rough counts of instructions.

A loop or a branch can run across the lanes, or for one lane after another. A loop that fills
tables can then run along them. Costs only choose among ways that all give the same bits.
"""

import collections
import dataclasses
import functools
import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from jaxtd.kernel.middle.nodes import MEMORY, Buffer, Loop, Node, buffer_of, index_of, offset_of
from jaxtd.kernel.middle.schedule import Schedule, place_of, schedule_of
from jaxtd.kernel.middle.uniform import fixed_nodes, uniform_nodes

PER_LANE = 3
"""The cost of reaching memory at one lane's own address."""
VECTOR = 1.5
"""The cost of an operation on a register of lanes, where one on a scalar costs 1."""
SWITCH = 40
"""The cost of turning to one lane, with its wrong guess at a branch."""
LIBRARY_CALL = 100
UNKNOWN_TURNS = 8
SELDOM = 1 / 8
"""How often conditional work is taken to be needed."""
MOST_INTERLEAVED_BYTES = 2**17
FEWEST_WALKED, LONGEST_WALKING_TURN = 8, 64
"""The turns of a loop that is worth unrolling, and the operations in one."""
PERMUTED = 32
"""The entries that one instruction can look up."""


class Column(NamedTuple):
    """Every `stride`th element of a shared buffer, from `first`."""

    buffer: Buffer
    first: int
    stride: int
    length: int


@dataclasses.dataclass
class Plan:
    """The choices for `registers` registers of `lanes` runs. The default is a GPU's thread."""

    lanes: int = 1
    registers: int = 1
    along: int = 1
    """The elements of one table that fit a register."""
    wide_masks: bool = False
    avx512: bool = False
    """Whether the processor can look up `PERMUTED` entries at once."""
    constraint: str = ""
    """How inline assembly names a register of `lanes`, if the processor has one."""
    uniform: set[Node] = dataclasses.field(default_factory=set)
    settled: set[Node] = dataclasses.field(default_factory=set)
    """The uniform nodes outside all loops, which no step computes."""
    fixed: list[Node] = dataclasses.field(default_factory=list)
    """Those of them that are computed before the first step, and kept."""
    interleaved: set[Buffer] = dataclasses.field(default_factory=set)
    """Buffers that are held by (element, lane), so that one element of all lanes is one load."""
    lookups: dict[Node, Column] = dataclasses.field(default_factory=dict)
    """Loads that permute a column."""

    def __post_init__(self) -> None:
        self.width = self.lanes * self.registers
        self._loop_costs = functools.cache(self._find_loop_costs)

    def fitted_to(self, schedules: Sequence[Schedule]) -> Plan:
        """Return the plan with its choices made for these passes."""
        uniform = uniform_nodes(x for each in schedules for x in each.nodes)
        self.settled = {x for x in uniform if not x.loops}
        self.fixed = [x for each in schedules for x in fixed_nodes(each, uniform)]
        if self.width > 1:
            self.uniform = uniform
            accesses = [x for each in schedules for x in self._accesses(each, 1, None)]
            for node, schedule, *_ in accesses:
                self._consider_permuting(node, schedule)
            self._interleave(accesses)
        return self

    def crowd(self, nodes: Collection[Node], schedule: Schedule) -> float:
        """Return how many lanes must need these nodes before doing them across is cheaper."""
        across, alone = self._costs(nodes, schedule)
        masked = (x for x in nodes if x.op == "store" and not x.args[1].constant)
        # Such a store turns to each lane either way.
        turns_anyway = any(buffer_of(x) not in self.interleaved for x in masked)
        return across / (alone + SWITCH * (not turns_anyway))

    def loop_crowd(self, loop: Loop) -> float:
        across, alone = self._loop_costs(loop)
        return across / (alone + SWITCH)

    def to_pass(self, nodes: Iterable[Node]) -> list[Node]:
        """Return those of the nodes that another pass must be handed, to know them."""
        numbers = (x for x in dict.fromkeys(nodes) if x.dtype != MEMORY)
        return [x for x in numbers if not (x.constant or x in self.settled)]

    def runs_along(self, loop: Loop) -> bool:
        return self.along > 1 and _fills(loop) and self.interleaved.isdisjoint(tables_of(loop))

    def walking_loads(self, loop: Loop) -> list[Node]:
        """Return a loop's loads that go along each lane's own row. Four turns can share one."""
        body, written = schedule_of(loop), {buffer_of(x) for x in loop.carried if x.dtype == MEMORY}
        if (loop.count or 0) < FEWEST_WALKED or len(body.nodes) > LONGEST_WALKING_TURN:
            return []
        loads = [x for x in body.nodes if x.op == "load" and x.dtype.itemsize == 4]
        return [
            x
            for x in loads
            if is_consecutive(index_of(x), loop) and len(row_of(x, body)) == 1
            if x in body.steps and not (x in self.uniform or x in self.lookups)
            if buffer_of(x.args[0]) not in written | self.interleaved
        ]

    def selects(self, index: Node) -> bool:
        """Return whether to reach an interleaved element by trying each that it might be."""
        return self._beats_addressing(len(possible(index)))

    def _beats_addressing(self, candidates: float) -> bool:
        """A candidate costs a read and a select. Together they must halve the cost."""
        return 2 * candidates <= PER_LANE * self.lanes / 2

    def _costs(self, nodes: Iterable[Node], schedule: Schedule) -> tuple[float, float]:
        """Return the cost for all lanes at once, and for one alone."""
        across = alone = 0.0
        for node in nodes:
            if node in self.settled:
                continue
            if node.op == "loop":
                together, single = self._loop_costs(node.detail)
                across, alone = across + min(together, self.width * single), alone + single
            elif node.op == "call":
                across, alone = across + self.width * LIBRARY_CALL, alone + LIBRARY_CALL
            elif node.op in ("load", "store"):
                interleaved = buffer_of(node.args[0]) in self.interleaved
                across, alone = across + self._access(node, schedule, interleaved), alone + 1
            else:
                across, alone = across + self.registers * VECTOR, alone + 1
        return across, alone

    def _find_loop_costs(self, loop: Loop) -> tuple[float, float]:
        body, turns = schedule_of(loop), _turns(loop)
        across, alone = self._costs(body.nodes, body)
        if self.runs_along(loop):
            loads = [x for x in body.nodes if x.op == "load"]
            scattered = sum(not is_consecutive(x.args[1], loop) for x in loads)
            alone = alone * VECTOR / self.along + scattered * PER_LANE
        # Across, a loop lasts as long as its slowest lane.
        waiting = 1 if loop.following[0] in self.uniform else 2
        return across * turns * waiting, alone * turns

    def _access(self, node: Node, schedule: Schedule, interleaved: bool) -> float:
        index = index_of(node)
        if node in self.uniform or (interleaved and index in self.uniform):
            return self.registers
        if node in self.lookups:
            return self.registers * 2 * math.ceil(self.lookups[node].length / PERMUTED)
        if interleaved and self.selects(index):
            return self.registers * 2 * len(possible(index))
        in_a_row = not interleaved and len(row_of(node, schedule)) > 1
        return self.width * (1 if in_a_row else PER_LANE)

    def _accesses(
        self, schedule: Schedule, often: float, within: Loop | None
    ) -> Iterator[tuple[Node, Schedule, float, Loop | None]]:
        """Yield each load and store, with its pass, how often a step does it, and its loop."""
        for node in (x for x in schedule.nodes if x not in self.settled):
            times = often * (SELDOM if schedule.guards[node] else 1)
            if node.op == "loop":
                times = times if node.args[0] in self.uniform else often * SELDOM
                loop = node.detail
                yield from self._accesses(schedule_of(loop), times * _turns(loop), loop)
            elif node.op in ("load", "store"):
                yield node, schedule, times, within

    def _consider_permuting(self, node: Node, schedule: Schedule) -> None:
        buffer = buffer_of(node.args[0])
        if buffer.per_run or node in self.uniform or buffer.dtype.itemsize > 4 or not self.avx512:
            return
        index = node.args[1]
        stride = possible(index).step
        column = Column(buffer, node.detail, stride, index.high // stride + 1)
        inside = min(column.first, index.low) >= 0 and column.first + index.high < buffer.size
        neighbours = min(len(row_of(node, schedule)), 4)
        if inside and self._beats_addressing(neighbours * column.length / PERMUTED):
            self.lookups[node] = column

    def _interleave(self, accesses: list[tuple[Node, Schedule, float, Loop | None]]) -> None:
        """Choose the buffers. One of them in a fill stops it running along the others."""
        room = MOST_INTERLEAVED_BYTES
        while True:
            gains: dict[Buffer, float] = collections.defaultdict(float)
            along = functools.cache(self.runs_along)
            for node, schedule, times, loop in accesses:
                buffer = buffer_of(node.args[0])
                if buffer.per_run and buffer not in self.interleaved:
                    as_rows = self._access(node, schedule, False)
                    if loop and along(loop) and is_consecutive(index_of(node), loop):
                        # Along a table is as quick as across, but for the switches between lanes.
                        as_rows = self.width / self.along + SWITCH * self.width / _turns(loop) / 4
                        as_rows -= self.registers
                    gains[buffer] += times * (as_rows - self._access(node, schedule, True))
            before = room
            for buffer in sorted(gains, key=lambda buffer: -gains[buffer] / buffer.size):
                if gains[buffer] > 0 and buffer.bytes <= room:
                    self.interleaved.add(buffer)
                    room -= buffer.bytes
            if room == before:
                return


def row_of(access: Node, schedule: Schedule) -> set[int]:
    """Return the offsets that a pass loads from, or stores to, the same place as `access`."""
    return schedule.offsets[place_of(access)]


def possible(index: Node) -> range:
    """Return the values that an index can have."""
    scaled = index.op == "mul" and index.args[1].low == index.args[1].high > 0
    return range(index.low, index.high + 1, index.args[1].low if scaled and index.low >= 0 else 1)


def is_consecutive(index: Node, loop: Loop) -> bool:
    """Return whether an index goes up by one with each turn of a counted loop."""
    if index.op == "add":
        moving = [x for x in index.args if loop in x.loops]
        return len(moving) == 1 and is_consecutive(moving[0], loop)
    return index is loop.carried[1]


def tables_of(loop: Loop) -> list[Buffer]:
    return [buffer_of(x) for x in (*loop.carried, *loop.outside) if x.dtype == MEMORY]


def _fills(loop: Loop) -> bool:
    """Return whether each turn writes its own element of some tables, and reads no other."""
    tables = loop.carried[2:]
    if loop.count is None or not tables or any(x.dtype != MEMORY for x in tables):
        return False
    written, nodes = set(map(buffer_of, tables)), schedule_of(loop).nodes
    accesses = (x for x in nodes if x.op in ("load", "store"))
    places = {(buffer_of(x.args[0]), index_of(x), offset_of(x)) for x in accesses}
    changed = [(buffer, index) for buffer, index, _ in places if buffer in written]
    return (
        not any(x.op in ("loop", "call") for x in nodes)
        and len({buffer for buffer, _ in changed}) == len(changed)
        and all(is_consecutive(index, loop) for _, index in changed)
    )


def _turns(loop: Loop) -> int:
    """Return a loop's turns, or a guess that takes any counter to start from 0."""
    test = loop.following[0]
    limited = test.op == "lt" and test.args[1].constant and test.args[1].dtype.kind != "f"
    return loop.count or (max(int(test.args[1].detail), 1) if limited else UNKNOWN_TURNS)
