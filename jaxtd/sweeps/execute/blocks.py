"""Running blocks: the one loop that advances runs and empties their buffers, a page at a time."""

import itertools
import threading
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxtd.core.keys import open_keys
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
    """Why the run in a row of a batch cannot finish."""

    row: int
    steps: int
    fault: int


def count_blocks(request: Request, job: Job, engine: Engine, hosts: int) -> int:
    """Return how many blocks to cut a job into: few, yet the same number for each worker."""
    run_bytes = job.run_bytes + engine.working_bytes
    if request.recorder.reduce:
        # Rounding in the moments depends on the cuts, so these must not depend on the machine.
        workers, lanes, most_runs = 16, 32, min(2048, 2**25 // job.run_bytes)
    else:
        workers, lanes = engine.workers * hosts, engine.lanes
        most_runs = min(engine.batch_runs, engine.batch_bytes // run_bytes)
    runs, largest = job.footprint.size, max(most_runs, lanes)
    rounds = -(-runs // (largest * workers))
    # Even a few runs gain from another worker, since narrower code takes each step sooner.
    count = min(rounds * workers, -(-runs // lanes) if request.recorder.reduce else runs)
    at_once = (-(-runs // count) + 1) * min(engine.workers, count)
    require_memory(at_once * run_bytes, "Use fewer runs", "the state of the runs under way")
    return count


class BlockRun:
    """Blocks of one job as one batch on an engine, from their start or from `saved` states.

    Each block's pieces are what it would give alone.
    """

    def __init__(
        self,
        request: Request,
        job: Job,
        engine: Engine,
        blocks: Sequence[Block],
        saved: Sequence[Piece] = (),
    ) -> None:
        self.request, self.job, self.engine = request, job, engine
        self.page, state = 0, None
        if saved:
            names, structure = leaf_names(job.traced.state), jax.tree.structure(job.traced.state)
            leaves = (np.concatenate([piece.arrays[name] for piece in saved]) for name in names)
            self.page, state = saved[0].page, jax.tree.unflatten(structure, leaves)
        edges = itertools.pairwise(itertools.accumulate((x.size for x in blocks), initial=0))
        self.rows = {x.number: slice(*edge) for x, edge in zip(blocks, edges, strict=True)}
        self.numbers = np.concatenate([np.arange(block.start, block.stop) for block in blocks])
        self.inputs = job.inputs(self.numbers)
        self.batch = engine.batch(job.shared, self.inputs, state)
        recorder = request.recorder
        self.slots = job.traced.slots if recorder.names else MAX_STEPS
        self.points = recorder.points(request.budget) if recorder.names else None
        guarded = int(job.shared.limits.episode_steps) == EPISODE_GUARD
        self.may_be_endless = guarded and not request.marks_failures

    def pieces(self, stop: threading.Event, snapshots: bool = False) -> Iterator[Piece]:
        """Run until the blocks end, fail or are told to stop.

        A piece may be a view of the runs' state, which changes when the next is asked for.
        """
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
                leaves = map(np.asarray, jax.tree.leaves(run))
                yield from self._split(Kind.STATE, dict(zip(leaf_names(run), leaves, strict=True)))
                last_snapshot = time.monotonic()
            if stopping:
                break
            if page_is_full:
                yield from self._pages(Kind.PAGE, run)
            done = np.where(over, budget.amount, spent) / budget.amount
            for piece in self._split(Kind.PROGRESS, {"runs": done, "steps": run.tally.steps}):
                yield piece._replace(
                    arrays={k: x.sum(dtype=float) for k, x in piece.arrays.items()}
                )
        yield from self._last_pieces(run, faults, over, problem)

    def _last_pieces(
        self, run: Run, faults: np.ndarray, over: np.ndarray, problem: Problem | None
    ) -> Iterator[Piece]:
        request = self.request
        finals = self.batch.finish(self.job.shared) if self.job.traced.finals else {}
        outcome, faults = conclude(run, finals, faults)
        if problem := problem or self._problem(run, faults):
            yield failure(self._report(problem, run))
        finished = over if request.marks_failures else over & (faults == 0)
        if (self.page + 1) * self.slots < (self.points or 0):
            finished = np.zeros_like(over)
        whole = finished.all()
        if request.recorder.reduce and not whole:
            return
        if request.recorder.names:
            yield from self._pages(Kind.PAGE if whole else Kind.LAST_PAGE, run)
        outcome |= {"finished": finished, "fault": faults.astype(np.int8)}
        yield from self._split(Kind.END if whole else Kind.STOPPED, outcome)

    def _split(self, kind: Kind, arrays: dict[str, Any]) -> Iterator[Piece]:
        for number, rows in self.rows.items():
            yield Piece(kind, {name: x[rows] for name, x in arrays.items()}, number, self.page)

    def _pages(self, kind: Kind, run: Run) -> Iterator[Piece]:
        """Empty the record buffers."""
        recorder, first = self.request.recorder, self.page * self.slots
        recorded = np.asarray(recorder.recorded(run)) - first
        records = {name: np.asarray(kept) for name, kept in run.records.items()}
        for number, rows in self.rows.items():
            filled = max(self.points - first if self.points else int(recorded[rows].max()), 0)
            page = {name: kept[rows, :filled] for name, kept in records.items()}
            if self.points and self.request.marks_failures and run.fault[rows].any():
                unreached = np.arange(min(filled, self.slots)) >= recorded[rows, None]
                page = {k: blank(x.astype(np.float32), unreached, None) for k, x in page.items()}
            if recorder.reduce:
                page = {name: block_moments(x, self.job.rows.count) for name, x in page.items()}
            yield Piece(kind, page, number, self.page)
        self.page += 1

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

    def _report(self, problem: Problem, run: Run) -> str:
        rows, setting = self.job.rows, int(self.numbers[problem.row]) % self.job.rows.count

        def observe() -> Any:
            state = open_keys(jax.tree.map(lambda leaf: leaf[problem.row], run.state))
            own = rows.for_run(int(self.inputs.run[problem.row])) if rows.per_run else rows
            return own.setting(setting)[0].as_of(problem.steps).observe(jax.device_put(state))

        return (
            f"{rows.describe(setting)}, run {self.inputs.run[problem.row]}, after "
            f"{problem.steps:,} steps: {cause(problem.fault, rows.agent, observe)}. With "
            'on_failure="mark", such a run is marked and the rest go on'
        )
