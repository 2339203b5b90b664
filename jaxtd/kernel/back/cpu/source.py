"""The CPU's outer loop: lanes take runs from a queue, and swap them for new ones as they end."""

import numpy as np

from jaxtd.kernel.back.cpu.backlog import LENGTH, Backlog, can_wait
from jaxtd.kernel.back.cpu.ring import Ring
from jaxtd.kernel.back.cpu.widths import turn_for
from jaxtd.kernel.back.emitter import emitter
from jaxtd.kernel.back.host import Cpu
from jaxtd.kernel.back.instructions import Register
from jaxtd.kernel.back.lanes import Lanes
from jaxtd.kernel.back.llvm import Function, scalar_type
from jaxtd.kernel.back.lookups import copy_column
from jaxtd.kernel.back.plan import Plan
from jaxtd.kernel.back.values import Seats, Target
from jaxtd.kernel.front.program import Lane, deep_recursion
from jaxtd.kernel.middle.nodes import INDEX, Buffer, Node, buffer_of
from jaxtd.kernel.middle.schedule import Branch, Schedule

CACHE_LINE = 64
HEADER = (
    "define i64 @kernel(ptr noalias %buffers, ptr noalias %queue, i64 %length, i32 %spare, "
    "i64 %ticks, ptr noalias %interleaved) "
    'nounwind "min-legal-vector-width"="512"'
)


def source(traced: Lane, cpu: Cpu, width: int) -> tuple[str, int]:
    """Return the LLVM module of a loop `width` lanes wide, and the bytes that it interleaves."""
    with deep_recursion():
        driver = _Driver(traced, cpu, width)
    return driver.code.text(HEADER), driver.room


