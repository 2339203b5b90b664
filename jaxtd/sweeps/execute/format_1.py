"""Checkpoints of format 1, which hold no labels: only hashes of how release 0.1.0 laid out a call.

That release rounded the values of a grid, and ran varied integers in one job where the user's
code allowed it. Laying the call out in each way that it might have, until the hashes match,
gives the labels back.
"""

import dataclasses
import itertools
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from jaxtd.core.grids import Column, Vary, grids_in, substitute
from jaxtd.runs import knowledge
from jaxtd.runs.blueprint import take_apart
from jaxtd.sweeps.execute.checkpoint import Checkpoint
from jaxtd.sweeps.execute.plan import Plan
from jaxtd.sweeps.plan.provenance import VALUES, differences, hash_of
from jaxtd.sweeps.plan.request import Request
from jaxtd.sweeps.plan.settings import Rows
from jaxtd.sweeps.results.pieces import Piece
from jaxtd.sweeps.results.schema import Block, Footprint, Schema

DIGITS = (12, 6)
"""To which float64 and float32 grids were rounded."""


def schema_of(checkpoint: Checkpoint, request: Request, schema: Schema) -> Schema:
    """Return the schema that the checkpoint's pieces follow, or raise if it is another sweep's."""
    theirs, settings, recorder = (
        checkpoint.header["fingerprint"],
        request.settings,
        request.recorder,
    )
    call = {
        "seed": request.seed,
        "runs": request.run_ids,
        "budget": repr(request.budget),
        "agents": [rows.names["agent"] for rows in settings.tables],
        "record": [recorder.names, recorder.finals],
        "reduce": recorder.reduce,
    }
    changed = differences({name: hash_of(part) for name, part in call.items()}, theirs)
    for digits in itertools.product(DIGITS, repeat=len(settings.axes)):
        pairs = zip(settings.axes.items(), digits, strict=True)
        axes = {name: tuple(_rounded(x, n) for x in labels) for (name, labels), n in pairs}
        if hash_of(list(axes.items())) == theirs["grid"]:
            break
    else:
        changed.append("grid")
    if changed := changed + ["every"] * bool(recorder.every):
        raise checkpoint.foreign(changed)

    grids = [grid for rows in settings.tables for grid in grids_in((rows.env, rows.agent))]
    whole = list(dict.fromkeys(str(grid.name) for grid in grids if not _is_real(grid)))
    for chosen in itertools.product((True, False), repeat=len(whole)):
        constant = set(itertools.compress(whole, chosen))
        jobs = [job for rows in settings.tables for job in _jobs(request, rows, axes, constant)]
        if hash_of(jobs) == theirs[VALUES]:
            slots = {c: x.slots for x in schema.footprints for c in x.cells[:, 0].tolist()}
            runs = np.arange(len(request.runs))
            footprints = [Footprint(cells, runs, slots[cells[0, 0]]) for *_, cells in jobs]
            unknown = dict.fromkeys(("jax_version", "device"), "unknown")
            attrs = schema.attrs | {"jaxtd_version": "0.1.0"} | unknown
            return dataclasses.replace(
                schema, dims=schema.dims | axes, footprints=footprints, attrs=attrs
            )
    raise checkpoint.foreign([VALUES])


def with_masks(end: Piece, plan: Plan, block: Block) -> Piece:
    """Return a block's end with NaN for its illegal actions."""
    job = plan.jobs[block.job]
    if "legal" not in job.traced.finals:
        return end
    inputs = job.inputs(np.arange(block.start, block.stop))
    legal = plan.engines[block.job].batch(job.shared, inputs).finish(job.shared)["legal"]
    return end._replace(arrays=end.arrays | {"q": np.where(legal, end.arrays["q"], np.nan)})


def _jobs(
    request: Request, table: Rows, axes: dict[str, Any], constant: Collection[str]
) -> Iterator[tuple[Any, ...]]:
    """Yield what each job had hashed: its arrays, time limit, columns and cells."""
    for alike in table.split(*(x for name, x in table.positions.items() if name in constant)):
        limits, which = alike.for_each(
            alike.env, lambda env, _: request.budget.time_limit(env) or 0
        )
        for rows in alike.split(np.array(limits)[which]):

            def column(grid: Vary, rows: Rows = rows) -> Any:
                values = np.array(axes[str(grid.name)])[rows.positions[str(grid.name)]]
                if grid.name in constant:
                    return grid.values[rows.positions[str(grid.name)][0]]
                whole = bool if values.dtype == bool else np.int32
                return Column(values.astype(np.float32 if _is_real(grid) else whole))

            _, scalars, arrays = take_apart(*substitute((rows.env, rows.agent), column))
            columns = [np.broadcast_to(getattr(x, "values", x), rows.count) for x in scalars]
            truth = knowledge.known_tables(request.recorder, rows.env, rows.agent).get("truth")
            truths = truth and rows.for_each(truth[0], lambda *_: None)[1].astype(np.int32)
            limit = request.budget.limits(request.budget.time_limit(rows.setting(0)[0]))
            inputs = np.zeros(rows.count, np.int32), columns, truths
            yield arrays, limit.episode_steps, inputs, request.settings.cells(rows)


def _is_real(grid: Vary) -> bool:
    return any(isinstance(value, float) for value in grid.values)


def _rounded(label: Any, digits: int) -> Any:
    if not isinstance(label, float):
        return label
    return float(f"{float(np.float32(label)) if digits == 6 else label:.{digits}g}")
