"""A traced loop as machine code, at each number of lanes that is worth having."""

import ctypes
import threading
from collections.abc import Sequence

import numpy as np

from jaxtd.kernel.back.cpu.source import CACHE_LINE, source
from jaxtd.kernel.back.cpu.zeros import aligned_zeros
from jaxtd.kernel.back.host import Cpu, MachineCode
from jaxtd.kernel.back.lanes import CHUNK
from jaxtd.kernel.back.plan import MOST_INTERLEAVED_BYTES
from jaxtd.kernel.front.program import Lane
from jaxtd.kernel.middle.nodes import MEMORY, buffer_of, everything, index_of

FIRST_CACHE = 2**15
"""Tables that every step rewrites should fit in it, for all lanes."""
SECOND_CACHE = 800_000
"""The part of it that the lanes' own tables should keep to, if one register's can."""
MOST_OPERATIONS = (6000, 2000)
"""In a step that gets a second and a third register of runs. A longer one hides its own waits."""
MOST_SCALARS = 20
"""In a state that gets a third. More would only be moved to and from the stack."""
MOST_ACCESSES = (40, 18)
"""Of each lane's own address, in a step that gets them. More only compete for the cache."""


class CpuKernel:
    """A traced loop, compiled for each width when it is first wanted."""

    def __init__(self, traced: Lane, cpu: Cpu) -> None:
        self.traced, self.cpu = traced, cpu
        self.widths = _widths(traced, cpu)
        self.compiled: dict[int, MachineCode] = {}
        self._lock = threading.Lock()
        sizes = [x.bytes + CACHE_LINE for x in traced.buffers if x.per_run]
        self._room = min(sum(sizes), MOST_INTERLEAVED_BYTES + CACHE_LINE * len(sizes))

    def code(self, width: int) -> MachineCode:
        if width not in self.compiled:
            with self._lock:
                if width not in self.compiled:
                    pointer, i64 = ctypes.c_void_p, ctypes.c_int64
                    parameters = pointer, pointer, i64, ctypes.c_int32, i64, pointer, pointer
                    text = source(self.traced, self.cpu, width)
                    self.compiled[width] = MachineCode(text, self.cpu, i64, *parameters)
        return self.compiled[width]

    def run(
        self, arrays: Sequence[np.ndarray], rows: int, queue: np.ndarray, ticks: int, width: int
    ) -> np.ndarray:
        """Step the queued rows `ticks` times in all, and return those left, longest wait first.

        There is an array for each buffer. Those that are per run have a spare row at `rows`.
        """
        for array, buffer in zip(arrays, self.traced.buffers, strict=True):
            size = buffer.size * (rows + 1 if buffer.per_run else 1)
            if (array.dtype, array.size) != (buffer.dtype, size) or not array.flags.c_contiguous:
                raise ValueError(f"{array.dtype}{array.shape} does not fit {buffer}")
            if size >= 2**31:
                raise ValueError(f"{rows:,} runs of {buffer} are too many for one batch")
        pointers = np.array([array.ctypes.data for array in arrays], np.uintp)
        queue, unfinished = np.ascontiguousarray(queue, np.int32), np.zeros(rows + 1, bool)
        room = aligned_zeros((width * self._room,), np.uint8, reused=False)
        places = unfinished.ctypes.data, room.ctypes.data
        code = self.code(width)
        taken = code(pointers.ctypes.data, queue.ctypes.data, len(queue), rows, ticks, *places)
        return np.concatenate([queue[taken:], queue[:taken][unfinished[queue[:taken]]]])


def _widths(traced: Lane, cpu: Cpu) -> list[int]:
    """Return the numbers of lanes that are worth compiling for."""
    nodes = list(everything(traced.roots()))
    accesses = sum(
        x.op in ("load", "store") and not index_of(x).constant for x in traced.step.nodes
    )
    limits = zip(MOST_OPERATIONS, MOST_ACCESSES, strict=True)
    registers = 1 + sum(len(nodes) <= most and accesses <= reach for most, reach in limits)
    if len(traced.changes) > MOST_SCALARS:
        registers = min(registers, 2)
    read = {buffer_of(x.args[0]) for x in nodes if x.op == "load"}
    if fitting := SECOND_CACHE // max(sum(x.bytes for x in read if x.per_run) * cpu.lanes, 1):
        registers = min(registers, max(fitting, 1 if accesses > MOST_ACCESSES[-1] else 2))
    loops = [x.detail for x in traced.step.nodes if x.op == "loop" and x.args[0].constant]
    swept = {
        buffer_of(x) for loop in loops if loop.count for x in loop.carried if x.dtype == MEMORY
    }
    if size := sum(x.bytes for x in swept if x in traced.buffers[: traced.given]):
        registers = min(registers, max(FIRST_CACHE // (size * cpu.lanes), 1))
    whole = (cpu.lanes * k for k in range(1, registers + 1))
    return sorted({1, CHUNK, max(cpu.lanes // 2, CHUNK), *whole})
