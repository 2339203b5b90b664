"""A sweep that is ready to run: its jobs traced, and their engines chosen."""

import dataclasses
import functools
import threading
from collections.abc import Iterator
from typing import Any

from jaxtd.engines.base import Engine
from jaxtd.engines.choose import choose
from jaxtd.sweeps.execute.blocks import count_blocks
from jaxtd.sweeps.execute.dispatch import Dispatcher
from jaxtd.sweeps.plan.jobs import Job
from jaxtd.sweeps.plan.provenance import fingerprint
from jaxtd.sweeps.plan.request import Request
from jaxtd.sweeps.results.pieces import Piece
from jaxtd.sweeps.results.schema import Block
from jaxtd.system.memory import require_memory


@dataclasses.dataclass(frozen=True)
class Plan:
    """`engines` has one for each job."""

    request: Request
    jobs: list[Job]
    engines: list[Engine]
    dispatcher: Dispatcher

    @classmethod
    def make(cls, request: Request, jobs: list[Job], engine: str, device: Any) -> Plan:
        # An audit holds several copies of a run.
        largest = max(job.run_bytes for job in jobs)
        require_memory(4 * largest, "Use fewer states, features or actions", "working on one run")
        engines = [choose(j.traced.program, j.work(), engine=engine, device=device) for j in jobs]
        return cls(request, jobs, engines, Dispatcher(request, jobs, engines, device is None))

    @property
    def engine_name(self) -> str:
        return "+".join(sorted({engine.name for engine in self.engines}))

    @functools.cached_property
    def fingerprint(self) -> dict[str, str]:
        return fingerprint(self.request, self.jobs, self.engines)

    def partition(self, hosts: int = 1) -> list[int]:
        """Return the number of blocks to cut each job into."""
        pairs = zip(self.jobs, self.engines, strict=True)
        return [count_blocks(self.request, job, engine, hosts) for job, engine in pairs]

    def run_here(self, block: Block) -> Iterator[Piece]:
        """Run a block to its end, in this thread."""
        return map(Piece.copy, self.dispatcher.pieces([block], threading.Event()))
