"""A compiled loop on a card, and the arrays of a batch of its runs."""

import math
import threading
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxtd.kernel.back.cuda.card import Card, Stream
from jaxtd.kernel.back.cuda.layout import THREADS, plan, require_gpu_support
from jaxtd.kernel.back.cuda.source import source
from jaxtd.kernel.back.host import host_cpu
from jaxtd.kernel.back.preparation import Preparation
from jaxtd.kernel.front.program import Lane


class GpuKernel:
    """A traced loop, compiled for each card when it is first wanted."""

    def __init__(self, traced: Lane, stages_tables: bool = True) -> None:
        require_gpu_support(traced)
        self.traced, self._stages_tables = traced, stages_tables
        self.preparation = Preparation(traced, host_cpu())
        self._loaded: dict[Card, tuple[Any, int]] = {}
        self._lock = threading.Lock()

    def on(self, card: Card) -> tuple[Any, int]:
        """Return the loaded kernel, and the shared memory that a block of it needs."""
        with self._lock:
            if card not in self._loaded:
                layout = plan(self.traced, card.shared_bytes if self._stages_tables else 0)
                kernel = card.load(source(self.traced, layout), layout.block_bytes)
                self._loaded[card] = kernel, layout.block_bytes
            return self._loaded[card]


class CardArray:
    """An array in a card's memory, zero at first. NumPy reads it by copying it to the host."""

    def __init__(self, stream: Stream, shape: Sequence[int], dtype: Any) -> None:
        self.shape, self.dtype, self._stream = tuple(shape), np.dtype(dtype), stream
        self.memory = stream.zeros(math.prod(shape) * self.dtype.itemsize)

    def write(self, values: Any) -> CardArray:
        array = np.asarray(values, self.dtype, order="C")
        if array.shape != self.shape:
            raise ValueError(f"an array of shape {array.shape} does not fit {self.shape}")
        self._stream.upload(self.memory, array)
        return self

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        array = np.empty(self.shape, self.dtype)
        self._stream.download(self.memory, array)
        return np.asarray(array, dtype)

    def __getitem__(self, index: Any) -> Any:
        return np.asarray(self)[index]

    def read_rows(self, rows: np.ndarray) -> np.ndarray:
        taken = np.empty((len(rows), 1, *self.shape[1:]), self.dtype)
        for row, values in zip(rows.tolist(), taken, strict=True):
            self._stream.download(self.memory, values, row * values.nbytes)
        return taken[:, 0]

    def write_rows(self, rows: np.ndarray, taken: np.ndarray) -> None:
        for row, values in zip(rows.tolist(), taken, strict=True):
            values = np.ascontiguousarray(values, self.dtype)
            self._stream.upload(self.memory, values, row * values.nbytes)


def to_card(stream: Stream, count: int, tree: Any, shapes: Any) -> list[CardArray]:
    """Copy the leaves of a batch of `count` runs, each run of which has the given `shapes`."""
    pairs = zip(jax.tree.leaves(tree), jax.tree.leaves(shapes), strict=True)
    return [CardArray(stream, (count, *x.shape), x.dtype).write(leaf) for leaf, x in pairs]


class CardRows:
    """A card's memory for `count` runs of a kernel. The state defaults to zeros."""

    def __init__(
        self,
        kernel: GpuKernel,
        stream: Stream,
        count: int,
        inputs: list[CardArray],
        state: list[CardArray] | None = None,
    ) -> None:
        traced = kernel.traced
        self.stream, self.count, self.inputs = stream, count, inputs
        self._kernel, self._block_bytes = kernel.on(stream.card)
        shapes, self._structure = jax.tree.flatten(traced.state)
        self.leaves = state or [CardArray(stream, (count, *x.shape), x.dtype) for x in shapes]
        self._shared = [
            CardArray(stream, x.shape, x.dtype) for x in traced.buffers[: traced.given]
            if not x.per_run
        ]  # fmt: skip
        self._own = {
            x: CardArray(stream, (count if x.per_run else 1, x.size), x.dtype)
            if x.data is None
            else CardArray(stream, x.data.shape, x.dtype).write(x.data)
            for x in traced.buffers[traced.given :]
        }
        self._renewed = kernel.preparation.for_runs(count, [*inputs, *self.leaves])
        self._queue, self._unfinished = stream.zeros(4 * count), stream.zeros(count)

    def share(self, shared: Any) -> None:
        """Set the values that all runs have in common."""
        leaves = jax.tree.leaves(shared)
        for array, leaf in zip(self._shared, leaves, strict=True):
            array.write(leaf)
        for buffer, values in self._renewed(leaves).items():
            self._own[buffer].write(values)

    def run(self, queue: np.ndarray, ticks: int) -> np.ndarray:
        """Step each queued row `ticks` times, in one launch, and return those still running."""
        if not len(queue):
            return queue
        arrays = [*self._shared, *self.inputs, *self.leaves, *self._own.values()]
        memories = [*(array.memory for array in arrays), self._queue, self._unfinished]
        arguments = [*(int(memory.handle) for memory in memories), len(queue), ticks]
        unfinished = np.empty(len(queue), bool)
        self.stream.upload(self._queue, np.ascontiguousarray(queue, np.int32))
        self.stream.launch(self._kernel, -(-len(queue) // THREADS), self._block_bytes, arguments)
        self.stream.download(self._unfinished, unfinished)
        return queue[unfinished]

    def state(self) -> Any:
        return jax.tree.unflatten(self._structure, self.leaves)


def map_on_card(
    kernel: GpuKernel, stream: Stream, count: int, shared: Any, inputs: list[CardArray]
) -> Any:
    """Apply a kernel from `trace_map` to every row, and return its outputs on the card."""
    rows = CardRows(kernel, stream, count, inputs)
    rows.share(shared)
    rows.run(np.arange(count), 1)
    return rows.state()[1]
