"""Pieces in, a labelled dataset out."""

import collections
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxtd.runs.recorder import TABLES, TOTALS
from jaxtd.sweeps.execute.blocks import Block
from jaxtd.sweeps.plan.jobs import Job, Request
from jaxtd.sweeps.results.moments import merge
from jaxtd.sweeps.results.pieces import Kind, Piece
from jaxtd.system.memory import require_memory

if TYPE_CHECKING:
    import xarray as xr

TOTALS_BYTES = 8 * len(TOTALS) + 1


class Variable(NamedTuple):
    """What is kept of one run, or of one episode of it."""

    dims: tuple[str, ...]
    shape: tuple[int, ...]
    dtype: Any
    ragged: bool = False
    """Whether some job leaves a part of it unwritten."""

    def allocate(self, *leading: int) -> np.ndarray:
        shape = *leading, *self.shape
        return np.full(shape, np.nan, self.dtype) if self.ragged else np.zeros(shape, self.dtype)


class Schema:
    """The variables of a result. Making one refuses a result that is too large."""

    def __init__(self, request: Request, jobs: Sequence[Job]) -> None:
        self.request = request
        self.per_run = {name: Variable((), (), dtype) for name, dtype in TOTALS.items()}
        self.per_run["finished"] = Variable((), (), np.bool_)
        self.per_episode = {}
        for name in request.recording.tables:
            self.per_run[name] = _variable(TABLES[name], [j.traced.table.get(name) for j in jobs])
        for name in request.recording.names:
            entries = [job.traced.entry[name] for job in jobs]
            self.per_episode[name] = _variable(_entry_dims(name, jobs), entries)
        self._require_distinct_names()
        self.require_memory(request.budget.amount if request.budget.unit == "episodes" else 0)

    def require_memory(self, episodes: int, held: int = 0) -> None:
        """Raise unless a result this long fits. `held` bytes of it are already in memory."""
        request = self.request
        runs = request.grid.size * len(request.runs)
        per_run = sum(
            math.prod(v.shape) * np.dtype(v.dtype).itemsize for v in self.per_run.values()
        )
        numbers = episodes * sum(math.prod(v.shape) for v in self.per_episode.values())
        curves = numbers * (32 * request.grid.size if request.reduce else 4 * runs)
        require_memory(
            runs * per_run + curves - held,
            "Record less (record=() keeps only totals), keep mean curves with reduce=True and "
            "no table, or take the runs in parts with runs=range(...)",
        )

    def _require_distinct_names(self) -> None:
        names = [*self.request.grid.axes]
        for name, variable in self.per_episode.items():
            names += [f"{name}_mean", f"{name}_std"] if self.request.reduce else [name]
            names += [dim for dim in variable.dims if dim not in TABLES["q"]]
        for name, count in collections.Counter(names).items():
            if count > 1:
                raise ValueError(
                    f"record: the result would use the name {name!r} twice. Rename the function, "
                    "or the axis with td.vary(..., name=...)"
                )


