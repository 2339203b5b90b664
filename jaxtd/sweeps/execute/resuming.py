"""Whether a checkpoint belongs to this sweep, and whether it can go on after an upgrade."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxtd.runs.outcome import first_difference
from jaxtd.sweeps.errors import OutdatedCheckpoint
from jaxtd.sweeps.execute import format_1
from jaxtd.sweeps.execute.checkpoint import Checkpoint
from jaxtd.sweeps.execute.plan import Plan
from jaxtd.sweeps.plan.provenance import CODE, ENGINE, LIBRARY, VALUES, differences
from jaxtd.sweeps.results.assembly import Results
from jaxtd.sweeps.results.configuration import read_configuration
from jaxtd.sweeps.results.pieces import Kind, Piece
from jaxtd.sweeps.results.schema import Block, Schema, cut_blocks
from jaxtd.system.callers import warn

if TYPE_CHECKING:
    import xarray as xr

RUNS_TO_REPEAT = 8


def take_up(checkpoint: Checkpoint, plan: Plan, schema: Schema, partition: list[int]) -> list[int]:
    """Make a checkpoint ready for this sweep or raise, and return how its jobs are cut."""
    saved = checkpoint.header
    header: dict[str, Any] = {"fingerprint": plan.fingerprint, "schema": schema.plain()}
    header["partition"] = saved.get("partition", partition)
    if not schema.marks_failures and _holds_failures(checkpoint):
        raise checkpoint.refusal('holds failed runs, which need on_failure="mark"')
    if checkpoint.format == 1:
        old = format_1.schema_of(checkpoint, plan.request, schema)
    elif checkpoint.format and _library_has_changed(checkpoint, plan, schema):
        old = Schema.from_plain(saved["schema"])
    else:
        if not saved or schema.marks_failures > saved["schema"]["marks_failures"]:
            checkpoint.write_header(header)
        return header["partition"]

    blocks = cut_blocks(old.footprints, header["partition"])
    finished = [blocks[k] for k in checkpoint.blocks_with(Kind.END)]
    if not finished:
        header["partition"] = partition
    elif obstacle := _obstacle(checkpoint, plan, finished, _places(old) == _places(schema)):
        raise OutdatedCheckpoint(
            f"checkpoint: {checkpoint.path} differs in: code. It is from another version of jaxtd, "
            f"JAX or your own code, {obstacle}. It is untouched, and its finished runs are in this "
            "exception's .results. Give another path to start again",
            read_results(checkpoint, old),
        )
    if under_way := len(checkpoint.blocks_with(Kind.STATE)):
        warn(
            f"checkpoint: {checkpoint.path} is from another version. Its finished runs are kept, "
            f"and the {under_way} blocks that were under way start again"
        )
    checkpoint.upgrade(header, (list(_saved(checkpoint, plan, x))[-1] for x in finished))
    return header["partition"]


def read_results(checkpoint: Checkpoint, schema: Schema) -> "xr.Dataset":
    """Return the finished runs. If there are others, they are NaN and not `finished`."""
    schema.require_memory(schema.points)
    results = Results(schema, checkpoint.header["partition"])
    results.add(checkpoint.pieces())
    return results.dataset(partial=len(results.ended) < len(results.blocks))


def _holds_failures(checkpoint: Checkpoint) -> bool:
    marked = checkpoint.header.get("schema", {}).get("marks_failures")
    return bool(marked) and any(
        np.any(x.arrays.get("fault", 0)) for x in checkpoint.pieces() if x.kind == Kind.END
    )


def _library_has_changed(checkpoint: Checkpoint, plan: Plan, schema: Schema) -> bool:
    """Raise if what differs is, or can only be, the user's doing."""
    changed = differences(plan.fingerprint, checkpoint.header["fingerprint"])
    if LIBRARY in changed:
        # An upgrade may add fields, which changes their hash, but it changes none that were given.
        given = map(read_configuration, (schema.attrs, checkpoint.header["schema"]["attrs"]))
        excused = {LIBRARY, CODE, ENGINE} | (set() if _conflict(*given) else {VALUES})
    else:
        excused = set() if any(job.blueprint.has_users_code() for job in plan.jobs) else {CODE}
    if theirs := [name for name in changed if name not in excused]:
        raise checkpoint.foreign(theirs)
    return bool(changed)


def _conflict(ours: Any, theirs: Any) -> bool:
    """Return whether two descriptions differ in anything that both have."""
    if isinstance(ours, dict) and isinstance(theirs, dict):
        return any(_conflict(ours[key], theirs[key]) for key in ours.keys() & theirs.keys())
    return repr(ours) != repr(theirs)


def _places(schema: Schema) -> object:
    return [list(x) for x in schema.dims.values()], [x.plain() for x in schema.footprints]


def _obstacle(
    checkpoint: Checkpoint, plan: Plan, finished: list[Block], same_jobs: bool
) -> str | None:
    """Repeat a few finished runs of each job. A reduced block can only be repeated whole."""
    if not same_jobs:
        return "which ran other values, or grouped its settings differently"
    reduce = plan.request.recorder.reduce
    for block in {block.job: block for block in finished}.values():
        runs = block.size if reduce else min(block.size, RUNS_TO_REPEAT)
        again = plan.run_here(block._replace(stop=block.start + runs))
        ours = {(x.kind, x.page): x.arrays for x in again if x.kind != Kind.PROGRESS}
        (*_, last), saved = ours, list(_saved(checkpoint, plan, block))
        if last[0] != Kind.END:
            return "and a run that it finished now fails"
        theirs = {(x.kind, x.page): x.arrays for x in saved[:-1]} | {last: saved[-1].arrays}
        for key, arrays in ours.items():
            # Under a budget of steps, slots beyond a run's last episode hold rubbish.
            if key[0] == Kind.PAGE and plan.request.recorder.points(plan.request.budget) is None:
                valid = ours[last]["episodes"] - key[1] * plan.jobs[block.job].traced.slots
                arrays, kept = (_filled(page, valid) for page in (arrays, theirs.get(key, {})))
            else:
                whole = reduce and key[0] == Kind.PAGE
                kept = {name: x if whole else x[:runs] for name, x in theirs.get(key, {}).items()}
            if name := first_difference(arrays, kept, rough_totals=checkpoint.format == 1):
                return f"whose runs had another {name}"
    return None


def _filled(page: dict[str, np.ndarray], valid: np.ndarray) -> dict[str, np.ndarray]:
    return {
        name: x[: len(valid)][np.arange(x.shape[1]) < valid[:, None]] for name, x in page.items()
    }


def _saved(checkpoint: Checkpoint, plan: Plan, block: Block) -> Iterator[Piece]:
    """Yield a finished block's pages and then its end, as this version would write them."""
    for piece in checkpoint.pieces(block.number):
        old_end = checkpoint.format == 1 and piece.kind == Kind.END
        yield format_1.with_masks(piece, plan, block) if old_end else piece
