"""Turn a schedule into LLVM instructions, at any number of lanes."""

from __future__ import annotations

import functools
from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from jaxtd.kernel.back.instructions import Register
from jaxtd.kernel.back.lanes import CHUNK, Address, Lanes, PerLane, Value
from jaxtd.kernel.back.llvm import scalar_type
from jaxtd.kernel.middle.nodes import INDEX, MEMORY, Buffer, Loop, Node, buffer_of
from jaxtd.kernel.middle.schedule import Branch, Guard, Schedule


class Emitter:
    """Emits the nodes of one pass: a step, or the body of a loop.

    `leaf` gives the value of each "input" node. `row` is each lane's row in the per-run buffers,
    and `alive` has a bit for each lane that holds a run. The other lanes compute on a spare
    row, where they harm nothing, but never enter a loop, which might not end.
    """

    def __init__(
        self,
        lanes: Lanes,
        address: Address,
        row: Value,
        alive: str,
        leaf: Callable[[Node], Value] | None = None,
        given: Mapping[Node, Value] | None = None,
    ) -> None:
        self.lanes, self.register, self.code = lanes, lanes.register, lanes.register.code
        self._address, self._row, self._alive, self._leaf = address, row, alive, leaf
        self._deferred: dict[Node, list[Node]] = {}
        self._known: ChainMap[Any, Any] = ChainMap(dict(given or {}))
        """Values by node, and loaded rows by where they came from."""

    def run(self, roots: Sequence[Node]) -> list[Value]:
        """Emit what the roots need, and return their values."""
        self._schedule = Schedule(roots, [x for x in self._known if isinstance(x, Node)])
        self._emit(self._schedule.steps)
        self._store_deferred()
        return [self._value(root) for root in roots]

    def update(
        self,
        changes: Mapping[Node, Node],
        effects: Sequence[Node],
        put: Callable[[Node, Value], None],
    ) -> None:
        """Emit a step. Each input's next value is `put` once it is known, to free its register."""
        self._schedule, waiting = Schedule([*changes.values(), *effects]), dict(changes)
        for step in [*self._schedule.steps, None]:
            self._emit([] if step is None else [step])
            for old in [old for old, new in waiting.items() if step is None or new is step]:
                readers = self._schedule.users[old]
                if old in set(waiting.values()) or any(x not in self._known for x in readers):
                    self._value(old)  # Read it before it is overwritten.
                put(old, self._value(waiting.pop(old)))
        self._store_deferred()

    def _value(self, node: Node) -> Value:
        if node.constant:
            return (self.register.constant(node.detail),) * self.lanes.count
        if node.op == "input" and node not in self._known:
            # Read at first use, so that it does not occupy a register until then.
            assert self._leaf is not None
            self._known[node] = self._leaf(node)
        return self._known[node]

    def _emit(self, steps: Iterable[Node | Branch]) -> None:
        for step in steps:
            if isinstance(step, Branch):
                self._branch(step)
            elif step.op != "input":
                self._known[step] = self._node(step)

    def _node(self, node: Node) -> Any:
        if node.op == "load":
            return self._load(node)
        if node.op == "store":
            return self._store(node)
        if node.op == "loop":
            return self._loop(node)
        if node.dtype == MEMORY:
            return ()
        if node.op == "result":
            return self.lanes.get(self._known[node.args[0]][node.detail[2]], node.dtype)
        compute = functools.partial(self.register.compute, node)
        return self.lanes.each(compute, *map(self._value, node.args))

    def _meeting(self, guards: Iterable[Guard]) -> str:
        """Return the bits of the live lanes that meet all the guards."""
        bits = self._alive
        for condition, wanted in guards:
            these = self.lanes.bits(self._value(condition))
            these = these if wanted else self.code.value(f"xor i64 {these}, -1")
            bits = self.code.value(f"and i64 {bits}, {these}")
        return bits

    def _branch(self, branch: Branch) -> None:
        # A skipped value may still be computed on, so it must lie within its bounds.
        escaping = [x for x in branch.escaping if x.dtype != MEMORY and x.op != "input"]
        slots = {
            x: self._variable(x.dtype, self._value(x.graph.constant(x.low, x.dtype)))
            for x in escaping
        }
        with self.code.when(self.code.value(f"icmp ne i64 {self._meeting([branch.guard])}, 0")):
            self._known = self._known.new_child()
            self._emit(branch.steps)
            for node, variable in slots.items():
                self._assign(variable, node.dtype, self._value(node))
            inner, self._known = self._known.maps[0], self._known.parents
        self._known.update({x: inner[x] for x in branch.escaping if x.dtype == MEMORY})
        self._known.update({x: self._read(slots[x], x.dtype) for x in escaping})

    def _variable(self, dtype: np.dtype, initial: Value) -> Value:
        return tuple(self.code.slot(self.register.type(dtype), part) for part in initial)

    def _assign(self, variable: Value, dtype: np.dtype, value: Value) -> None:
        for slot, part in zip(variable, value, strict=True):
            self.code.store(self.register.type(dtype), part, slot)

    def _read(self, variable: Value, dtype: np.dtype) -> Value:
        return tuple(self.code.load(self.register.type(dtype), slot) for slot in variable)

    def _positions(self, buffer: Buffer, index: Node) -> Value:
        if not buffer.per_run:
            return self._value(index)
        type_, size = self.register.type(INDEX), self.register.constant(np.int32(buffer.size))

        def position(row: str, within: str) -> str:
            first = self.code.value(f"mul {type_} {row}, {size}")
            return self.code.value(f"add {type_} {first}, {within}")

        return self.lanes.each(position, self._row, self._value(index))

    def _pointers(self, buffer: Buffer, base: Node, offset: int) -> PerLane:
        """Return each lane's pointer to element base + offset."""
        position = self.lanes.scalars(INDEX, self._positions(buffer, base))
        return lambda lane: self._address(buffer, position(lane), offset)

    def _load(self, node: Node) -> Value:
        version, base = node.args
        buffer, offset = buffer_of(version), node.detail
        if base.constant and not buffer.per_run:
            type_ = scalar_type(node.dtype)
            loaded = self.code.load(type_, self._address(buffer, "0", offset))
            value = self.register.from_stored(node.dtype, self.register.splat(type_, loaded))
            return (value,) * self.lanes.count
        if (version, base, offset) not in self._known:
            first, span = self._row_around(node)
            columns = self.lanes.load_rows(node.dtype, self._pointers(buffer, base, first), span)
            self._known.update({(version, base, first + k): x for k, x in enumerate(columns)})
        return self._known[version, base, offset]

    def _row_around(self, load: Node) -> tuple[int, int]:
        """Return the first offset and length of the widest useful read that includes `load`."""
        version, base = load.args
        if self.register.lanes >= CHUNK and load.dtype.itemsize == 4:
            others = self._schedule.users[version]
            wanted = {x.detail for x in others if x.op == "load" and x.args[1] is base}
            room = buffer_of(version).size - base.high
            for span in (4, 2):
                first = load.detail - (load.detail - min(wanted)) % span
                useful = len(wanted & set(range(first, first + span)))
                if 2 * useful > span and first + span <= room:
                    return first, span
        return load.detail, 1

    def _store(self, node: Node) -> Value:
        mask = node.args[1]
        if mask.is_(True):
            self._store_all(node)
        elif self._schedule.users[node]:
            self._store_masked(mask, [node])
        else:
            # Nothing reads it in this pass, so it can share a loop with others of its mask.
            for arg in node.args[1:]:
                self._value(arg)
            self._deferred.setdefault(mask, []).append(node)
        return ()

    def _store_all(self, store: Node) -> None:
        (_, _, base, value), (buffer, offset) = store.args, store.detail
        scalar = self.lanes.scalars(value.dtype, self._value(value))
        pointer = self._pointers(buffer, base, offset)
        for lane in range(self.lanes.width):
            self.code.store(scalar_type(value.dtype), scalar(lane), pointer(lane))

    def _store_masked(self, mask: Node, stores: Sequence[Node]) -> None:
        code, lanes, slots = self.code, self.lanes, []
        for store in stores:
            (_, _, base, value), (buffer, offset) = store.args, store.detail
            positions = lanes.slot(INDEX, self._positions(buffer, base))
            slots.append((buffer, offset, positions, lanes.slot(value.dtype, self._value(value))))
        with lanes.each_lane(self._meeting([(mask, True)])) as lane:
            for buffer, offset, positions, values in slots:
                type_ = scalar_type(buffer.dtype)
                position = code.load("i32", code.element("i32", positions, lane))
                scalar = code.load(type_, code.element(type_, values, lane))
                code.store(type_, scalar, self._address(buffer, position, offset))

    def _store_deferred(self) -> None:
        while self._deferred:
            self._store_masked(*self._deferred.popitem())

    def _loop(self, node: Node) -> list[str]:
        """Emit a loop, and return a slot with the final value of each carried scalar."""
        loop: Loop = node.detail
        count = len(loop.carried)
        slots = [
            "" if x.dtype == MEMORY else self.lanes.slot(x.dtype, self._value(x))
            for x in node.args[:count]
        ]
        outside = {x: self._value(x) if x.dtype != MEMORY else () for x in node.args[count:]}
        entering = self._meeting([(node.args[0], True), *self._schedule.guards[node]])
        if self.lanes.width == 1 or not loop.one_lane_at_a_time:
            self._iterate(loop, slots, outside, self.lanes, self._row, entering)
            return slots
        single = Lanes(Register(self.code, 1))
        rows = self.lanes.slot(INDEX, self._row)
        spilled = {x: self.lanes.slot(x.dtype, value) for x, value in outside.items() if value}
        with self.lanes.each_lane(entering) as lane:

            def of_lane(slot: str, dtype: np.dtype) -> str:
                return self.code.element(scalar_type(dtype), slot, lane)

            scalars = {
                x: single.get(of_lane(slot, x.dtype), x.dtype) for x, slot in spilled.items()
            }
            own = [
                slot and of_lane(slot, x.dtype) for slot, x in zip(slots, loop.carried, strict=True)
            ]
            row = single.get(of_lane(rows, INDEX), INDEX)
            self._iterate(loop, own, outside | scalars, single, row, "1")
        return slots

    def _iterate(
        self,
        loop: Loop,
        slots: Sequence[str],
        outside: Mapping[Node, Value],
        lanes: Lanes,
        row: Value,
        entering: str,
    ) -> None:
        """Run a loop on the values in `slots`, until no lane that entered wants to go on."""
        inner = Emitter(lanes, self._address, row, entering)
        held = {x: slot for x, slot in zip(loop.carried, slots, strict=True) if slot}
        variables = {
            x: inner._variable(x.dtype, lanes.get(slot, x.dtype)) for x, slot in held.items()
        }
        with self.code.forever() as done:
            now = {x: inner._read(variables.get(x, ()), x.dtype) for x in loop.carried}
            go = now[loop.carried[0]]
            alive = self.code.value(f"and i64 {entering}, {lanes.bits(go)}")
            self.code.leave_if(self.code.value(f"icmp eq i64 {alive}, 0"), done)
            body = Emitter(lanes, self._address, row, alive, given={**outside, **now})
            for x, new in zip(loop.carried, body.run(loop.following), strict=True):
                if x in variables and lanes.width > 1:
                    flags = lanes.each(lanes.register.to_flags, go)
                    keep_if_done = functools.partial(lanes.register.select, x.dtype)
                    new = lanes.each(keep_if_done, flags, new, now[x])
                inner._assign(variables.get(x, ()), x.dtype, new)
        for x, slot in held.items():
            lanes.put(slot, x.dtype, inner._read(variables[x], x.dtype))