class Results:
    """The arrays of a sweep, with cells × runs as one leading axis until the end."""

    def __init__(self, schema: Schema, blocks: Sequence[Block]) -> None:
        self.schema, self.request, self.blocks = schema, schema.request, blocks
        request = self.request
        self.rows = request.grid.size * len(request.runs)
        self.per_run = {name: v.allocate(self.rows) for name, v in schema.per_run.items()}
        self.ended: set[int] = set()
        self.waiting: dict[int, dict[int, Piece]] = collections.defaultdict(dict)
        """Pages that cannot be placed yet, by block and page."""
        self.episodes = request.budget.amount if request.budget.unit == "episodes" else 0
        self.held = 0
        self.folded = 0
        self.counts = np.zeros(request.grid.size, int)
        self.curves = self._allocate_curves()

    def add(self, pieces: list[Piece]) -> None:
        for piece in pieces:
            self._add(piece)

    def _add(self, piece: Piece) -> None:
        if piece.kind in (Kind.PAGE, Kind.LAST_PAGE):
            if self.request.budget.unit == "steps":
                self._make_room(piece)
            if self.request.reduce or self.request.budget.unit == "steps":
                self.waiting[piece.block][piece.page] = piece
            else:
                self._place(piece)
        elif piece.kind in (Kind.END, Kind.STOPPED):
            for rows in self._rows(self.blocks[piece.block]):
                for name, values in piece.arrays.items():
                    self.per_run[name][rows, *map(slice, values.shape[1:])] = values
            self.ended.add(piece.block)
            while self.request.reduce and self.folded in self.ended:
                self._fold(self.folded)
                self.folded += 1

    def dataset(self, attrs: dict[str, Any], partial: bool) -> "xr.Dataset":
        """Label the arrays. In a `partial` result, unfinished runs are NaN and not `finished`."""
        import xarray as xr

        request, grid = self.request, self.request.grid
        coords: dict[str, Any] = {"agent": list(grid.agents)} if grid.has_agent_dim else {}
        coords |= {name: list(values) for name, values in grid.axes.items()}
        cell_dims, cell_shape = tuple(coords), tuple(map(len, coords.values()))
        finished = self.per_run.pop("finished")
        unfinished = ~finished
        variables = {}

        def add(name: str, values: np.ndarray, dims: tuple[str, ...], per_run: bool = True) -> None:
            run_dim, run_size = (("run",), (len(request.runs),)) if per_run else ((), ())
            values = values.reshape((*cell_shape, *run_size, *values.shape[1:]))
            variables[name] = (*cell_dims, *run_dim, *dims), values

        for name, values in self.per_run.items():
            add(name, _blank(values, unfinished, np.float64), self.schema.per_run[name].dims)
        for name, values in self._complete_curves(unfinished).items():
            dims = "episode", *self.schema.per_episode[name].dims
            if request.reduce:
                counts = self.counts.reshape(-1, *[1] * len(dims))
                spread = np.sqrt(values[1] / np.where(counts > 1, counts - 1, np.nan))
                add(f"{name}_mean", np.where(counts > 0, values[0], np.nan), dims, per_run=False)
                add(f"{name}_std", spread, dims, per_run=False)
            else:
                add(name, values, dims)
        if partial:
            add("finished", finished, ())

        _pad_shared_dims(variables)
        sizes = {d: n for dims, v in variables.values() for d, n in zip(dims, v.shape, strict=True)}
        coords["run"] = request.run_ids
        for dim, first in {"episode": 1, "state": 0, "action": 0}.items():
            if dim in sizes:
                coords[dim] = np.arange(first, first + sizes[dim])
        coords.setdefault("agent", next(iter(grid.agents)))
        return xr.Dataset(variables, coords, attrs)

    def _allocate_curves(self) -> dict[str, np.ndarray]:
        curves = {}
        for name, variable in self.schema.per_episode.items():
            if self.request.reduce:
                curves[name] = np.zeros((2, self.request.grid.size, self.episodes, *variable.shape))
            elif self.request.budget.unit == "steps":
                curves[name] = variable._replace(dtype=np.float32).allocate(
                    self.rows, self.episodes
                )
            else:
                curves[name] = variable.allocate(self.rows, self.episodes)
        return curves

    def _complete_curves(self, unfinished: np.ndarray) -> dict[str, np.ndarray]:
        if self.request.reduce:
            for number in sorted(self.ended & self.waiting.keys()):
                self._fold(number)
            return self.curves
        if self.request.budget.unit == "steps" and self.curves:
            self.curves = self._allocate_curves()
            while self.waiting:
                for piece in self.waiting.popitem()[1].values():
                    self._place(piece)
            never_ended = np.arange(self.episodes) >= self.per_run["episodes"][:, None]
            for values in self.curves.values():
                values[never_ended] = np.nan
        return {name: _blank(x, unfinished, np.float32) for name, x in self.curves.items()}

    def _rows(self, block: Block) -> np.ndarray:
        """Return where a block's runs go, shaped (copy, run)."""
        positions, settings = block.job.locate(block.start, block.stop)
        return block.job.cells.T[:, settings] * len(self.request.runs) + positions

    def _span(self, piece: Piece, shape: tuple[int, ...]) -> tuple[slice, ...]:
        """Return the episodes, and the part of each entry, that a page of this shape covers."""
        first = piece.page * self.blocks[piece.block].job.traced.slots
        return slice(first, first + shape[0]), *map(slice, shape[1:])

    def _place(self, piece: Piece) -> None:
        for rows in self._rows(self.blocks[piece.block]):
            for name, values in piece.arrays.items():
                self.curves[name][rows, *self._span(piece, values.shape[1:])] = values

    def _make_room(self, piece: Piece) -> None:
        """Under a step budget, the number of episodes is only learned as the runs go."""
        for name, values in piece.arrays.items():
            if values.shape[1]:
                episodes = self._span(piece, values.shape[1:])[0].stop
                if episodes > self.episodes:
                    self.schema.require_memory(episodes, self.held)
                    self.episodes = episodes
            # A copy of the filled slots lets the block's buffers go.
            piece.arrays[name] = np.ascontiguousarray(values)
            self.held += values.nbytes

    def _fold(self, number: int) -> None:
        block = self.blocks[number]
        settings = block.job.locate(block.start, block.stop)[1]
        groups = settings[: len(block.job.cells)]
        counts = np.bincount(settings)[groups]
        pages = self.waiting.pop(number, {}).values()
        for cells in block.job.cells[groups].T:
            for piece in pages:
                for name, moments in piece.arrays.items():
                    curve = self.curves[name]
                    padded = _pad(moments, (*moments.shape[:3], *curve.shape[3:]))
                    where = slice(None), cells, self._span(piece, moments.shape[2:])[0]
                    curve[where] = merge(curve[where], self.counts[cells], padded, counts)
            self.counts[cells] += counts


