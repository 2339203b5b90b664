"""Filling a kernel's prepared buffers. The CPU does this for any device."""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jaxtd.kernel.back.emitter import emitter
from jaxtd.kernel.back.host import Cpu, MachineCode
from jaxtd.kernel.back.instructions import Register
from jaxtd.kernel.back.lanes import Lanes, Value
from jaxtd.kernel.back.llvm import Function, scalar_type
from jaxtd.kernel.back.plan import Plan
from jaxtd.kernel.back.values import Seats, Target
from jaxtd.kernel.front.program import Lane, deep_recursion
from jaxtd.kernel.middle.nodes import Buffer, Node, buffer_of, buffers_in
from jaxtd.kernel.middle.schedule import Schedule

HEADER = "define void @kernel(ptr noalias %buffers, i32 %count) nounwind"
"""It prepares so many runs, or with a count of 0 what they share."""

Contents = dict[Buffer, np.ndarray]


class Preparation:
    """The work that a traced loop leaves to be done before its first step, as machine code."""

    def __init__(self, traced: Lane, cpu: Cpu) -> None:
        self._traced, self._buffers = traced, list(buffers_in(traced.preparation))
        self._results = [x for x in map(buffer_of, traced.preparation) if x in traced.buffers]
        self._shared: tuple[Any, Contents] = None, {}
        """The bytes of the latest shared leaves, and what was made from them."""
        if self._results:
            with deep_recursion():
                text = self._source(cpu)
            self._code = MachineCode(text, cpu, None, ctypes.c_void_p, ctypes.c_int32)

    def for_runs(self, count: int, own: Sequence[Any]) -> Callable[[Sequence[Any]], Contents]:
        """Return a function from the shared leaves to the buffers that they make out of date.

        `own` are the leaves of the runs' inputs and state.
        """
        last: list[Any] | None = None

        def renewed(shared: Sequence[Any]) -> Contents:
            nonlocal last
            pairs = zip(self._traced.buffers, [*shared, *own], strict=False)
            given = {buffer: leaf for buffer, leaf in pairs if buffer in self._buffers}
            if last is not None and all(map(_same, given.values(), last, strict=True)):
                return {}
            last = list(given.values())
            return self._fill(given, count) if self._results and count else {}

        return renewed

    def _fill(self, given: dict[Buffer, Any], count: int) -> Contents:
        arrays = {x: np.ascontiguousarray(leaf, x.dtype) for x, leaf in given.items()}
        key = [array.tobytes() for x, array in arrays.items() if not x.per_run]
        for x in self._buffers:
            if x not in given:
                rows = count if self._has_rows(x) else 1
                arrays[x] = np.zeros((rows, x.size), x.dtype) if x.data is None else x.data
        latest, made = self._shared
        if key != latest:
            self._run(arrays, 0)
            made = {x: array for x, array in arrays.items() if not (x.per_run or x in given)}
            self._shared = key, made
        self._run(arrays := arrays | made, count)
        return {x: arrays[x] for x in self._results}

    def _run(self, arrays: Contents, count: int) -> None:
        pointers = np.array([arrays[x].ctypes.data for x in self._buffers], np.uintp)
        self._code(pointers.ctypes.data, count)

    def _has_rows(self, buffer: Buffer) -> bool:
        """Runs are prepared one after another, so they share what no step will read."""
        given = self._traced.buffers[: self._traced.given]
        return buffer.per_run and (buffer in given or buffer in self._results)

    def _source(self, cpu: Cpu) -> str:
        code = Function()
        lanes = Lanes(Register(code, 1))
        bases = {
            x: code.load("ptr", code.element("ptr", "%buffers", str(k)))
            for k, x in enumerate(self._buffers)
        }

        def address(buffer: Buffer, position: str, offset: int) -> str:
            return code.entry(scalar_type(buffer.dtype), bases[buffer], position, offset)

        def leaf(node: Node) -> Value:
            return lanes.get(address(node.detail[0], "0", node.detail[1]), node.dtype)

        def fill(per_run: bool) -> None:
            plan = Plan(along=cpu.lanes, wide_masks=not cpu.mask_registers)
            target, seats = Target(plan, address, leaf), Seats(lanes, ("0",), (), "1")
            for version in self._traced.preparation:
                if buffer_of(version).per_run == per_run:
                    emitter(target, seats, Schedule([version])).run([])

        with code.when(code.value("icmp eq i32 %count, 0")):
            fill(per_run=False)
        with code.when(code.value("icmp ne i32 %count, 0")), code.counting("%count") as row:
            for x in filter(self._has_rows, self._buffers):
                whole = f"[{x.size} x {scalar_type(x.dtype)}]"
                bases[x] = code.element(whole, bases[x], row, "i32")
            fill(per_run=True)
        code.do("ret void")
        return code.text(HEADER)


def _same(a: Any, b: Any) -> bool:
    """Numbers are made anew for each slice, and tables are not."""
    return a is b or (not np.ndim(a) and a.tobytes() == b.tobytes())
