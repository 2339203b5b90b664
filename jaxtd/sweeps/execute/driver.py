"""The course of a sweep: agree on the blocks, take up saved work, run the rest."""

import contextlib
import functools
import json
import os
import threading
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from jaxtd.sweeps.errors import SweepError, SweepInterrupted
from jaxtd.sweeps.execute.checkpoint import Checkpoint
from jaxtd.sweeps.execute.hosts import Hosts
from jaxtd.sweeps.execute.plan import Plan
from jaxtd.sweeps.execute.progress import Progress
from jaxtd.sweeps.execute.resuming import take_up
from jaxtd.sweeps.execute.workers import Workers
from jaxtd.sweeps.plan.provenance import differences
from jaxtd.sweeps.results.assembly import Results
from jaxtd.sweeps.results.pieces import Kind, Piece, failure
from jaxtd.sweeps.results.schema import Block, Schema

if TYPE_CHECKING:
    import xarray as xr

RESTORE_BYTES = 2**25
"""How much of a checkpoint is read, and sent to other hosts, at a time."""

Sink = Callable[[list[Piece]], None]


class Driver:
    """Runs one sweep. With several hosts, each has its own, and they keep in step."""

    def __init__(self, plan: Plan, schema: Schema, path: str | os.PathLike[str] | None) -> None:
        self.plan, self.schema, self.path = plan, schema, path
        self.hosts = Hosts()
        self.checkpoint: Checkpoint | None = None
        self.saved: dict[int, Piece] = {}
        self.reason: Piece | None = None
        """The first failure or interrupt."""
        self.error: Exception | None = None

    def run(self, progress: bool | None) -> "xr.Dataset":
        with contextlib.ExitStack() as stack:
            results = Results(self.schema, self._agree(stack))
            if self.path is not None:
                self._restore(results)
            bar = Progress(results, progress if self.hosts.index == 0 else False)
            stack.callback(bar.close)
            try:
                self._work(results, bar)
            except ConnectionError as error:
                self.reason, self.error = failure(str(error)), error
        self.schema.attrs["device"] = self.plan.dispatcher.device_name
        if self.reason is None:
            return results.dataset(partial=False)
        so_far = functools.partial(results.dataset, partial=True)
        if self.reason.kind == Kind.INTERRUPT:
            raise SweepInterrupted("the finished runs are in this exception's .results", so_far)
        raise SweepError(str(self.reason.arrays["message"]), so_far) from self.error

    def _agree(self, stack: contextlib.ExitStack) -> list[int]:
        """Return the number of blocks in each job, as the checkpoint or the first host has it."""
        partition = self.plan.partition(self.hosts.count)
        if self.path is None and self.hosts.count == 1:
            return partition
        marks = str(self.plan.request.marks_failures)
        call = self.plan.fingerprint | {"checkpoint": str(self.path is None), "on_failure": marks}
        for note in self.hosts.exchange([Piece(Kind.NOTE, {"call": json.dumps(call)})])[0]:
            if changed := ", ".join(differences(call, json.loads(str(note.arrays["call"])))):
                raise ValueError(
                    f"every process must make the same call; they differ in: {changed}"
                )

        def first_hosts_partition() -> Iterator[Piece]:
            counts = partition
            if self.path is not None:
                self.checkpoint = stack.enter_context(contextlib.closing(Checkpoint(self.path)))
                counts = take_up(self.checkpoint, self.plan, self.schema, partition)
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
        dispatcher = self.plan.dispatcher
        gangs = dispatcher.gangs(left[self.hosts.index :: self.hosts.count], self.saved)
        sinks: list[Sink] = [self.checkpoint.write] if self.checkpoint else []
        if self.hosts.count > 1:
            sinks.append(results.add)
        run_gang = functools.partial(self._run_gang, results)
        with Workers(gangs, run_gang, dispatcher.threads) as workers:
            more = bool(left)
            mishaps: list[Piece] = []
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

    def _run_gang(
        self, results: Results, gang: list[Block], stop: threading.Event
    ) -> Iterator[Piece]:
        """Yield what the caller's thread needs. On one host, the worker fills in the results."""
        saved = [self.saved.pop(block.number) for block in gang if block.number in self.saved]
        durable, alone = self.path is not None, self.hosts.count == 1
        sinks: list[Sink] = [results.add] if alone else []
        for piece in self.plan.dispatcher.pieces(gang, stop, saved, snapshots=durable):
            yield from self._deliver([piece], sinks)
            if durable or not alone or piece.kind in (Kind.PROGRESS, Kind.FAILURE):
                yield piece.copy()
            elif piece.kind == Kind.END:
                yield piece._replace(arrays={})  # For the progress bar.


def _take(source: Iterator[Piece], size: int) -> list[Piece]:
    pieces = []
    for piece in source:
        pieces.append(piece)
        size -= sum(getattr(array, "nbytes", 0) for array in piece.arrays.values())
        if size <= 0:
            break
    return pieces