def _variable(dims: tuple[str, ...], per_job: Sequence[Any]) -> Variable:
    """Return a variable that holds the largest of the jobs' arrays. A job may have none."""
    present = [x for x in per_job if x is not None]
    shape = tuple(map(max, zip(*(x.shape for x in present), strict=True)))
    ragged = any(x is None or x.shape != shape for x in per_job)
    return Variable(dims, shape, present[0].dtype, ragged)


def _entry_dims(name: str, jobs: Sequence[Job]) -> tuple[str, ...]:
    ranks = {job.traced.entry[name].ndim for job in jobs}
    if len(ranks) > 1:
        raise ValueError(f"record: {name} must have the same number of axes for every agent")
    (rank,) = ranks
    if all(job.traced.entry[name].shape == job.table_shape[:rank] for job in jobs):
        return TABLES["q"][:rank]
    return tuple(f"{name}_{axis}" for axis in range(rank))


def _pad_shared_dims(variables: dict[str, tuple[tuple[str, ...], np.ndarray]]) -> None:
    """Give each dimension one length, as when agents' tables differ in size."""
    sizes: dict[str, int] = {}
    for dims, values in variables.values():
        sizes |= {d: max(n, sizes.get(d, 0)) for d, n in zip(dims, values.shape, strict=True)}
    for name, (dims, values) in variables.items():
        variables[name] = dims, _pad(values, tuple(sizes[dim] for dim in dims))


def _pad(values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if values.shape == shape:
        return values
    widths = [(0, wanted - size) for wanted, size in zip(shape, values.shape, strict=True)]
    return np.pad(values, widths, constant_values=np.nan)


def _blank(values: np.ndarray, rows: np.ndarray, dtype_for_integers: Any) -> np.ndarray:
    if rows.any():
        values = values if values.dtype.kind == "f" else values.astype(dtype_for_integers)
        values[rows] = np.nan
    return values
