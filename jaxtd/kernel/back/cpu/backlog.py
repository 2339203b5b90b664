"""Stores that no step reads, such as records, queued up and done many at a time.

Done at once, they would cost a wrong guess at nearly every step, at how many lanes have one.
"""

from collections import ChainMap

from jaxtd.kernel.back.emitter import Emitter
from jaxtd.kernel.back.instructions import Register
from jaxtd.kernel.back.lanes import Lanes
from jaxtd.kernel.back.llvm import scalar_type
from jaxtd.kernel.back.plan import Plan
from jaxtd.kernel.back.values import Seats, Target
from jaxtd.kernel.front.program import Lane
from jaxtd.kernel.middle.nodes import BOOL, INDEX, Node, buffer_of
from jaxtd.kernel.middle.schedule import Branch, Schedule

LENGTH = 128
MOST_VALUES = 12
BUSY_STEPS = 6
"""After a store, lanes are queued for this many steps without asking whether any has one."""


def can_wait(branch: Branch, traced: Lane, plan: Plan) -> bool:
    """Return whether a branch only writes, to buffers that nothing else in the loop touches."""
    nodes, step = set(branch.nodes()), traced.step
    if (
        branch.escaping
        or plan.wide_masks  # Only a processor with mask registers packs lanes quickly.
        or plan.lanes == 1
        or len(plan.to_pass(step.needed_by(branch))) > MOST_VALUES
    ):
        return False
    versions = [
        x.args[0] for x in nodes if x.op in ("load", "store") and buffer_of(x.args[0]).per_run
    ]
    return not any(x.op == "loop" for x in nodes) and all(
        (x in nodes or x.op == "memory")
        and all(user.op == "store" and user in nodes for user in step.users[x])
        and not (traced.test.users[x] or buffer_of(x) in plan.interleaved)
        for x in versions
    )


class Backlog:
    """The values that a branch needs, for each lane that has taken it since the last `clear`."""

    def __init__(self, branch: Branch, schedule: Schedule, plan: Plan, lanes: Lanes) -> None:
        self.branch, self.schedule, self.lanes = branch, schedule, lanes
        self.code = code = lanes.register.code
        nodes = [x for x in plan.to_pass(schedule.needed_by(branch)) if x is not branch.guard[0]]
        room = LENGTH + lanes.width
        self.queues = {x: code.slot(f"[{room} x {scalar_type(x.dtype)}]") for x in nodes}
        self.rows = code.slot(f"[{room} x i32]")
        self.length, self.history = code.slot("i32", "0"), code.slot("i64", "0")

    def add(self, emitter: Emitter) -> None:
        """Queue the lanes that meet the branch's guard."""
        code, register, emit = self.code, self.lanes.register, self.code.value
        columns = [(INDEX, emitter.seats.row, self.rows)]
        columns += [(x.dtype, emitter.value(x), queue) for x, queue in self.queues.items()]
        bits = emitter.meeting([self.branch.guard])
        now = emit(f"zext i1 {emit(f'icmp ne i64 {bits}, 0')} to i64")
        earlier = emit(f"shl i64 {code.load('i64', self.history)}, 1")
        history = emit(f"and i64 {emit(f'or i64 {earlier}, {now}')}, {2**BUSY_STEPS - 1}")
        code.store("i64", history, self.history)
        with code.when(emit(f"icmp ne i64 {history}, 0")):
            length, count = code.load("i32", self.length), f"i{register.lanes}"
            for k in range(self.lanes.count):
                own = emit(f"trunc i64 {emit(f'lshr i64 {bits}, {k * register.lanes}')} to {count}")
                flags = emit(f"bitcast {count} {own} to {register.of('i1')}")
                for dtype, value, queue in columns:
                    packed = register.pack(dtype, flags, value[k])
                    place = code.element(scalar_type(dtype), queue, length, "i32")
                    code.store(register.of(scalar_type(dtype)), packed, place, dtype.itemsize)
                added = code.call(
                    "i32", "llvm.ctpop.i32", ("i32", emit(f"zext {count} {own} to i32"))
                )
                length = emit(f"add i32 {length}, {added}")
            code.store("i32", length, self.length)

    def clear(self, target: Target, least: int) -> None:
        """Do the branch for all that is queued, in order, if there is `least` or more."""
        code, single = self.code, Lanes(Register(self.code, 1))
        length, (condition, wanted) = code.load("i32", self.length), self.branch.guard
        with code.when(code.value(f"icmp uge i32 {length}, {least}")):
            code.store("i32", "0", self.length)
            with code.counting(length) as k:

                def queued(node: Node, queue: str) -> tuple[str, ...]:
                    return single.get(
                        code.element(scalar_type(node.dtype), queue, k, "i32"), node.dtype
                    )

                known = {x: queued(x, queue) for x, queue in self.queues.items()}
                known[condition] = (single.register.constant(BOOL.type(wanted)),)
                row = single.get(code.element("i32", self.rows, k, "i32"), INDEX)
                seats = Seats(single, row, (), "1")
                Emitter(target, seats, self.schedule, (), ChainMap(known)).emit(self.branch.steps)
