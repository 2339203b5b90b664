"""Putting blocks on devices: enough together to fill one, and on the CPU if a card fails."""

import collections
import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence

from jaxtd.engines.base import Engine, device_name
from jaxtd.sweeps.execute.blocks import BlockRun
from jaxtd.sweeps.plan.jobs import Job
from jaxtd.sweeps.plan.request import Request
from jaxtd.sweeps.results.pieces import Kind, Piece
from jaxtd.sweeps.results.schema import Block


class Dispatcher:
    """Runs blocks on their jobs' engines. Safe to share between threads."""

    def __init__(
        self, request: Request, jobs: list[Job], engines: list[Engine], use_spares: bool
    ) -> None:
        self.request, self.jobs, self.engines = request, jobs, engines
        self._spares = {x: x.spare for x in engines if x.spare and use_spares}
        self._failed: set[Engine] = set()
        workers: dict[str, int] = collections.defaultdict(int)
        for engine in engines:
            workers[engine.device] = max(workers[engine.device], engine.workers)
        self.threads = max(workers.values())
        # Blocks were sized for their device's workers, however many threads another wants.
        self._seats = {device: threading.Semaphore(count) for device, count in workers.items()}

    @property
    def device_name(self) -> str:
        """The devices that have had a part in the work."""
        used = [*self.engines, *(self._spares[engine] for engine in list(self._failed))]
        return device_name(engine.device for engine in used)

    def gangs(self, blocks: Sequence[Block], saved: Mapping[int, Piece]) -> list[list[Block]]:
        """Group blocks that were cut too small for their engine, as reduced ones are for a card."""
        runs: dict[int, int] = collections.defaultdict(int)
        for block in blocks:
            runs[block.job] += block.size
        gangs: list[list[Block]] = []
        filling: dict[tuple[int, int | None], tuple[list[Block], int]] = {}
        for block in blocks:
            key = block.job, saved[block.number].page if block.number in saved else None
            gang, room = filling.get(key, ([], 0))
            if block.size > room:
                engine = self.engines[block.job]
                gang, room = [], min(engine.lanes, -(-runs[block.job] // engine.workers))
                gangs.append(gang)
            gang.append(block)
            filling[key] = gang, room - block.size
        return gangs

    def pieces(
        self,
        gang: Sequence[Block],
        stop: threading.Event,
        saved: Sequence[Piece] = (),
        snapshots: bool = False,
    ) -> Iterator[Piece]:
        """Run a gang until it ends, fails or is told to stop."""
        job, engine = self.jobs[gang[0].job], self.engines[gang[0].job]

        def on(taker: Engine) -> Iterator[Piece]:
            with self._seats[engine.device]:
                if not stop.is_set():
                    run = BlockRun(self.request, job, taker, gang, saved)
                    yield from run.pieces(stop, snapshots)

        next_page: dict[int, int] = collections.defaultdict(int)
        if engine not in self._failed:
            try:
                for piece in on(engine):
                    if piece.kind == Kind.PAGE:
                        next_page[piece.block] = piece.page + 1
                    yield piece
                return
            except Exception as error:  # If it is not the card's, the CPU raises it again.
                if engine not in self._spares:
                    raise
                self._give_up(engine, error)
        for piece in on(self._spares[engine]):
            if piece.kind == Kind.FAILURE or piece.page >= next_page[piece.block]:
                yield piece

    def _give_up(self, engine: Engine, error: Exception) -> None:
        if engine not in self._failed:
            self._failed.add(engine)
            warnings.warn(f"Finishing on the CPU, since the GPU failed: {error}", stacklevel=1)
