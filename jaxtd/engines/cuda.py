"""The kernel engine on GPUs: one run per thread, a few batches per card."""

import threading
import time
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from jaxtd.engines.audit.rehearsal import difference
from jaxtd.engines.base import Batch, Work, device_name
from jaxtd.engines.compiled import FIRST_TICKS, CompiledEngine, paced
from jaxtd.engines.cpu import KernelEngine
from jaxtd.kernel import Miscompiled
from jaxtd.kernel.back.cuda.card import Card, Stream
from jaxtd.kernel.back.cuda.layout import FEWEST_BLOCKS, THREADS
from jaxtd.kernel.back.cuda.rows import CardArray, CardRows, GpuKernel, map_on_card, to_card
from jaxtd.kernel.front.arrays import TINY

SLICE_SECONDS = 0.1
"""A launch cannot be stopped, and a card that drives a display ends one that takes seconds."""
BATCHES_PER_CARD = 4
"""Each has its own stream, so the card computes while the host copies, and narrow jobs overlap."""
MOST_BATCH_BYTES = 2**30
"""The host needs as much again for a batch's results and snapshots."""
STRAGGLERS, CROWD, LENT_SECONDS = 16, 256, 0.25
"""The last runs of a crowd are lent to the CPU, where one core outruns so few threads."""
CHECKED_RUNS, CHECKED_BYTES, CHECK_SECONDS = 3 * THREADS + 4, 2**27, 0.05


class CudaEngine(CompiledEngine):
    """The loops of a CPU's audited engine as CUDA kernels, which must give its bits."""

    spare: KernelEngine
    batch_runs = 2**18

    def __init__(self, spare: KernelEngine, cards: Sequence[Card]) -> None:
        super().__init__()
        self.spare, self.cards, self.working_bytes = spare, tuple(cards), spare.working_bytes
        self.device = device_name(card.model for card in cards)
        self.start = GpuKernel(spare.start.traced, stages_tables=False)
        self.loop = GpuKernel(spare.loop.traced)
        self.finish = GpuKernel(spare.finish_lane, stages_tables=False)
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
        with self._lock:
            card = min(self._batches, key=lambda card: len(self._batches[card]))
            stream = card.stream()
            self._batches[card].add(stream)
            self._batches[card] = self._batches.pop(card)  # It now loses ties.
        return CudaBatch(self, self._rows(stream, shared, inputs, state), inputs)

    def sample(self, work: Work) -> Any:
        return work.sample(min(CHECKED_RUNS, max(CHECKED_BYTES // self.spare.run_bytes, 1)))

    def check_for(self, runs: int) -> Callable[[Any, Any], None]:
        for card in self.cards:
            self.start.on(card)
            self.finish.on(card)
        return self._check

    def _check(self, shared: Any, inputs: Any) -> None:
        """Take runs from start to finish on each card and on the CPU, repacking them as they go."""
        cpu = self.spare
        for card in self.cards:
            rows = self._rows(card.stream(), shared, inputs, None)
            state = cpu.batch(shared, inputs).state()
            _require_same(card, "start", rows.state(), state)
            rows.share(shared)
            queue, ticks, deadline = np.arange(rows.count), 1, time.perf_counter() + CHECK_SECONDS
            while len(queue):
                parts = np.array_split(rows.run(queue, ticks)[::-1], 2)
                queue = np.concatenate([rows.run(part, ticks) for part in parts])
                state = cpu.leap(shared, inputs, state, 2 * ticks)
                _require_same(card, "step", rows.state(), state)
                if ticks >= FIRST_TICKS and time.perf_counter() > deadline:
                    break
                ticks *= 4
            outputs = cpu.batch(shared, inputs, state).finish(shared)
            _require_same(card, "finish", CudaBatch(self, rows, inputs).finish(shared), outputs)

    def _rows(self, stream: Stream, shared: Any, inputs: Any, state: Any | None) -> CardRows:
        count = len(jax.tree.leaves(inputs)[0])
        own = to_card(stream, count, inputs, self.spare.program.inputs)
        if state is None:
            leaves = jax.tree.leaves(map_on_card(self.start, stream, count, shared, own))
        else:
            leaves = to_card(stream, count, state, self.spare.state)
        return CardRows(self.loop, stream, count, own, leaves)


class CudaBatch:
    """Runs that are kept on a card. Each launch packs those still running into full warps."""

    def __init__(self, engine: CudaEngine, rows: CardRows, inputs: Any) -> None:
        self._engine, self._rows, self._inputs = engine, rows, inputs
        self._queue, self._ticks = np.arange(0), FIRST_TICKS
        self._were_few = False

    def advance(self, shared: Any) -> bool:
        if not len(self._queue):
            # What suited the last few runs would be far too long for all of them.
            self._queue, self._ticks = np.arange(self._rows.count, dtype=np.int32), FIRST_TICKS
        self._rows.share(shared)
        few = len(self._queue) <= STRAGGLERS and self._rows.count >= CROWD
        # Copying them pays only if they go on, so they first get a slice to themselves.
        if few and self._were_few:
            self._step_on_cpu(shared)
        else:
            self._step_on_card()
        self._were_few = few
        return bool(len(self._queue))

    def _step_on_card(self) -> None:
        deadline = time.perf_counter() + SLICE_SECONDS / 2
        while True:
            began = time.perf_counter()
            self._queue = self._rows.run(self._queue, self._ticks)
            ended = time.perf_counter()
            self._ticks = paced(self._ticks, ended - began, SLICE_SECONDS)
            if not len(self._queue) or ended > deadline:
                return

    def _step_on_cpu(self, shared: Any) -> None:
        rows, queue = self._rows, self._queue
        inputs = jax.tree.map(lambda leaf: np.asarray(leaf)[queue], self._inputs)
        state = jax.tree.map(lambda leaf: leaf.read_rows(queue), rows.state())
        batch = self._engine.spare.batch(shared, inputs, state)
        deadline = time.perf_counter() + LENT_SECONDS
        while batch.advance(shared) and time.perf_counter() < deadline:
            pass
        jax.tree.map(lambda leaf, taken: leaf.write_rows(queue, taken), rows.state(), batch.state())
        self._queue = rows.run(queue, ticks=0)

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


def _require_same(card: Card, what: str, actual: Any, expected: Any) -> None:
    if found := difference(jax.tree.map(np.asarray, actual), expected, "the CPU"):
        raise Miscompiled(f"on the {card.model}, its {what} gives {found}")
