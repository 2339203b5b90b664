"""The kernel engine on GPUs: one run per thread, a few batches per card."""

import threading
import time
import weakref
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxtd.engines.audit.rehearsal import Leap
from jaxtd.engines.base import Batch, Program
from jaxtd.engines.compiled import FIRST_TICKS, CompiledEngine, paced
from jaxtd.kernel.back.cuda.card import Card
from jaxtd.kernel.back.cuda.layout import FEWEST_BLOCKS, THREADS
from jaxtd.kernel.back.cuda.rows import CardArray, CardRows, GpuKernel, map_on_card, to_card
from jaxtd.kernel.front.arrays import TINY

SLICE_SECONDS = 0.1
"""A launch cannot be stopped, and a card that drives a display ends one that takes seconds."""
BATCHES_PER_CARD = 4
"""Each has its own stream, so the card computes while the host copies, and narrow jobs overlap."""
MOST_BATCH_BYTES = 2**30
"""The host needs as much again for a batch's results and snapshots."""


class CudaEngine(CompiledEngine):
    """A program as CUDA kernels."""

    batch_runs = 2**18

    def __init__(self, program: Program, cards: Sequence[Card]) -> None:
        super().__init__(program)
        self.start = GpuKernel(self.start_lane, stages_tables=False)
        self.loop = GpuKernel(self.loop_lane)
        self.finish = GpuKernel(self.finish_lane(), stages_tables=False)
        for card in cards:
            self.loop.on(card)

        self._batches: dict[Card, weakref.WeakSet] = {card: weakref.WeakSet() for card in cards}
        self._lock = threading.Lock()
        self.workers = BATCHES_PER_CARD * len(cards)
        # Runs hold scratch space and outputs beside their state, and JAX may want memory too.
        room = min(card.free_bytes for card in cards) // (4 * BATCHES_PER_CARD)
        self.batch_bytes = min(room, MOST_BATCH_BYTES)
        run_bytes = sum(x.bytes for x in self.loop.traced.buffers if x.per_run)
        threads = min(card.processors for card in cards) * FEWEST_BLOCKS * THREADS
        self.lanes = max(1, min(threads, self.batch_bytes // max(run_bytes, 1)))

    def batch(self, shared: Any, inputs: Any, state: Any | None = None) -> Batch:
        return CudaBatch(self, self._rows(shared, inputs, state))

    def leap_for(self, runs: int) -> Leap:
        def leap(shared: Any, inputs: Any, state: Any, steps: int) -> Any:
            rows = self._rows(shared, inputs, state)
            rows.share(shared)
            rows.run(np.arange(rows.count), steps)
            return jax.tree.map(np.asarray, rows.state())

        return leap

    def _rows(self, shared: Any, inputs: Any, state: Any | None) -> CardRows:
        with self._lock:
            card = min(self._batches, key=lambda card: len(self._batches[card]))
            stream = card.stream()
            self._batches[card].add(stream)
            self._batches[card] = self._batches.pop(card)  # It now loses ties.
        count = len(jax.tree.leaves(inputs)[0])
        own = to_card(stream, count, inputs, self.program.inputs)
        if state is None:
            leaves = jax.tree.leaves(map_on_card(self.start, stream, count, shared, own))
        else:
            leaves = to_card(stream, count, state, self.state)
        return CardRows(self.loop, stream, count, own, leaves)


class CudaBatch:
    """Runs that stay on a card. Each launch packs those still running into full warps."""

    def __init__(self, engine: CudaEngine, rows: CardRows) -> None:
        self._engine, self._rows = engine, rows
        self._queue, self._ticks = np.arange(0), FIRST_TICKS

    def advance(self, shared: Any) -> bool:
        if not len(self._queue):
            # What suited the last few runs would be far too long for all of them.
            self._queue, self._ticks = np.arange(self._rows.count, dtype=np.int32), FIRST_TICKS
        self._rows.share(shared)
        deadline = time.perf_counter() + SLICE_SECONDS / 2
        while True:
            began = time.perf_counter()
            self._queue = self._rows.run(self._queue, self._ticks)
            ended = time.perf_counter()
            self._ticks = paced(self._ticks, ended - began, SLICE_SECONDS)
            if not len(self._queue) or ended > deadline:
                return bool(len(self._queue))

    def state(self) -> Any:
        """Return the state. Tables leave the card only if they are indexed or made arrays."""
        return jax.tree.map(_fetch_if_small, self._rows.state())

    def finish(self, shared: Any) -> Any:
        rows = self._rows
        own = [*rows.inputs, *rows.leaves]
        outputs = map_on_card(self._engine.finish, rows.stream, rows.count, shared, own)
        return jax.tree.map(np.asarray, outputs)


def _fetch_if_small(array: CardArray) -> Any:
    return np.asarray(array) if np.prod(array.shape[1:]) <= TINY else array
