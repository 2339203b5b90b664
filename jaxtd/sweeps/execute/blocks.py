"""Running a block: the one loop that advances runs and empties their buffers, a page at a time."""

import threading
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxtd.engines.base import Engine, leaf_names
from jaxtd.runs.budget import EPISODE_GUARD, MAX_STEPS, page_limits
from jaxtd.runs.faults import cause
from jaxtd.runs.outcome import conclude, fault_so_far
from jaxtd.runs.programs import Shared
from jaxtd.runs.state import Run
from jaxtd.sweeps.plan.jobs import Job
from jaxtd.sweeps.plan.request import Request
from jaxtd.sweeps.results.curves import blank
from jaxtd.sweeps.results.moments import block_moments
from jaxtd.sweeps.results.pieces import Kind, Piece, failure
from jaxtd.sweeps.results.schema import Block
from jaxtd.system.memory import require_memory

SNAPSHOT_SECONDS = 2.0
SUSPECT_EPISODE = 200_000
"""A block follows its first episode of this length alone, to see whether it ends."""


class Problem(NamedTuple):
    """Why the run in a row of a block cannot finish."""

    row: int
    steps: int
    fault: int


def count_blocks(request: Request, job: Job, engine: Engine, hosts: int) -> int:
    """Return how many blocks to cut a job into: few, yet the same number for each worker."""
    if request.recorder.reduce:
        # Rounding in the moments depends on the cuts, so these must not depend on the machine.
        workers, lanes, most_runs, most_bytes = 16, 32, 2048, 2**25
    else:
        workers, lanes = engine.workers * hosts, engine.lanes
        most_runs, most_bytes = engine.batch_runs, engine.batch_bytes
    runs, largest = job.footprint.size, max(min(most_runs, most_bytes // job.run_bytes), lanes)
    rounds = -(-runs // (largest * workers))
    # Even a few runs gain from another worker, since narrower code takes each step sooner.
    count = min(rounds * workers, -(-runs // lanes) if request.recorder.reduce else runs)
    at_once = (-(-runs // count) + 1) * min(engine.workers, count)
    require_memory(at_once * job.run_bytes, "Use fewer runs", "the state of the runs under way")
    return count


class BlockRun:
    """A block on an engine, from its start or from a `saved` state."""

    def __init__(
        self, request: Request, job: Job, engine: Engine, block: Block, saved: Piece | None = None
    ) -> None:
        self.request, self.job, self.engine, self.block = request, job, engine, block
        self.page, state = 0, None
        if saved is not None:
            names, structure = leaf_names(job.traced.state), jax.tree.structure(job.traced.state)
            self.page, state = (
                saved.page,
                jax.tree.unflatten(structure, map(saved.arrays.get, names)),
            )
        self.inputs = job.inputs(np.arange(block.start, block.stop))
        self.batch = engine.batch(job.shared, self.inputs, state)
        recorder = request.recorder
        self.slots = job.traced.slots if recorder.names else MAX_STEPS
        self.points = recorder.points(request.budget) if recorder.names else None
        guarded = int(job.shared.limits.episode_steps) == EPISODE_GUARD
        self.may_be_endless = guarded and not request.marks_failures

    def pieces(self, stop: threading.Event, snapshots: bool = False) -> Iterator[Piece]:
        """Run until the block ends, fails or is told to stop."""
        budget, last_snapshot = self.request.budget, time.monotonic()
        while True:
            first = self.page * self.slots
            limits = page_limits(
                self.job.shared.limits, self.request.recorder.clock, first, self.slots
            )
            shared = self.job.shared._replace(limits=limits)
            page_is_full = not self.batch.advance(shared)
            run = self.batch.state()
            spent = getattr(run.tally, budget.unit)
            faults = fault_so_far(run, spent == budget.amount)
            over = (spent == budget.amount) | (faults != 0)
            problem = self._problem(run, faults) or self._endless(run, shared, stop)
            # Runs that have all failed still owe their pages, of NaN.
            if problem or (over.all() and first + self.slots >= (self.points or 0)):
                break
            stopping = stop.is_set()
            if snapshots and (stopping or time.monotonic() - last_snapshot > SNAPSHOT_SECONDS):
                leaves = map(np.array, jax.tree.leaves(run))
                yield self._piece(Kind.STATE, dict(zip(leaf_names(run), leaves, strict=True)))
                last_snapshot = time.monotonic()
            if stopping:
                break
            if page_is_full:
                yield self._piece(Kind.PAGE, jax.tree.map(np.array, self._records(run)))
                self.page += 1
            done = np.where(over, budget.amount, spent).sum(dtype=float) / budget.amount
            yield self._piece(
                Kind.PROGRESS, {"runs": done, "steps": run.tally.steps.sum(dtype=float)}
            )
        yield from self._last_pieces(run, faults, over, problem)

    def _last_pieces(
        self, run: Run, faults: np.ndarray, over: np.ndarray, problem: Problem | None
    ) -> Iterator[Piece]:
        request = self.request
        finals = self.batch.finish(self.job.shared) if self.job.traced.finals else {}
        outcome, faults = conclude(run, finals, faults)
        if problem := problem or self._problem(run, faults):
            yield failure(self._report(problem))
        finished = over if request.marks_failures else over & (faults == 0)
        if (self.page + 1) * self.slots < (self.points or 0):
            finished = np.zeros_like(over)
        whole = finished.all()
        if request.recorder.reduce and not whole:
            return
        if request.recorder.names:
            yield self._piece(Kind.PAGE if whole else Kind.LAST_PAGE, self._records(run))
            self.page += 1
        outcome |= {"finished": finished, "fault": faults.astype(np.int8)}
        yield self._piece(Kind.END if whole else Kind.STOPPED, outcome)

    def _piece(self, kind: Kind, arrays: dict[str, Any]) -> Piece:
        return Piece(kind, arrays, self.block.number, self.page)

    def _records(self, run: Run) -> dict[str, np.ndarray]:
        recorder, first = self.request.recorder, self.page * self.slots
        recorded = np.asarray(recorder.recorded(run)) - first
        filled = max(self.points - first if self.points else int(recorded.max()), 0)
        page: dict[str, Any] = {name: kept[:, :filled] for name, kept in run.records.items()}
        if self.points and self.request.marks_failures and run.fault.any():
            unreached = np.arange(min(filled, self.slots)) >= recorded[:, None]
            page = {name: blank(x.astype(np.float32), unreached, None) for name, x in page.items()}
        if recorder.reduce:
            return {name: block_moments(kept, self.job.rows.count) for name, kept in page.items()}
        return page

    def _problem(self, run: Run, faults: np.ndarray) -> Problem | None:
        if self.request.marks_failures or not faults.any():
            return None
        row = int(np.flatnonzero(faults)[0])
        return Problem(row, int(run.tally.steps[row]), int(faults[row]))

    def _endless(self, run: Run, shared: Shared, stop: threading.Event) -> Problem | None:
        """Step a copy of one run to its episode's end. Together, endless runs take minutes."""
        if not (self.may_be_endless and run.tally.episode_length.max() > SUSPECT_EPISODE):
            return None
        self.may_be_endless, row = False, int(run.tally.episode_length.argmax())
        alone = jax.tree.map(lambda leaf: leaf[row : row + 1], (self.inputs, run))
        last: Any = np.array(run.tally.episodes[row] + 1, np.int32)
        shared = shared._replace(limits=shared.limits._replace(episodes=last))
        batch = self.engine.batch(shared, *alone)
        while batch.advance(shared) and not stop.is_set():
            pass
        problem = self._problem(batch.state(), batch.state().fault)
        return problem and problem._replace(row=row)

    def _report(self, problem: Problem) -> str:
        rows, setting = self.job.rows, (self.block.start + problem.row) % self.job.rows.count
        return (
            f"{rows.describe(setting)}, run {self.inputs.run[problem.row]}, after "
            f"{problem.steps:,} steps: {cause(problem.fault, rows.agent)}. With "
            'on_failure="mark", such a run is marked and the rest go on'
        )
