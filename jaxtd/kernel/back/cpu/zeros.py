"""Zeroed memory for a kernel's arrays."""

import math
import weakref
from typing import Any

import numpy as np

from jaxtd.kernel.back.cpu.source import CACHE_LINE
from jaxtd.system.cores import usable_cores

IDLE_BYTES_PER_CORE = 2**25
SIZES = [2**k for k in range(16, 25)]

_idle: dict[int, np.ndarray] = {}
"""Blocks that no array uses, by id, longest idle first. Threads race for one by `pop`."""


def aligned_zeros(shape: tuple[int, ...], dtype: Any, reused: bool = True) -> np.ndarray:
    """Return zeros that start a cache line. A register that straddles two costs both."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    block = _reused(size + CACHE_LINE) if reused else np.zeros(size + CACHE_LINE, np.uint8)
    return block[-block.ctypes.data % CACHE_LINE :][:size].view(dtype).reshape(shape)


def _reused(size: int) -> np.ndarray:
    """For a batch of short runs, new pages from the system can cost more than all its steps."""
    whole = 2 ** (size - 1).bit_length()
    if whole not in SIZES:
        return np.zeros(size, np.uint8)
    block = _take(whole)
    # Views keep this array alive, where they would pass over a plain view of the block.
    lent = np.frombuffer(block.data, np.uint8, size)
    weakref.finalize(lent, _give_back, block).atexit = False
    lent.fill(0)
    return lent


def _take(size: int) -> np.ndarray:
    for key, block in reversed(_idle.copy().items()):
        if block.size == size and _idle.pop(key, None) is block:
            return block
    return np.empty(size, np.uint8)


def _give_back(block: np.ndarray) -> None:
    _idle[id(block)], room = block, IDLE_BYTES_PER_CORE * usable_cores()
    for key, idle in reversed(_idle.copy().items()):
        if (room := room - idle.size) < 0:
            _idle.pop(key, None)
