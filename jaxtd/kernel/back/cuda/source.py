"""The GPU's outer loop: a thread takes one run from a queue and steps it for a slice."""

from jaxtd.kernel.back.cuda.layout import THREADS, Placement
from jaxtd.kernel.back.emitter import Emitter, emitter
from jaxtd.kernel.back.instructions import Register
from jaxtd.kernel.back.lanes import Lanes, Value
from jaxtd.kernel.back.llvm import Function, scalar_type
from jaxtd.kernel.back.plan import Plan
from jaxtd.kernel.back.values import Seats, Target
from jaxtd.kernel.front.program import Lane, deep_recursion
from jaxtd.kernel.middle.nodes import Buffer, Node
from jaxtd.kernel.middle.schedule import Schedule

SHARED_MEMORY = "@tables = external addrspace(3) global [0 x i8], align 16"


def source(traced: Lane, layout: Placement) -> str:
    """Return the LLVM module of `kernel(*buffers, queue, unfinished, length, ticks)`.

    Thread k steps row `queue[k]` at most `ticks` times, and sets the byte `unfinished[k]`.
    """
    names = [*(f"buffer{k}" for k in range(len(traced.buffers))), "queue", "unfinished"]
    pointers = ", ".join(f"ptr addrspace(1) noalias %{name}" for name in names)
    header = f"define ptx_kernel void @kernel({pointers}, i64 %length, i64 %ticks) nounwind"
    with deep_recursion():
        return SHARED_MEMORY + "\n" + _Thread(traced, layout).code.text(header)


class _Thread:
    def __init__(self, traced: Lane, layout: Placement) -> None:
        self.traced, self.layout, self.code = traced, layout, Function()
        code = self.code
        self.lanes = Lanes(Register(code, 1))
        thread, block = self._index("tid"), self._index("ctaid")
        turn = code.value(f"add i64 {code.value(f'mul i64 {block}, {THREADS}')}, {thread}")
        with code.when(code.value(f"icmp ult i64 {turn}, %length")):
            queued = code.load("i32", code.element("i32", self._global("queue"), turn))
            row = code.value(f"zext i32 {queued} to i64")
            self.rows = {x: self._row(k, x, row) for k, x in enumerate(traced.buffers)}
            shared = code.value("addrspacecast ptr addrspace(3) @tables to ptr")
            self.columns = {
                x: code.element(scalar_type(x.dtype), code.element("i8", shared, str(at)), thread)
                for x, at in layout.staged.items()
            }
            byte = code.value(f"zext i1 {self._run()} to i8")
            code.store("i8", byte, code.element("i8", self._global("unfinished"), turn))
        code.do("ret void")

    def _run(self) -> str:
        """Step the thread's run, and return whether it is still running."""
        code, lanes, traced, layout = self.code, self.lanes, self.traced, self.layout
        kept = [x for x in traced.buffers if x in layout.staged and not traced.is_scratch(x)]
        for buffer in kept:
            self._copy(buffer, inward=True)
        self.held = {
            x: lanes.slot(x.dtype, lanes.get(self._home(x), x.dtype)) for x in traced.inputs()
        }
        fixed = dict(
            zip(layout.hoisted, self._emitter(layout.hoisted, {}).run(layout.hoisted), strict=True)
        )

        ticks = code.slot("i64", "%ticks")
        with code.forever() as stopped:
            ((going,),) = self._emitter([traced.running], fixed).run([traced.running])
            left = code.load("i64", ticks)
            spent = code.value(f"icmp eq i64 {left}, 0")
            code.leave_if(code.value(f"select i1 {going}, i1 {spent}, i1 true"), stopped)
            code.store("i64", code.value(f"sub i64 {left}, 1"), ticks)
            values = self._emitter(traced.roots(), fixed).run(list(traced.changes.values()))
            for node, value in zip(traced.changes, values, strict=True):
                lanes.put(self.held[node], node.dtype, value)

        for node in traced.changes:
            lanes.put(self._home(node), node.dtype, self._input(node))
        for buffer in kept:
            if buffer in layout.written:
                self._copy(buffer, inward=False)
        return going

    def _emitter(self, roots: list[Node], given: dict[Node, Value]) -> Emitter:
        # With row 0, positions count from the start of the thread's own row.
        target, seats = (
            Target(Plan(), self._address, self._input),
            Seats(self.lanes, ("0",), (), "1"),
        )
        return emitter(target, seats, Schedule(roots, given), given)

    def _copy(self, buffer: Buffer, inward: bool) -> None:
        """Copy a table between its row in global memory and its column in shared memory."""
        code, type_ = self.code, scalar_type(buffer.dtype)
        with code.counting(buffer.size) as position:
            row, column = self._in_row(buffer, position, 0), self._address(buffer, position, 0)
            origin, target = (row, column) if inward else (column, row)
            code.store(type_, code.load(type_, origin), target)

    def _input(self, node: Node) -> Value:
        return self.lanes.get(self.held[node], node.dtype)

    def _home(self, node: Node) -> str:
        buffer, element = node.detail
        return self._in_row(buffer, "0", element)

    def _address(self, buffer: Buffer, position: str, offset: int) -> str:
        if buffer not in self.columns:
            return self._in_row(buffer, position, offset)
        every_thread = f"[{THREADS} x {scalar_type(buffer.dtype)}]"
        return self.code.entry(every_thread, self.columns[buffer], position, offset)

    def _in_row(self, buffer: Buffer, position: str, offset: int) -> str:
        return self.code.entry(scalar_type(buffer.dtype), self.rows[buffer], position, offset)

    def _row(self, number: int, buffer: Buffer, row: str) -> str:
        whole = f"[{buffer.size} x {scalar_type(buffer.dtype)}]"
        base = self._global(f"buffer{number}")
        return self.code.element(whole, base, row) if buffer.per_run else base

    def _global(self, parameter: str) -> str:
        return self.code.value(f"addrspacecast ptr addrspace(1) %{parameter} to ptr")

    def _index(self, register: str) -> str:
        index = self.code.call("i32", f"llvm.nvvm.read.ptx.sreg.{register}.x")
        return self.code.value(f"zext i32 {index} to i64")
