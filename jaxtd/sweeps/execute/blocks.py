"""Blocks: the stretches of a job's runs that a worker takes from start to end."""

import threading
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxtd.engines.base import Engine
from jaxtd.runs.budget import CAUSES, OUT_OF_STEPS, page_limits
from jaxtd.runs.programs import size_in_bytes
from jaxtd.runs.state import EPISODE_GUARD, MAX_STEPS, Fault, Limits, Run, Sum
from jaxtd.sweeps.plan.jobs import Job, Request
from jaxtd.sweeps.plan.settings import axes_in
from jaxtd.sweeps.results.moments import block_moments
from jaxtd.sweeps.results.pieces import Kind, Piece, failure

SNAPSHOT_SECONDS = 2.0
SUSPECT_EPISODE = 200_000
"""A block follows its first episode of this length alone, to see whether it ends."""


class Block(NamedTuple):
    number: int
    job: Job
    engine: Engine
    start: int
    stop: int


class Problem(NamedTuple):
    """Why the run in a row of a block cannot finish."""

    row: int
    steps: int
    cause: str


def count_blocks(request: Request, job: Job, engine: Engine, hosts: int) -> int:
    """Return how many blocks to cut a job into: few, yet the same number for each worker."""
    if request.reduce:
        # Rounding in the moments depends on the cuts, so these must not depend on the machine.
        workers, lanes, most_runs, most_bytes = 16, 32, 2048, 2**25
    else:
        workers, lanes = engine.workers * hosts, engine.lanes
        most_runs, most_bytes = engine.batch_runs, engine.batch_bytes
    runs = len(job.cells) * len(request.runs)
    largest = max(min(most_runs, most_bytes // size_in_bytes(job.traced.state)), lanes)
    rounds = -(-runs // (largest * workers))
    # Even a few runs gain from another worker, since narrower code takes each step sooner.
    return min(rounds * workers, -(-runs // lanes) if request.reduce else runs)


def cut_blocks(
    request: Request, jobs: Sequence[Job], engines: Sequence[Engine], counts: Sequence[int]
) -> list[Block]:
    """Return the blocks in working order. Jobs take turns, which steadies the time estimate."""
    turns = sorted((i / count, j, i) for j, count in enumerate(counts) for i in range(count))
    blocks = []
    for number, (_, j, i) in enumerate(turns):
        runs = len(jobs[j].cells) * len(request.runs)
        start, stop = runs * i // counts[j], runs * (i + 1) // counts[j]
        blocks.append(Block(number, jobs[j], engines[j], start, stop))
    return blocks


def run_block(
    request: Request, block: Block, saved: Piece | None, stop: threading.Event, snapshots: bool
) -> Iterator[Piece]:
    """Run a block, or go on from its `saved` state, until it ends, fails or is told to stop."""
    job, budget = block.job, request.budget
    page, state = 0, None
    if saved is not None:
        structure = jax.tree.structure(job.traced.state)
        page, state = saved.page, jax.tree.unflatten(structure, saved.arrays.values())
    inputs = job.inputs(request.run_ids, block.start, block.stop)
    batch = block.engine.batch(job.shared, inputs, state)
    slots = job.traced.slots if request.recording.names else MAX_STEPS
    last_snapshot = time.monotonic()
    may_be_endless = int(job.shared.limits.episode_steps) == EPISODE_GUARD

    while True:
        limits = page_limits(job.shared.limits, "episodes", page * slots, slots)
        page_is_full = not batch.advance(job.shared._replace(limits=limits))
        run = batch.state()
        spent = getattr(run, budget.unit)
        finished = (spent == budget.amount) & (run.fault == 0)
        problem = _find_fault(run, finished)
        if may_be_endless and not problem and run.episode_length.max() > SUSPECT_EPISODE:
            may_be_endless = False
            problem = _follow_longest_episode(block, inputs, run, limits, stop)
        if problem or finished.all():
            break
        stopping = stop.is_set()
        if snapshots and (stopping or time.monotonic() - last_snapshot > SNAPSHOT_SECONDS):
            leaves = {str(i): np.array(leaf) for i, leaf in enumerate(jax.tree.leaves(run))}
            yield Piece(Kind.STATE, leaves, block.number, page)
            last_snapshot = time.monotonic()
        if stopping:
            break
        if page_is_full:
            records = _page(request, job, run, page * slots)
            yield Piece(Kind.PAGE, jax.tree.map(np.array, records), block.number, page)
            page += 1
        yield Piece(Kind.PROGRESS, {"runs": spent.sum(dtype=float) / budget.amount}, block.number)

    tables = batch.finish(job.shared) if job.traced.table else {}
    for table in tables.values():
        if not np.isfinite(table).all():
            broken = ~np.isfinite(table).reshape(len(table), -1).all(1)
            finished &= ~broken
            row = int(broken.argmax())
            problem = problem or Problem(row, int(run.steps[row]), CAUSES[Fault.NON_FINITE_VALUE])
    if problem:
        yield failure(_report(request, block, *problem))
    whole = finished.all()
    if request.reduce and not whole:
        return
    if request.recording.names:
        records = _page(request, job, run, page * slots)
        yield Piece(Kind.PAGE if whole else Kind.LAST_PAGE, records, block.number, page)
        page += 1
    outcome = {**totals(run), **tables, "finished": finished}
    yield Piece(Kind.END if whole else Kind.STOPPED, outcome, block.number, page)


def totals(run: Any) -> dict[str, np.ndarray]:
    """Return the variables that every result has, from the state of a batch."""
    ended = _exact(run.total_reward)
    return {
        "mean_return": ended / np.where(run.episodes > 0, run.episodes, np.nan),
        "steps": run.steps,
        "episodes": run.episodes,
        "truncations": run.truncations,
        "total_reward": ended + _exact(run.episode_reward),
    }


def _exact(total: Sum) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return np.add(total.high, total.low, dtype=np.float64)


def _page(request: Request, job: Job, run: Run, first: int) -> dict[str, np.ndarray]:
    filled = max(int(run.episodes.max()) - first, 0)
    page = {name: kept[:, :filled] for name, kept in run.records.items()}
    if request.reduce:
        return {name: block_moments(kept, len(job.cells)) for name, kept in page.items()}
    return page


def _follow_longest_episode(
    block: Block, inputs: Any, run: Run, limits: Limits, stop: threading.Event
) -> Problem | None:
    """Step a copy of one run to its episode's end. Together, endless runs would take minutes."""
    row = int(run.episode_length.argmax())
    alone = jax.tree.map(lambda leaf: leaf[row : row + 1], (inputs, run))
    last: Any = np.array(run.episodes[row] + 1, np.int32)
    shared = block.job.shared._replace(limits=limits._replace(episodes=last))
    batch = block.engine.batch(shared, *alone)
    while batch.advance(shared) and not stop.is_set():
        pass
    problem = _find_fault(batch.state(), np.array([True]))
    return problem and problem._replace(row=row)


def _find_fault(run: Run, finished: np.ndarray) -> Problem | None:
    for row in np.flatnonzero(run.fault)[:1]:
        return Problem(int(row), int(run.steps[row]), CAUSES[Fault(int(run.fault[row]))])
    for row in np.flatnonzero((run.steps == MAX_STEPS) & ~finished)[:1]:
        return Problem(int(row), MAX_STEPS, OUT_OF_STEPS)
    return None


def _report(request: Request, block: Block, row: int, steps: int, cause: str) -> str:
    grid, job = request.grid, block.job
    position, setting = divmod(block.start + row, len(job.cells))
    own = axes_in((grid.env, grid.agents[job.label]))
    values = grid.setting(job.cells[setting, 0])
    where = [job.label, *(f"{name}={values[name]}" for name in own)]
    return f"{', '.join(where)}, run {request.run_ids[position]}, after {steps:,} steps: {cause}"
