"""A traced loop as machine code, at each number of lanes that is worth having."""

import ctypes
import threading
from collections.abc import Sequence

import numpy as np

from jaxtd.kernel.back.cpu.ring import contents
from jaxtd.kernel.back.cpu.source import source
from jaxtd.kernel.back.cpu.widths import widths_for
from jaxtd.kernel.back.cpu.zeros import aligned_zeros
from jaxtd.kernel.back.host import Cpu, MachineCode
from jaxtd.kernel.back.preparation import Preparation
from jaxtd.kernel.front.program import Lane


class CpuKernel:
    """A traced loop, compiled for each width when it is first wanted."""

    def __init__(self, traced: Lane, cpu: Cpu) -> None:
        self.traced, self.cpu = traced, cpu
        self.widths = widths_for(traced, cpu)
        self.preparation = Preparation(traced, cpu)
        self.compiled: dict[int, MachineCode] = {}
        self._room: dict[int, int] = {}
        self._lock = threading.Lock()

    def code(self, width: int) -> MachineCode:
        if width not in self.compiled:
            with self._lock:
                if width not in self.compiled:
                    pointer, i64 = ctypes.c_void_p, ctypes.c_int64
                    parameters = pointer, pointer, i64, ctypes.c_int32, i64, pointer
                    text, self._room[width] = source(self.traced, self.cpu, width)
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
        code, ring = self.code(width), np.array(queue, np.int32)
        room = aligned_zeros((self._room[width],), np.uint8, reused=False)
        places = pointers.ctypes.data, ring.ctypes.data
        return contents(ring, code(*places, len(ring), rows, ticks, room.ctypes.data))
