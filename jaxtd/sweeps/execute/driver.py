"""The course of a sweep: agree on the blocks, take up saved work, run the rest."""

import contextlib
import functools
import json
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

from jaxtd.engines.base import Engine
from jaxtd.sweeps.errors import SweepError, SweepInterrupted
from jaxtd.sweeps.execute.blocks import Block, count_blocks, cut_blocks, run_block
from jaxtd.sweeps.execute.checkpoint import Checkpoint
from jaxtd.sweeps.execute.hosts import Hosts
from jaxtd.sweeps.execute.progress import Progress
from jaxtd.sweeps.execute.workers import Workers
from jaxtd.sweeps.plan.jobs import Job
from jaxtd.sweeps.plan.provenance import attributes, differences, fingerprint
from jaxtd.sweeps.results.assembly import Results, Schema
from jaxtd.sweeps.results.pieces import Kind, Piece, failure

if TYPE_CHECKING:
    import xarray as xr

RESTORE_BYTES = 2**25
"""How much of a checkpoint is read, and sent to other hosts, at a time."""

Sink = Callable[[list[Piece]], None]


class Driver:
    """Runs one sweep. With several hosts, each has its own, and they keep in step."""

    def __init__(
        self,
        schema: Schema,
        jobs: Sequence[Job],
        engines: Sequence[Engine],
        path: str | os.PathLike[str] | None,
    ) -> None:
        self.schema, self.request, self.path = schema, schema.request, path
        self.jobs, self.engines = jobs, engines
        self.hosts = Hosts()
        self.checkpoint: Checkpoint | None = None
        self.saved: dict[int, Piece] = {}
        self.reason: Piece | None = None
        """The first failure or interrupt."""
        self.error: Exception | None = None

    def run(self, progress: bool | None) -> "xr.Dataset":
        attrs = attributes(self.request, self.engines)
        with contextlib.ExitStack() as stack:
            blocks = cut_blocks(self.request, self.jobs, self.engines, self._agree(stack))
            results = Results(self.schema, blocks)
            if self.path is not None:
                self._restore(results)
            shown = sys.stderr.isatty() if progress is None else progress
            bar = Progress(results, shown and self.hosts.index == 0, delayed=progress is None)
            stack.callback(bar.close)
            try:
                self._work(results, bar)
            except ConnectionError as error:
                self.reason, self.error = failure(str(error)), error
        if self.reason is None:
            return results.dataset(attrs, partial=False)
        so_far = functools.partial(results.dataset, attrs, partial=True)
        if self.reason.kind == Kind.INTERRUPT:
            raise SweepInterrupted("the finished runs are in this exception's .results", so_far)
        raise SweepError(str(self.reason.arrays["message"]), so_far) from self.error

    def _agree(self, stack: contextlib.ExitStack) -> list[int]:
        """Return the number of blocks in each job, as the checkpoint or the first host has it."""
        pairs = zip(self.jobs, self.engines, strict=True)
        partition = [count_blocks(self.request, *pair, self.hosts.count) for pair in pairs]
        if self.path is None and self.hosts.count == 1:
            return partition
        ours = fingerprint(self.request, self.jobs, self.engines)
        call = ours | {"checkpoint": str(self.path is None)}
        for note in self.hosts.exchange([Piece(Kind.NOTE, {"call": json.dumps(call)})])[0]:
            if changed := differences(call, json.loads(str(note.arrays["call"]))):
                raise ValueError(
                    f"every process must make the same call; they differ in: {changed}"
                )

        def first_hosts_partition() -> Iterator[Piece]:
            if self.path is not None:
                self.checkpoint = Checkpoint(self.path, ours, partition)
                stack.callback(self.checkpoint.close)
            counts = self.checkpoint.partition if self.checkpoint else partition
            yield Piece(Kind.NOTE, {"partition": counts})

        (note,) = self._broadcast(first_hosts_partition())
        return [int(count) for count in note.arrays["partition"]]

    def _restore(self, results: Results) -> None:
        for piece in self._broadcast(self.checkpoint.pieces() if self.checkpoint else iter(())):
            if piece.kind == Kind.STATE:
                self.saved[piece.block] = piece
            results.add([piece])

    def _broadcast(self, source: Iterator[Piece]) -> Iterator[Piece]:
        """Yield on every host what `source` yields on the first. If it raises, all raise."""
        more = True
        while more:
            pieces: list[Piece] = []
            try:
                pieces = _take(source, RESTORE_BYTES) if self.hosts.index == 0 else []
            except (OSError, ValueError) as error:
                self.hosts.exchange([failure(str(error))])
                raise
            pieces, more = self.hosts.exchange(pieces, more=bool(pieces))
            for piece in pieces:
                if piece.kind == Kind.FAILURE:
                    raise ValueError(str(piece.arrays["message"]))
                yield piece

    def _work(self, results: Results, bar: Progress) -> None:
        left = [block for block in results.blocks if block.number not in results.ended]
        with Workers(left[self.hosts.index :: self.hosts.count], self._run_block) as workers:
            more = bool(left)
            mishaps: list[Piece] = []
            sinks: list[Sink] = (
                [results.add, self.checkpoint.write] if self.checkpoint else [results.add]
            )
            while more:
                news, more = self.hosts.exchange(mishaps + workers.collect(), workers.busy)
                mishaps = self._deliver(news, sinks)
                for piece in news + mishaps:
                    if piece.kind in (Kind.FAILURE, Kind.INTERRUPT):
                        self.reason = self.reason or piece
                        workers.stop.set()
                bar.update(news)
            self.error = self.error or workers.error

    def _deliver(self, news: list[Piece], sinks: list[Sink]) -> list[Piece]:
        """Hand pieces over, and return the failures. A sink that has lost some gets no more."""
        mishaps = []
        for sink in list(sinks):
            try:
                sink(news)
            except (OSError, ValueError) as error:
                sinks.remove(sink)
                self.error = self.error or error
                mishaps.append(failure(str(error)))
        return mishaps

    def _run_block(self, block: Block, stop: threading.Event) -> Iterator[Piece]:
        saved = self.saved.pop(block.number, None)
        return run_block(self.request, block, saved, stop, snapshots=self.path is not None)


def _take(source: Iterator[Piece], size: int) -> list[Piece]:
    pieces = []
    for piece in source:
        pieces.append(piece)
        size -= sum(getattr(array, "nbytes", 0) for array in piece.arrays.values())
        if size <= 0:
            break
    return pieces
