"""The schema of the result that some jobs will give."""

import collections
from collections.abc import Sequence
from typing import Any

import jax

from jaxtd.core.grids import grids_in
from jaxtd.runs.measures import TABLES, table_of
from jaxtd.runs.outcome import TOTALS
from jaxtd.sweeps.plan.jobs import Job
from jaxtd.sweeps.plan.provenance import attributes
from jaxtd.sweeps.plan.request import Request
from jaxtd.sweeps.results.coverage import coverage
from jaxtd.sweeps.results.schema import Schema, Variable

TOTALS_BYTES = 8 * len(TOTALS) + 2


def make_schema(request: Request, jobs: Sequence[Job]) -> Schema:
    """Raise if the result would be too large, or would use a name twice."""
    settings, recorder, budget = request.settings, request.recorder, request.budget
    per_run = {name: Variable((), (), dtype) for name, dtype in TOTALS.items()}
    for name in recorder.finals:
        per_run[name] = _variable(TABLES.get(name, ()), [j.traced.finals.get(name) for j in jobs])
    per_point = {}
    for name in recorder.names:
        pages = [job.traced.state.records[name] for job in jobs]
        entries = [jax.ShapeDtypeStruct(page.shape[1:], page.dtype) for page in pages]
        variable = _variable(_entry_dims(name, entries, jobs), entries)
        per_point[name] = variable._replace(dtype="float32") if request.marks_failures else variable
    coordinates: dict[str, Any] = {
        name: ([dim], values) for name, (dim, values) in settings.coordinates.items()
    }
    grids = [grids_in((rows.env, rows.agent)) for rows in settings.tables]
    fields = [[grid.coordinate for grid in own if grid.coordinate] for own in grids]
    coordinates |= coverage(settings.dims, [rows.axes for rows in settings.tables], fields)
    if "agent" not in settings.dims:
        coordinates["agent"] = [], settings.tables[0].names["agent"]
    schema = Schema(
        dims=dict(settings.dims),
        coordinates=coordinates,
        run_ids=request.run_ids,
        per_run=per_run,
        per_point=per_point,
        clock=recorder.clock.removesuffix("s"),
        every=recorder.every or 1,
        end=budget.amount if recorder.clock == budget.unit else None,
        reduce=recorder.reduce,
        marks_failures=request.marks_failures,
        footprints=[job.footprint for job in jobs],
        attrs=attributes(request),
    )
    _require_distinct_names(schema)
    schema.require_memory(schema.points)
    return schema


def _variable(dims: Sequence[str], per_job: Sequence[Any]) -> Variable:
    """Return a variable that holds the largest of the jobs' arrays. A job may have none."""
    present = [x for x in per_job if x is not None]
    if len({x.ndim for x in present}) > 1:
        raise ValueError("record: prediction's weights and control's differ in shape; sweep apart")
    shape = tuple(map(max, zip(*(x.shape for x in present), strict=True)))
    gaps = any(x is None or x.shape != shape for x in per_job)
    return Variable(dims[: len(shape)], shape, str(present[0].dtype), gaps)


def _entry_dims(name: str, entries: Sequence[Any], jobs: Sequence[Job]) -> tuple[str, ...]:
    rank, *others = {entry.ndim for entry in entries}
    if others:
        raise ValueError(f"record: {name} must have the same number of axes for every agent")
    if all(x.shape == job.table_shape[:rank] for x, job in zip(entries, jobs, strict=True)):
        linear, *mixed = {table_of(job.rows.agent) == "weights" for job in jobs}
        if not mixed:
            return TABLES["weights" if linear else "q"][:rank]
    return tuple(f"{name}_{axis}" for axis in range(rank))


def _require_distinct_names(schema: Schema) -> None:
    names = [*schema.dims, *schema.coordinates, *schema.per_run]
    names += ["failed", "failure"] * schema.marks_failures
    for name, variable in schema.per_point.items():
        names += [f"{name}_{x}" for x in ("mean", "std", "count")] if schema.reduce else [name]
        names += [dim for dim in variable.dims if dim not in ("state", "feature", "action")]
    for name, count in collections.Counter(names).items():
        if count > 1:
            raise ValueError(
                f"record: the result would use the name {name!r} twice. Rename the function, "
                "or the axis with td.vary(..., name=...)"
            )
