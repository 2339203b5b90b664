"""All that talks to the CUDA driver. Tests put a card that runs on the host in its place."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxtd.kernel.back.cuda.layout import THREADS
from jaxtd.kernel.back.cuda.ptx import ptx
from jaxtd.system.nvidia import HOW_TO_INSTALL


class Card:
    """One GPU, in the primary context that JAX uses too. Safe to share between threads."""

    def __init__(self, ordinal: int) -> None:
        try:
            from cuda import core
            from cuda.bindings import driver
        except ImportError as error:
            raise ValueError(
                f"the kernel needs cuda.core on a GPU ({error}). {HOW_TO_INSTALL}"
            ) from error
        self.core, self.driver, self.ordinal = core, driver, ordinal
        device = self.enter()
        self.model: str = device.name
        self.architecture = int(device.arch)
        self.processors: int = device.properties.multiprocessor_count
        self.shared_bytes: int = device.properties.max_shared_memory_per_multiprocessor
        self.free_bytes: int = self.call("cuMemGetInfo")[0]

    def enter(self) -> Any:
        """Make the card current. A context, like a `Device`, belongs to the calling thread."""
        device = self.core.Device(self.ordinal)
        device.set_current()
        return device

    def call(self, name: str, *arguments: Any) -> list[Any]:
        """Call the driver for something that cuda.core lacks."""
        self.enter()
        status, *results = getattr(self.driver, name)(*arguments)
        if status != self.driver.CUresult.CUDA_SUCCESS:
            raise RuntimeError(f"{name} failed on GPU {self.ordinal}: {status.name}")
        return results

    def load(self, text: str, block_bytes: int) -> Any:
        """Return the kernel of an LLVM module, whose blocks need `block_bytes` of shared memory."""
        self.enter()
        code = self.core.ObjectCode.from_ptx(ptx(text, self.architecture).encode())
        kernel = code.get_kernel("kernel")
        # Without this, a block may have only 48 KB.
        limit = self.driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        self.call("cuKernelSetAttribute", limit, block_bytes, kernel.handle, self.ordinal)
        return kernel

    def stream(self) -> Stream:
        return Stream(self)


class Stream:
    """One batch's work, in order. Its memory is allocated, used and freed on this stream alone.

    Copies and launches have ended when they return, so their errors are raised by them, and
    no array can be freed while the card uses it.
    """

    def __init__(self, card: Card) -> None:
        self.card, self._stream = card, card.enter().create_stream()

    def zeros(self, size: int) -> Any:
        """Return `size` bytes of memory, freed with the object. `handle` is their address."""
        memory = self.card.enter().allocate(max(size, 1), stream=self._stream)
        memory.fill(0, stream=self._stream)
        return memory

    def upload(self, memory: Any, array: np.ndarray, offset: int = 0) -> None:
        place = int(memory.handle) + offset
        self._copy("cuMemcpyHtoDAsync", place, array.ctypes.data, array.nbytes)

    def download(self, memory: Any, array: np.ndarray, offset: int = 0) -> None:
        place = int(memory.handle) + offset
        self._copy("cuMemcpyDtoHAsync", array.ctypes.data, place, array.nbytes)

    def launch(self, kernel: Any, blocks: int, block_bytes: int, arguments: Sequence[int]) -> None:
        """Run a kernel whose parameters are all 64 bits wide."""
        core = self.card.core
        self.card.enter()
        config = core.LaunchConfig(grid=blocks, block=THREADS, shmem_size=block_bytes)
        core.launch(self._stream, config, kernel, *map(np.uint64, arguments))
        self._stream.sync()

    def _copy(self, name: str, target: int, origin: int, size: int) -> None:
        if size:
            self.card.call(name, target, origin, size, self._stream.handle)
            self._stream.sync()


@functools.cache
def open_card(ordinal: int) -> Card:
    return Card(ordinal)
