"""Turn a schedule into LLVM instructions, at any number of lanes."""

import contextlib
import dataclasses
import functools
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from jaxtd.kernel.back.access import Access
from jaxtd.kernel.back.instructions import Register
from jaxtd.kernel.back.lanes import CHUNK, Lanes, Value
from jaxtd.kernel.back.llvm import scalar_type
from jaxtd.kernel.back.ties import MOST_TIED, Ties
from jaxtd.kernel.back.values import Seats, Target
from jaxtd.kernel.middle.nodes import BOOL, INDEX, MEMORY, Loop, Node
from jaxtd.kernel.middle.schedule import Branch, Guard, Schedule, schedule_of

FEW_LANES = 2
"""Work that pays across so few lanes gets no second version for one lane."""

Slots = Mapping[Node, str]


def emitter(
    target: Target, seats: Seats, schedule: Schedule, given: Mapping[Any, Any] | None = None
) -> Emitter:
    """Return the emitter of an outermost pass."""
    return Emitter(target, seats, schedule, target.plan.uniform, ChainMap(dict(given or {})))


class Emitter(Access):
    """Emits the nodes of one pass."""

    def run(self, roots: Sequence[Node]) -> list[Value]:
        """Emit the schedule, and return the values of some of its roots."""
        self.emit(self.schedule.steps)
        return [self.value(root) for root in roots]

    def update(self, changes: Mapping[Node, Node], put: Callable[[Node, Value], None]) -> None:
        """Emit a step. Each input's next value is `put` once it is known, to free its register."""
        latches = self.schedule.latches(changes) if self.lanes.width > 1 else {}
        waiting = {old: new for old, new in changes.items() if old not in latches}
        later = set(latches.values())
        for step in [*(x for x in self.schedule.steps if x not in later), None]:
            self.emit([] if step is None else [step])
            for old in [old for old, new in waiting.items() if step is None or new is step]:
                readers = self.schedule.users[old]
                if old in set(waiting.values()) or any(x not in self.known for x in readers):
                    self.value(old)  # Read it before it is overwritten.
                put(old, self.value(waiting.pop(old)))
        self._latch(latches, put)

    def _latch(self, latches: Mapping[Node, Node], put: Callable[[Node, Value], None]) -> None:
        for old in (x for new in latches.values() for x in new.args[:2] if x in latches):
            self.value(old)  # One latch may take another's old value.
        for condition in dict.fromkeys(new.args[0] for new in latches.values()):
            anyone = self.code.value(f"icmp ne i64 {self.meeting([(condition, True)])}, 0")
            with self.code.when(anyone), self._scope():
                for old, new in latches.items():
                    if new.args[0] is condition:
                        put(old, self._node(new))

    def emit(self, steps: Iterable[Node | Branch]) -> None:
        ties = self._ties
        for step in steps:
            if isinstance(step, Branch):
                self._branch(step)
            elif not (self._is_given(step) or self.is_uniform(step) or step in self.known):
                self.known[step] = self._node(step)
                if ties:
                    ties.after(step, self.known)
                if step in self.schedule.conditions and self.lanes.width > 1:
                    self._note_bits(step)

    @functools.cached_property
    def _ties(self) -> Ties | None:
        across = self.lanes.width > 1 and not self.seats.along
        short = len(self.schedule.nodes) <= MOST_TIED
        wanted = across and short and self.plan.constraint
        return Ties(self.lanes, self.plan.constraint) if wanted else None

    def _is_given(self, node: Node) -> bool:
        return node.op == "input" or node in self.target.kept

    def _note_bits(self, condition: Node) -> None:
        """Take a branch's bits at once. Behind a queue of vectors, a wrong guess shows late."""
        if any(branch.guard[0] is condition for branch in self.target.postponed):
            return
        slot = self.code.slot("i64")
        self.code.do(f"store volatile i64 {self.lanes.bits(self.value(condition))}, ptr {slot}")
        self.known["bits", condition] = slot

    def _node(self, node: Node) -> Value:
        if node.op == "load":
            return self.load(node)
        if node.op == "store":
            self.store(node)
        if node.op == "loop":
            self._loop(node)
        if node.dtype == MEMORY:
            return ()
        compute = functools.partial(self.register.compute, node)
        return self.lanes.each(compute, *map(self.value, node.args))

    def meeting(self, guards: Iterable[Guard]) -> str:
        """Return the bits of the live lanes that meet all the guards."""
        bits = self.seats.alive
        for condition, wanted in guards:
            if slot := self.known.get(("bits", condition)):
                these = self.code.load("i64", slot, volatile=True)
            else:
                these = self.lanes.bits(self.value(condition))
            these = these if wanted else self.code.value(f"xor i64 {these}, -1")
            bits = self.code.value(f"and i64 {bits}, {these}")
        return bits

    def _either_way(
        self,
        bits: str,
        crowd: float,
        seldom: bool,
        across: Callable[[], None],
        singly: Callable[[], None],
    ) -> None:
        """Do work for the lanes in `bits`: `across` them if there are `crowd` or more."""
        code, width = self.code, self.lanes.width
        with code.when(code.value(f"icmp ne i64 {bits}, 0")):
            if width == 1 or self.seats.along or crowd <= (FEW_LANES if seldom else width):
                ways = [("true", across)]
            elif crowd > width / 2:
                ways = [("true", singly)]
            else:
                count = code.call("i64", "llvm.ctpop.i64", ("i64", bits))
                many = code.value(f"icmp uge i64 {count}, {round(crowd)}")
                ways = [(many, across), (code.value(f"xor i1 {many}, true"), singly)]
            for condition, work in ways:
                with code.when(condition), self._scope():
                    work()

    @contextlib.contextmanager
    def _scope(self) -> Iterator[None]:
        """Forget afterwards what is computed in code that may not run."""
        self.known = self.known.new_child()
        yield
        self.known = self.known.parents

    @contextlib.contextmanager
    def _each_lane(
        self, bits: str, guard: Guard, needed: Iterable[Node], slots: Slots
    ) -> Iterator[tuple[Emitter, Slots]]:
        """Repeat for lanes that meet a guard. Yields one that knows `needed`, and its slots."""
        lanes, single = self.lanes, Lanes(self.single)
        needed = self.plan.to_pass(needed)
        same = {x: (self.scalar(x),) for x in needed if x in self.uniform}
        same[guard[0]] = (self.single.constant(BOOL.type(guard[1])),)
        spilled = {x: lanes.slot(x.dtype, self.value(x)) for x in needed if x not in same}
        rows = self.seats.row_slot or lanes.slot(INDEX, self.seats.row)
        with lanes.each_lane(bits) as lane:

            def own(slots: Slots) -> Slots:
                return {x: self.code.element(scalar_type(x.dtype), slots[x], lane) for x in slots}

            given = same | {x: single.get(slot, x.dtype) for x, slot in own(spilled).items()}
            row = single.get(self.code.element("i32", rows, lane), INDEX)
            seats = Seats(single, row, (self.code.value(f"trunc i64 {lane} to i32"),), "1")
            yield Emitter(self.target, seats, self.schedule, (), ChainMap(given)), own(slots)

    def _branch(self, branch: Branch) -> None:
        if all(map(self.is_uniform, branch.nodes())):
            return
        if branch in self.target.postponed:
            self.target.postponed[branch](self)
            self.known.update({x: () for x in branch.nodes() if x.dtype == MEMORY})
            return
        leaving = [x for x in branch.escaping if not (self._is_given(x) or self.is_uniform(x))]
        # A skipped value may still be computed on, so it must lie within its bounds.
        slots = {
            x: self.lanes.slot(x.dtype, self.value(x.graph.constant(x.low, x.dtype)))
            for x in leaving
            if x.dtype != MEMORY
        }
        bits, inside = self.meeting([branch.guard]), dict.fromkeys(branch.nodes())

        def work(emitter: Emitter, slots: Slots) -> None:
            emitter.emit(branch.steps)
            for node, slot in slots.items():
                emitter.lanes.put(slot, node.dtype, emitter.value(node))

        def singly() -> None:
            needed = [*self.schedule.needed_by(branch), *filter(self._is_given, inside)]
            with self._each_lane(bits, branch.guard, needed, slots) as (emitter, own):
                work(emitter, own)

        crowd = self.plan.crowd(inside, self.schedule) if self.lanes.width > 1 else 0
        self._either_way(bits, crowd, True, lambda: work(self, slots), singly)
        self.known.update(
            {x: self.lanes.get(slots[x], x.dtype) if x in slots else () for x in leaving}
        )

    def _loop(self, node: Node) -> None:
        loop: Loop = node.detail
        initial = dict(zip(loop.carried, node.args, strict=False))
        results = {loop.carried[x.detail[2]]: x for x in self.schedule.users[node]}
        slots = {
            x: self.lanes.slot(x.dtype, self.value(initial[x]))
            for x in results
            if x.dtype != MEMORY
        }
        guards = self.schedule.guards[node]
        bits = self.meeting([(node.args[0], True), *guards])

        def singly() -> None:
            with self._each_lane(bits, (node.args[0], True), node.args, slots) as (emitter, own):
                emitter._turns(loop, initial, own, "1")

        crowd = self.plan.loop_crowd(loop) if self.lanes.width > 1 else 0
        seldom = bool(guards) or not self.is_uniform(node.args[0])
        self._either_way(
            bits, crowd, seldom, lambda: self._turns(loop, initial, slots, bits), singly
        )
        for x, result in results.items():
            self.known[result] = self.lanes.get(slots[x], x.dtype) if x in slots else ()

    def _turns(self, loop: Loop, initial: Mapping[Node, Node], slots: Slots, entering: str) -> None:
        """Run a loop that some lane enters, and leave its results in `slots`."""
        for x in loop.outside:
            if x.dtype != MEMORY:
                (self.scalar if self.is_uniform(x) else self.value)(x)
        self.find_rows(loop)
        if self.lanes.width == 1 and self.plan.runs_along(loop):
            self._along(loop)
        else:
            self._across(loop, initial, slots, entering)

    def _across(
        self, loop: Loop, initial: Mapping[Node, Node], slots: Slots, entering: str
    ) -> None:
        code, lanes, single = self.code, self.lanes, Lanes(self.single)
        flag, go = loop.carried[0], loop.following[0]
        following = dict(zip(loop.carried, loop.following, strict=True))
        numbers = [x for x in loop.carried[1:] if x.dtype != MEMORY]
        same = {
            x: single.variable(x.dtype, (self.scalar(initial[x]),))
            for x in numbers
            if x in self.uniform
        }
        held = {
            x: lanes.variable(x.dtype, self.value(initial[x]))
            for x in numbers
            if x in slots or x not in same
        }
        in_step = lanes.width == 1 or self.is_uniform(go)
        active = self.seats.active
        if lanes.width > 1 and not (in_step and self.is_uniform(initial[flag])):
            active = lanes.both(self.value(initial[flag]), active)
        staying = () if in_step or active is None else lanes.variable(BOOL, active)

        def turn(mask: Value | None, alive: str, rows: Mapping[Any, list[Value]]) -> Emitter:
            now = {x: lanes.read(variable, x.dtype) for x, variable in held.items()}
            known = self.known.new_child({x: now[x] for x in now if x not in same})
            known.update({("scalar", x): single.read(same[x], x.dtype)[0] for x in same})
            known.update({flag: self.value(flag.graph.true), ("scalar", flag): "true", **rows})
            seats = dataclasses.replace(self.seats, alive=alive, active=mask)
            body = Emitter(self.target, seats, schedule_of(loop), self.uniform, known)
            for x, new in zip(held, body.run([following[x] for x in held]), strict=True):
                # A lane that has left keeps its results. The rest only have to stay in bounds.
                kept = lanes.select(x.dtype, mask, new, now[x]) if mask and x in slots else new
                lanes.assign(held[x], x.dtype, kept)
            for x, variable in same.items():
                single.assign(variable, x.dtype, (body.scalar(following[x]),))
            return body

        def among(mask: Value | None) -> str:
            return code.value(f"and i64 {entering}, {lanes.bits(mask)}") if mask else entering

        loads = self.plan.walking_loads(loop) if lanes.register.lanes >= CHUNK else []
        left = (loop.count or 0) % CHUNK
        if loads:
            with code.counting((loop.count or 0) // CHUNK):
                rows: dict[Any, list[Value]] = {("row", x): [] for x in loads}
                for _ in range(CHUNK):
                    turn(active, among(active), rows)
        if left or not loads:
            with code.forever() as done:
                mask = lanes.read(staying, BOOL) or active
                alive = among(mask)
                code.leave_if(code.value(f"icmp eq i64 {alive}, 0") if staying else "false", done)
                body = turn(mask, alive, {})
                if staying:
                    lanes.assign(staying, BOOL, lanes.both(body.value(go), mask))
                else:
                    code.leave_if(code.value(f"xor i1 {body.scalar(go)}, true"), done)
        for x, slot in slots.items():
            lanes.put(slot, x.dtype, lanes.read(held[x], x.dtype))

    def _along(self, loop: Loop) -> None:
        """Fill one run's tables a register at a time, and the remainder with shorter ones."""
        narrowest = min(x.detail[0].dtype.itemsize for x in loop.carried[2:])
        first, size, count = 0, self.plan.along * 4 // min(narrowest, 4), loop.count or 0
        while first < count:
            if turns := (count - first) // size:
                self._stretch(loop, first, size, turns)
            first, size = first + turns * size, size // 2

    def _stretch(self, loop: Loop, first: int, size: int, turns: int) -> None:
        flag, counter, code = *loop.carried[:2], self.code
        outside = [x for x in loop.outside if x.dtype != MEMORY]
        known = ChainMap[Any, Any]({("scalar", x): self.scalar(x) for x in outside})
        known["scalar", flag] = "true"
        lanes = Lanes(register := Register(code, size, size > 1 and self.plan.wide_masks))
        seats = Seats(lanes, self.seats.row, (), "-1", along=loop)
        body = Emitter(self.target, seats, schedule_of(loop), {flag, *outside}, known)
        # LLVM would leave in the loop much of the work of spreading these, and the counter.
        for x in outside:
            body.value(x)
        ramp = lanes.variable(INDEX, (register.ramp(str(first)),))
        with code.counting(turns) as turn:
            start = code.value(f"add i32 {code.value(f'mul i32 {turn}, {size}')}, {first}")
            known["scalar", counter], known[counter] = start, lanes.read(ramp, INDEX)
            body.run([])
            operands = f"{known[counter][0]}, {register.constant(INDEX.type(size))}"
            lanes.assign(ramp, INDEX, (code.value(f"add {register.type(INDEX)} {operands}"),))
