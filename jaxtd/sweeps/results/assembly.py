"""Pieces in, a labelled dataset out."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxtd.runs.faults import Fault
from jaxtd.sweeps.results.curves import Arrays, blank, by_run, curves_for, pad
from jaxtd.sweeps.results.pieces import Kind, Piece
from jaxtd.sweeps.results.schema import Schema, cut_blocks

if TYPE_CHECKING:
    import xarray as xr

COUNTS = ("steps", "episodes", "truncations")
"""These say how far a failed run came. All else that it ends with is NaN."""


class Results:
    """The arrays of a sweep, with cells × runs as one leading axis until the end.

    Threads may `add` the pieces of different blocks at once.
    """

    def __init__(self, schema: Schema, partition: Sequence[int]) -> None:
        self.schema, self.blocks = schema, cut_blocks(schema.footprints, partition)
        self.per_run = {name: v.allocate(schema.rows) for name, v in schema.per_run.items()}
        self.finished, self.faults = np.zeros(schema.rows, bool), np.zeros(schema.rows, np.int8)
        self.curves = curves_for(schema)
        self.ended: set[int] = set()

    def add(self, pieces: Iterable[Piece]) -> None:
        kept = self.per_run | {"finished": self.finished, "fault": self.faults}
        for piece in pieces:
            if piece.kind in (Kind.PAGE, Kind.LAST_PAGE):
                self.curves.add(self.blocks[piece.block], piece)
            elif piece.kind in (Kind.END, Kind.STOPPED):
                for rows in self.schema.rows_of(self.blocks[piece.block]):
                    for name, values in piece.arrays.items():
                        kept[name][rows, *map(slice, values.shape[1:])] = values
                self.curves.end(self.blocks[piece.block])
                self.ended.add(piece.block)

    def dataset(self, partial: bool) -> "xr.Dataset":
        """Label the arrays. In a `partial` result, unfinished runs are NaN and not `finished`."""
        import xarray as xr

        schema = self.schema
        unfinished = ~self.finished
        curves = self.curves.arrays(unfinished, self.per_run["episodes"])
        arrays = self._final_arrays(unfinished) | curves
        if partial:
            arrays["finished"] = by_run(schema, (), self.finished)
        # Agents' tables may differ in size, and a dimension has one length.
        sizes: dict[str, int] = {}
        for dims, values in arrays.values():
            lengths = zip(dims, values.shape[1:], strict=True)
            sizes |= {dim: max(length, sizes.get(dim, 0)) for dim, length in lengths}
        grid, variables = [len(labels) for labels in schema.dims.values()], {}
        for name, (dims, values) in arrays.items():
            shape = [sizes[dim] for dim in dims]
            padded = pad(values, (len(values), *shape))
            variables[name] = (*schema.dims, *dims), padded.reshape(grid + shape)
        return xr.Dataset(variables, self._coordinates(sizes), schema.attrs)

    def _final_arrays(self, unfinished: np.ndarray) -> Arrays:
        schema, failed, arrays = self.schema, self.faults != 0, {}
        for name, values in self.per_run.items():
            values = blank(
                values, unfinished if name in COUNTS else unfinished | failed, np.float64
            )
            arrays[name] = by_run(schema, tuple(schema.per_run[name].dims), values)
        if schema.marks_failures:
            labels = np.array([fault.label for fault in Fault], object)
            arrays["failed"] = by_run(schema, (), failed)
            arrays["failure"] = by_run(schema, (), labels[self.faults])
        return arrays

    def _coordinates(self, sizes: dict[str, int]) -> dict[str, Any]:
        schema = self.schema
        coordinates: dict[str, Any] = {dim: list(labels) for dim, labels in schema.dims.items()}
        coordinates["run"] = schema.run_ids
        if schema.clock in sizes:
            times = schema.every * np.arange(1, sizes[schema.clock] + 1)
            coordinates[schema.clock] = np.minimum(times, schema.end) if schema.end else times
        numbered = [dim for dim in ("state", "feature", "action") if dim in sizes]
        coordinates |= {dim: np.arange(sizes[dim]) for dim in numbered if dim not in coordinates}
        extra = schema.coordinates.items()
        return coordinates | {name: (dims, np.array(values)) for name, (dims, values) in extra}
