"""A card that runs the GPU's LLVM module on the CPU, one thread after another.

Only the thread's indices and the place of shared memory are changed. Memory has guard bytes on
both sides, and shared memory starts as rubbish, as it does on a card.
"""

import ctypes
import re
import types

import numpy as np

from jaxtd.engines import payoff
from jaxtd.kernel.back.cuda.layout import THREADS
from jaxtd.kernel.back.cuda.source import SHARED_MEMORY
from jaxtd.kernel.back.host import MachineCode, host_cpu
from jaxtd.system.cores import usable_cores

GUARD, RUBBISH = 4096, 0xA5


class Memory:
    def __init__(self, size, fill=0):
        self.whole = np.full(size + 2 * GUARD, RUBBISH, np.uint8)
        self.bytes = self.whole[GUARD:-GUARD]
        self.bytes[:] = fill
        self.handle = self.whole.ctypes.data + GUARD

    def check(self):
        assert (self.whole[:GUARD] == RUBBISH).all() and (self.whole[-GUARD:] == RUBBISH).all()


class HostCard:
    model = "Host card"

    def __init__(self, shared_bytes=228 * 1024, free_bytes=2**30, processors=1):
        self.shared_bytes, self.free_bytes, self.processors = shared_bytes, free_bytes, processors
        self.modules, self.launches, self.downloaded, self.most_threads = [], 0, 0, 0
        self.last_shared_memory = None

    def load(self, text, block_bytes):
        assert block_bytes <= self.shared_bytes
        self.modules.append(text)
        count = text.count("noalias") + 2
        for old, new in {
            re.escape(SHARED_MEMORY): "",
            r"ptx_kernel void @kernel\(": "void @kernel(i32 %tid, i32 %ctaid, ptr %tables, ",
            r"call i32 @llvm.nvvm.read.ptx.sreg.(\w+).x\(\)": r"add i32 %\1, 0",
            r"addrspacecast ptr addrspace\(3\) @tables to ptr": "bitcast ptr %tables to ptr",
        }.items():
            text = re.sub(old, new, text)
        parameters = [ctypes.c_int32] * 2 + [ctypes.c_uint64] * (1 + count)
        return MachineCode(text, host_cpu(), None, *parameters), count

    def stream(self):
        return HostStream(self)


class HostStream:
    def __init__(self, card):
        self.card = card

    def zeros(self, size):
        return Memory(size)

    def upload(self, memory, array, offset=0):
        assert array.flags.c_contiguous
        memory.bytes[offset:][: array.nbytes] = np.frombuffer(array.tobytes(), np.uint8)

    def download(self, memory, array, offset=0):
        memory.check()
        self.card.downloaded += array.nbytes
        array.reshape(-1).view(np.uint8)[:] = memory.bytes[offset:][: array.nbytes]

    def launch(self, kernel, blocks, block_bytes, arguments):
        code, count = kernel
        assert blocks > 0 and len(arguments) == count
        self.card.launches += 1
        self.card.most_threads = max(self.card.most_threads, blocks * THREADS)
        for block in reversed(range(blocks)):
            shared = Memory(block_bytes, RUBBISH)
            for thread in range(THREADS):
                code(thread, block, shared.handle, *arguments)
            shared.check()
            self.card.last_shared_memory = shared.bytes


def install(monkeypatch, *cards):
    """Make `cards` the machine's GPUs."""

    class Gpu(types.SimpleNamespace):
        __hash__, __eq__ = object.__hash__, object.__eq__

    gpus = tuple(Gpu(local_hardware_id=k) for k in range(len(cards)))
    monkeypatch.setattr("jaxtd.engines.choose._devices", lambda device: gpus)
    monkeypatch.setattr("jaxtd.kernel.back.cuda.card.open_card", cards.__getitem__)
    return cards[0]


def invite(monkeypatch):
    """Make the machine seem to have a driver, and 64 runs of any length worth a card."""
    monkeypatch.setattr("jaxtd.engines.choose._ledger", payoff.Ledger())
    monkeypatch.setattr(payoff, "may_have_card", lambda: True)
    monkeypatch.setattr(payoff, "FEWEST_RUNS_PER_CORE", 64 / usable_cores())
    monkeypatch.setattr(payoff, "BUILD_SECONDS", 0)
    monkeypatch.setattr(payoff, "START_SECONDS", 0)
