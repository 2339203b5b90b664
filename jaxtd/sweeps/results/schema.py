"""The shape and labels of a result, as plain data that a checkpoint can keep."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxtd.system.memory import require_memory


class Variable(NamedTuple):
    """What is kept of one run, or of one point of its curves."""

    dims: Sequence[str]
    shape: Sequence[int]
    dtype: str
    gaps: bool = False
    """Whether a part of it may be left unwritten, and so NaN."""

    def allocate(self, *leading: int) -> np.ndarray:
        """Return memory that may hold anything. Rows that stay unwritten must be blanked."""
        shape = *leading, *self.shape
        return np.full(shape, np.nan, np.float32) if self.gaps else np.empty(shape, self.dtype)


class Footprint(NamedTuple):
    """Where a job's results go. Its runs are numbered position × settings + setting."""

    cells: np.ndarray
    """Shaped (setting, copy)."""
    positions: np.ndarray
    """Along the dimension `run`."""
    slots: int
    """The points in a page."""

    @property
    def size(self) -> int:
        return len(self.cells) * len(self.positions)

    def plain(self) -> list[Any]:
        return [self.cells.tolist(), _packed(self.positions), self.slots]


class Block(NamedTuple):
    """A stretch of a job's runs, which one worker takes from start to end."""

    number: int
    job: int
    start: int
    stop: int

    @property
    def size(self) -> int:
        return self.stop - self.start


def cut_blocks(footprints: Sequence[Footprint], counts: Sequence[int]) -> list[Block]:
    """Return the blocks in working order. Jobs take turns, which steadies the time estimate."""
    turns = sorted((i / count, j, i) for j, count in enumerate(counts) for i in range(count))
    return [
        Block(number, j, *(footprints[j].size * k // counts[j] for k in (i, i + 1)))
        for number, (_, j, i) in enumerate(turns)
    ]


@dataclasses.dataclass(frozen=True)
class Schema:
    """All that is needed to turn pieces into a dataset."""

    dims: dict[str, Sequence[Any]]
    """The labels of each dimension before `run`."""
    coordinates: dict[str, tuple[Sequence[str], Any]]
    run_ids: np.ndarray
    per_run: dict[str, Variable]
    per_point: dict[str, Variable]
    clock: str
    """The dimension of the points: "episode" or "step"."""
    every: int
    end: int | None
    """The clock at the last point, or None if runs differ in that."""
    reduce: bool
    marks_failures: bool
    footprints: list[Footprint]
    attrs: dict[str, Any]

    @property
    def cells(self) -> int:
        return math.prod(map(len, self.dims.values()))

    @property
    def rows(self) -> int:
        return self.cells * len(self.run_ids)

    @property
    def points(self) -> int:
        return -(-(self.end or 0) // self.every)

    def rows_of(self, block: Block) -> np.ndarray:
        """Return where a block's runs go along cells × runs, shaped (copy, run)."""
        cells, positions, _ = self.footprints[block.job]
        runs, settings = np.divmod(np.arange(block.start, block.stop), len(cells))
        return cells.T[:, settings] * len(self.run_ids) + positions[runs]

    def span(self, block: Block, page: int, shape: tuple[int, ...]) -> tuple[slice, ...]:
        """Return the points, and the part of each, that a page of this shape covers."""
        first = page * self.footprints[block.job].slots
        return slice(first, first + shape[0]), *map(slice, shape[1:])

    def require_memory(self, points: int, held: int = 0) -> None:
        """Raise unless a result this long fits. `held` bytes of it are already in memory."""
        sizes = (math.prod(v.shape) * np.dtype(v.dtype).itemsize for v in self.per_run.values())
        numbers = points * sum(math.prod(v.shape) for v in self.per_point.values())
        curves = numbers * (32 * self.cells if self.reduce else 4 * self.rows)
        require_memory(
            self.rows * sum(sizes) + curves - held,
            "Record less (record=() keeps only totals, and every=100 one point in 100), keep mean "
            "curves with reduce=True and no table, or take the runs in parts with runs=range(...)",
        )

    def plain(self) -> dict[str, Any]:
        """Return the schema as JSON can hold it."""
        footprints = [footprint.plain() for footprint in self.footprints]
        return vars(self) | {"run_ids": _packed(self.run_ids), "footprints": footprints}

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> Schema:
        fields: dict[str, Any] = plain | {"run_ids": _unpacked(plain["run_ids"])}
        for kind in ("per_run", "per_point"):
            fields[kind] = {name: Variable(*parts) for name, parts in plain[kind].items()}
        fields["footprints"] = [
            Footprint(np.array(cells), _unpacked(positions), slots)
            for cells, positions, slots in plain["footprints"]
        ]
        return cls(**fields)


def _packed(numbers: np.ndarray) -> Any:
    """Millions of run ids are nearly always consecutive."""
    if (np.diff(numbers) == 1).all():
        return {"first": int(numbers[0]), "count": len(numbers)}
    return numbers.tolist()


def _unpacked(packed: Any) -> np.ndarray:
    return (
        packed["first"] + np.arange(packed["count"])
        if isinstance(packed, dict)
        else np.array(packed)
    )