class _Driver:
    def __init__(self, traced: Lane, cpu: Cpu, width: int) -> None:
        self.traced, self.code = traced, Function()
        code, per_register = self.code, min(width, cpu.lanes)
        register = Register(code, per_register, width > 1 and not cpu.mask_registers)
        self.lanes = lanes = Lanes(register, width // per_register)
        self.bases = {
            buffer: code.load("ptr", code.element("ptr", "%buffers", str(k)))
            for k, buffer in enumerate(traced.buffers)
        }
        plan = Plan(
            per_register,
            lanes.count,
            cpu.lanes,
            not cpu.mask_registers,
            cpu.avx512,
            cpu.constraint(per_register),
        )
        plan = plan.fitted_to([traced.test, traced.step])
        self.room = 0
        self.homes: dict[Buffer, str] = {}
        """The rows of those interleaved buffers that outlast a step."""
        for buffer in (x for x in traced.buffers if x in plan.interleaved):
            if not traced.is_scratch(buffer):
                self.homes[buffer] = self.bases[buffer]
            self.bases[buffer] = code.element("i8", "%interleaved", str(self.room))
            self.room += -(-buffer.bytes * width // CACHE_LINE) * CACHE_LINE
        self.forwarded = {
            load: value
            for load, value in traced.forwarded.items()
            if width > 1 and buffer_of(load.args[0]) not in plan.interleaved
        }
        self.target = Target(plan, self._address, self._input, self.forwarded)
        alone = Seats(Lanes(Register(code, 1)), ("0",), ("0",), "1")
        once = emitter(self.target._replace(plan=Plan()), alone, Schedule(plan.fixed))
        values = zip(plan.fixed, once.run(plan.fixed), strict=True)
        fixed = {x: alone.lanes.slot(x.dtype, value) for x, value in values}
        wanted = dict.fromkeys(plan.lookups.values())
        columns = {column: copy_column(code, self._address, column) for column in wanted}
        branches = [x for x in traced.step.steps if isinstance(x, Branch)]
        waiting = [x for x in branches if can_wait(x, traced, plan)]
        self.backlogs = [Backlog(x, traced.step, plan, lanes) for x in waiting]
        postponed = {each.branch: each.add for each in self.backlogs}
        self.target = self.target._replace(columns=columns, fixed=fixed, postponed=postponed)
        self.held = {node: lanes.slot(node.dtype) for node in [*traced.inputs(), *self.forwarded]}
        self.rows = lanes.slot(INDEX, (register.splat("i32", "%spare"),) * lanes.count)
        self.queue = Ring(code, "%queue", "%length")
        self.alive, self.ticks = code.slot("i64", "0"), code.slot("i64", "%ticks")
        self._loop()
        code.do(f"ret i64 {self.queue.extent()}")

    def _loop(self) -> None:
        code, lanes = self.code, self.lanes
        changes = self.traced.changes | self.forwarded
        leaving = code.slot("i64", str(np.uint64(2**lanes.width - 1).view(np.int64)))
        with code.forever() as finished:
            with lanes.each_lane(code.load("i64", leaving)) as lane:
                self._take_next(lane)
            alive, row = code.load("i64", self.alive), lanes.get(self.rows, INDEX)
            code.leave_if(code.value(f"icmp eq i64 {alive}, 0"), finished)
            firsts = range(0, lanes.width, lanes.register.lanes)
            columns = tuple(lanes.register.ramp(str(k)) for k in firsts)
            seats = Seats(lanes, row, columns, alive, row_slot=self.rows)
            turn_end = self._turn_end()

            with code.forever() as someone_stopped:
                test = emitter(self.target, seats, self.traced.test)
                going = lanes.bits(test.run([self.traced.running])[0])
                ticks = code.load("i64", self.ticks)
                in_turn = code.value(f"icmp ne i64 {ticks}, {turn_end}")
                staying = code.value(f"select i1 {in_turn}, i64 {going}, i64 0")
                stopped = code.value(f"and i64 {alive}, {code.value(f'xor i64 {staying}, -1')}")
                code.leave_if(self._any(stopped), someone_stopped)
                code.store("i64", code.value(f"sub i64 {ticks}, 1"), self.ticks)
                emitter(self.target, seats, self.traced.step).update(changes, self._put)
                for backlog in self.backlogs:
                    backlog.clear(self.target, LENGTH)

            for backlog in self.backlogs:
                backlog.clear(self.target, 1)
            with lanes.each_lane(stopped) as lane:
                self._put_back(lane, going)
            code.store("i64", stopped, leaving)

    def _turn_end(self) -> str:
        """Return the ticks that will be left when the lanes give up their runs.

        The last runs take turns. Else a few would start late, and leave most lanes idle.
        """
        code, emit = self.code, self.code.value
        others = emit(f"sub i64 {self.queue.count()}, 1")
        few = emit(f"icmp ult i64 {others}, {self.lanes.width - 1}")
        ticks, turn = code.load("i64", self.ticks), str(turn_for(self.traced))
        soon = code.call("i64", "llvm.usub.sat.i64", ("i64", ticks), ("i64", turn))
        return emit(f"select i1 {few}, i64 {soon}, i64 0")

    def _take_next(self, lane: str) -> None:
        """Give a lane the next run, or the spare row if runs or ticks have run out."""
        code = self.code
        bit = code.value(f"shl i64 1, {lane}")
        others = code.value(
            f"and i64 {code.load('i64', self.alive)}, {code.value(f'xor i64 {bit}, -1')}"
        )
        own_row = code.element("i32", self.rows, lane)
        code.store("i64", others, self.alive)
        code.store("i32", "%spare", own_row)
        more = self._any(self.queue.count())
        with code.when(code.value(f"and i1 {more}, {self._any(code.load('i64', self.ticks))}")):
            code.store("i32", self.queue.pop(), own_row)
            code.store("i64", code.value(f"or i64 {others}, {bit}"), self.alive)
        row = code.load("i32", own_row)
        for node in self.traced.inputs():
            type_, in_lane, at_home = self._places(node, lane, row)
            code.store(type_, code.load(type_, at_home), in_lane)
        for buffer in self.homes:
            self._copy(buffer, lane, row, inward=True)
        self._load_ahead(lane, row)

    def _load_ahead(self, lane: str, row: str) -> None:
        """Do for a lane's first step the loads that later ones are handed."""
        single, loads = Lanes(Register(self.code, 1)), list(self.forwarded)

        def own(node: Node) -> str:
            return self.code.element(scalar_type(node.dtype), self.held[node], lane)

        target = Target(Plan(), self._address, lambda node: single.get(own(node), node.dtype))
        values = emitter(target, Seats(single, (row,), (), "1"), Schedule(loads)).run(loads)
        for load, value in zip(loads, values, strict=True):
            single.put(own(load), load.dtype, value)

    def _put_back(self, lane: str, going: str) -> None:
        code = self.code
        row = code.load("i32", code.element("i32", self.rows, lane))
        for node in self.traced.changes:
            type_, in_lane, at_home = self._places(node, lane, row)
            code.store(type_, code.load(type_, in_lane), at_home)
        written = {buffer_of(x) for x in self.traced.effects if x.op != "memory"}
        for buffer in filter(written.__contains__, self.homes):
            self._copy(buffer, lane, row, inward=False)
        with code.when(
            self._any(code.value(f"and i64 {going}, {code.value(f'shl i64 1, {lane}')}"))
        ):
            self.queue.push(row)

    def _copy(self, buffer: Buffer, lane: str, row: str, inward: bool) -> None:
        """Copy a table between a run's row and a lane's column."""
        code, type_ = self.code, scalar_type(buffer.dtype)
        in_row = code.element(f"[{buffer.size} x {type_}]", self.homes[buffer], row, "i32")
        in_column = code.element(type_, self.bases[buffer], lane)
        with code.counting(buffer.size) as k:
            at_home = code.element(type_, in_row, k, "i32")
            in_lane = code.element(f"[{self.lanes.width} x {type_}]", in_column, k, "i32")
            origin, target = (at_home, in_lane) if inward else (in_lane, at_home)
            code.store(type_, code.load(type_, origin), target)

    def _places(self, node: Node, lane: str, row: str) -> tuple[str, str, str]:
        """Return an input's type, its address in a lane, and its address in the run's row."""
        (buffer, element), type_ = node.detail, scalar_type(node.dtype)
        at_home = self._address(buffer, self.code.value(f"mul i32 {row}, {buffer.size}"), element)
        return type_, self.code.element(type_, self.held[node], lane), at_home

    def _input(self, node: Node) -> tuple[str, ...]:
        # The state far outgrows the registers. Volatile leaves it on the stack, where
        # LLVM would otherwise copy it to and fro on every step.
        return self.lanes.get(self.held[node], node.dtype, volatile=True)

    def _put(self, node: Node, value: tuple[str, ...]) -> None:
        self.lanes.put(self.held[node], node.dtype, value)

    def _address(self, buffer: Buffer, position: str, offset: int) -> str:
        return self.code.entry(scalar_type(buffer.dtype), self.bases[buffer], position, offset)

    def _any(self, bits: str) -> str:
        return self.code.value(f"icmp ne i64 {bits}, 0")
