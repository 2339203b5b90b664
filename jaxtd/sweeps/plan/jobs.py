"""Settings as jobs: sets of them that one program can run together."""

import collections
import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxtd.agents.precision import takes_small_steps
from jaxtd.core.grids import Column
from jaxtd.engines.base import Work, size_in_bytes
from jaxtd.runs import knowledge
from jaxtd.runs.blueprint import Blueprint, Role, split
from jaxtd.runs.programs import Inputs, Shared, Traced, Tracer
from jaxtd.runs.world import require_sizes
from jaxtd.sweeps.plan.request import Request
from jaxtd.sweeps.plan.settings import Rows
from jaxtd.sweeps.results.schema import Footprint
from jaxtd.system.memory import require_memory

SLOTS = (100, 1000, 8000)
"""Lengths of a run's record buffers. Unused slots cost cache, and each refill costs Python."""


@dataclasses.dataclass(frozen=True, eq=False)
class Job:
    """Some runs of some settings of one agent, numbered as its `footprint` says."""

    rows: Rows
    footprint: Footprint
    blueprint: Blueprint
    traced: Traced
    shared: Shared
    columns: Inputs
    """`run` has an entry for each run. `scalars` and `known` are shaped (environment, setting),
    and `arrays` (environment, ...). There is one environment, or one for each run."""
    table_shape: tuple[int, int]

    def inputs(self, numbers: np.ndarray) -> Inputs:
        """Return the inputs of the runs with these numbers."""
        runs, settings = np.divmod(numbers, self.rows.count)
        envs, columns = runs if self.rows.per_run else 0, self.columns
        scalars, known = jax.tree.map(lambda x: x[envs, settings], (columns.scalars, columns.known))
        return Inputs(columns.run[runs], scalars, tuple(x[envs] for x in columns.arrays), known)

    def work(self) -> Work:
        return Work(self.footprint.size, self.shared, self.inputs)

    @property
    def run_bytes(self) -> int:
        return size_in_bytes((self.traced.program.inputs, self.traced.state))


class _Part(NamedTuple):
    """Settings that share their code and arrays, in one environment."""

    rows: Rows
    blueprint: Blueprint
    time_limit: int | None
    sizes: tuple[int, int]
    scalars: list[np.ndarray]
    arrays: list[np.ndarray]
    known: dict[str, tuple[list[np.ndarray], np.ndarray]]


def make_jobs(request: Request) -> list[Job]:
    """Trace every program of a sweep, which raises for any mistake in the user's code."""
    tracer, everywhere, jobs = Tracer(), np.arange(len(request.runs)), []
    for rows in request.settings.tables:
        if rows.per_run is None:
            jobs += [_job(request, tracer, [part], everywhere) for part in _parts(request, rows)]
            continue
        alike = collections.defaultdict(list)
        for position, run in enumerate(request.run_ids.tolist()):
            for part in _parts(request, rows.for_run(run)):
                shapes = tuple((x.shape, x.dtype) for x in part.arrays)
                cells = request.settings.cells(part.rows).tobytes()
                alike[part.blueprint, part.time_limit, shapes, cells].append((position, part))
                if not position:
                    own = size_in_bytes(part.arrays) * len(everywhere)
                    require_memory(2 * own, "Take the runs in parts", "an environment for each run")
        for positions, parts in (zip(*each, strict=True) for each in alike.values()):
            jobs.append(_job(request, tracer, list(parts), np.array(positions)))
    return jobs


def _parts(request: Request, table: Rows) -> Iterator[_Part]:
    for alike in table.split(*table.constants()):
        sizes, small = require_sizes(*alike.setting(0)), takes_small_steps(alike.columns()[1])
        if knowledge.has_gaps(alike.agent):
            alike.for_each(alike.env, knowledge.require_harmless_gaps)
        # A varied field may set the time limit.
        limits, which = alike.for_each(
            alike.env, lambda env, _: request.budget.time_limit(env) or 0
        )
        for rows in alike.split(np.array(limits)[which], small):
            limit = request.budget.time_limit(rows.setting(0)[0])
            layout, scalars, arrays = split(*rows.columns())
            blueprint = Blueprint(layout, request.recorder.compiled_part(), limit is not None)
            wanted = knowledge.known_tables(request.recorder, rows.env, rows.agent)
            known = {name: rows.for_each(*how) for name, how in wanted.items()}
            values = (x.values if isinstance(x, Column) else x for x in scalars)
            columns = [np.broadcast_to(np.float32(x), rows.count) for x in values]
            yield _Part(rows, blueprint, limit, sizes, columns, arrays, known)


def _job(request: Request, tracer: Tracer, parts: list[_Part], positions: np.ndarray) -> Job:
    """Join the parts of the runs at `positions`. There is one, unless each run has its own."""
    first, recorder = parts[0], request.recorder
    own = _arrays_of_env(first) if first.rows.per_run else 0
    stacks, indices = {}, {}
    for name in first.known:
        stacks[name], indices[name] = _stacked([part.known[name] for part in parts])
    limits = request.budget.limits(first.time_limit, recorder.every or 1)
    shared = Shared(np.asarray(request.seed, np.uint32), limits, tuple(first.arrays[own:]), stacks)
    columns = Inputs(
        request.run_ids[positions].astype(np.int32),
        tuple(map(np.stack, zip(*(part.scalars for part in parts), strict=True))),
        tuple(map(np.stack, zip(*(part.arrays[:own] for part in parts), strict=True))),
        indices,
    )
    scalars, known = jax.tree.map(lambda x: x[0, 0], (columns.scalars, indices))
    example = Inputs(columns.run[0], scalars, tuple(first.arrays[:own]), known)
    points = recorder.points(request.budget) if recorder.names else None
    slots = next((n for n in SLOTS if n >= points), SLOTS[-1]) if points else SLOTS[1]
    traced = tracer.trace(first.blueprint, shared, example, slots)
    footprint = Footprint(request.settings.cells(first.rows), positions, traced.slots)
    return Job(first.rows, footprint, first.blueprint, traced, shared, columns, first.sizes)


def _arrays_of_env(part: _Part) -> int:
    layout = part.blueprint.layout
    return layout.leaves[: layout.structure.children()[0].num_leaves].count(Role.ARRAY)


def _stacked(found: list[tuple[list[Any], np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    """Return tables as one stack, and each (environment, setting)'s place in it."""
    tables: list[Any] = []
    places = []
    for own, which in found:
        places.append(which + len(tables))
        tables += own
    # Padding to a power of two lets grids of other lengths use the same program.
    tables += tables[:1] * (2 ** (len(tables) - 1).bit_length() - len(tables))
    return np.array(tables), np.array(places, np.int32)
