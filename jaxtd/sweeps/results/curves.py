"""Three ways to gather pages into curves: whole, of unknown length, and reduced over runs."""

import collections
import threading
from typing import Any

import numpy as np

from jaxtd.sweeps.results.moments import mean_and_std, merge
from jaxtd.sweeps.results.pieces import Piece
from jaxtd.sweeps.results.schema import Block, Schema

Arrays = dict[str, tuple[tuple[str, ...], np.ndarray]]
"""By name: the dimensions after those of the settings, and values with cells as the first axis."""


def curves_for(schema: Schema) -> Whole | Reduced:
    return (Reduced if schema.reduce else Ragged if schema.end is None else Whole)(schema)


class Whole:
    """Every point of every run."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self.values = {
            name: variable.allocate(schema.rows, schema.points)
            for name, variable in schema.per_point.items()
        }

    def add(self, block: Block, piece: Piece) -> None:
        for rows in self.schema.rows_of(block):
            for name, page in piece.arrays.items():
                self.values[name][rows, *self.schema.span(block, piece.page, page.shape[1:])] = page

    def end(self, block: Block) -> None:
        """Note that a block has given its last page."""

    def arrays(self, unfinished: np.ndarray, episodes: np.ndarray) -> Arrays:
        schema = self.schema
        return {
            name: by_run(
                schema,
                (schema.clock, *schema.per_point[name].dims),
                blank(x, unfinished, np.float32),
            )
            for name, x in self.values.items()
        }


class Ragged(Whole):
    """Episodes under a budget of steps, whose number is only learned as the runs go."""

    def __init__(self, schema: Schema) -> None:
        super().__init__(schema)
        self.pages: list[tuple[Block, Piece]] = []
        self.points = self.held = 0
        self._lock = threading.Lock()

    def add(self, block: Block, piece: Piece) -> None:
        with self._lock:
            for page in piece.arrays.values():
                points = self.schema.span(block, piece.page, page.shape[1:])[0].stop
                if page.shape[1] and points > self.points:
                    self.schema.require_memory(points, self.held)
                    self.points = points
                self.held += page.nbytes
        self.pages.append((block, piece.copy()))

    def arrays(self, unfinished: np.ndarray, episodes: np.ndarray) -> Arrays:
        for name, variable in self.schema.per_point.items():
            floats = variable._replace(dtype="float32")
            self.values[name] = floats.allocate(self.schema.rows, self.points)
        while self.pages:
            super().add(*self.pages.pop())
        for values in self.values.values():
            values[np.arange(self.points) >= episodes[:, None]] = np.nan
        return super().arrays(unfinished, episodes)


class Reduced:
    """Means and spreads. Blocks are folded in by number, so that the rounding never varies."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self.moments = {
            name: np.zeros((2, schema.cells, schema.points, *variable.shape))
            for name, variable in schema.per_point.items()
        }
        self.counts = np.zeros(schema.cells, np.int64)
        self.pages: dict[int, dict[int, Piece]] = collections.defaultdict(dict)
        self.ended: dict[int, Block] = {}
        self.next = 0
        self._lock = threading.Lock()

    def add(self, block: Block, piece: Piece) -> None:
        # A block that goes on from an older snapshot gives some pages again.
        self.pages[block.number][piece.page] = piece

    def end(self, block: Block) -> None:
        with self._lock:
            self.ended[block.number] = block
            while self.next in self.ended:
                self._fold(self.ended.pop(self.next))
                self.next += 1

    def arrays(self, unfinished: np.ndarray, episodes: np.ndarray) -> Arrays:
        for number in sorted(self.ended):
            self._fold(self.ended.pop(number))
        arrays: Arrays = {}
        for name, moments in self.moments.items():
            dims = self.schema.clock, *self.schema.per_point[name].dims
            mean, std = mean_and_std(moments, self.counts)
            arrays[f"{name}_mean"], arrays[f"{name}_std"] = (dims, mean), (dims, std)
            arrays[f"{name}_count"] = (), self.counts.copy()
        return arrays

    def _fold(self, block: Block) -> None:
        all_cells = self.schema.footprints[block.job].cells
        settings = np.arange(block.start, block.stop) % len(all_cells)
        groups = settings[: len(all_cells)]
        counts, pages = np.bincount(settings)[groups], self.pages.pop(block.number, {})
        for cells in all_cells[groups].T:
            for piece in pages.values():
                for name, moments in piece.arrays.items():
                    curve = self.moments[name]
                    padded = pad(moments, (*moments.shape[:3], *curve.shape[3:]))
                    points = self.schema.span(block, piece.page, moments.shape[2:])[0]
                    where = slice(None), cells, points
                    curve[where] = merge(curve[where], self.counts[cells], padded, counts)
            self.counts[cells] += counts


def by_run(schema: Schema, dims: tuple[str, ...], values: np.ndarray) -> Any:
    """Part the leading axis of cells × runs, as `Arrays` needs."""
    return ("run", *dims), values.reshape(schema.cells, len(schema.run_ids), *values.shape[1:])


def pad(values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if values.shape == shape:
        return values
    widths = [(0, wanted - size) for wanted, size in zip(shape, values.shape, strict=True)]
    return np.pad(values, widths, constant_values=np.nan)


def blank(values: np.ndarray, where: np.ndarray, dtype_for_integers: Any) -> np.ndarray:
    """Return `values` with NaN where a mask of its leading axes holds. Floats change in place."""
    if where.any():
        values = values if values.dtype.kind == "f" else values.astype(dtype_for_integers)
        values[where] = np.nan
    return values
