"""Grids: the values that a field takes in a sweep, and their labels."""

import dataclasses
import numbers
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn

import jax
import numpy as np


class NotANumber:
    """Stands where a number may, and refuses arithmetic with advice."""

    def _advice(self) -> str:
        raise NotImplementedError

    def _refuse(self, *_: Any) -> NoReturn:
        raise TypeError(self._advice())

    __add__ = __sub__ = __mul__ = __truediv__ = __pow__ = __neg__ = _refuse
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rpow__ = _refuse


@dataclasses.dataclass(frozen=True, eq=False)
class Vary(NotANumber):
    """A field's values along one axis of a sweep. Made by `vary` and `vary_together`."""

    values: tuple[Any, ...]
    """Exactly as given, each with its own type."""
    shown: tuple[Any, ...]
    """The values as the result gives them."""
    name: str | None = None
    coordinate: str | None = None
    """If the axis numbers configurations, the name under which `shown` lies along it."""
    origin: object = dataclasses.field(default_factory=object, repr=False)
    """The same object in all the grids that move together."""

    @property
    def labels(self) -> tuple[Any, ...]:
        return tuple(range(len(self.values))) if self.coordinate else self.shown

    def converted(self, convert: Callable[[Any], Any]) -> Vary:
        return dataclasses.replace(self, values=tuple(map(convert, self.values)))

    def require_usable(self, name: str) -> None:
        """Raise if the grid is empty, holds NaN or gives one label twice."""
        if not self.values:
            raise ValueError(f"{name}: the grid is empty")
        if np.isnan(np.array(self.values, float)).any():
            raise ValueError(f"{name}: the grid holds NaN")
        distinct, counts = np.unique(self.labels, return_counts=True)
        if counts.max() > 1:
            raise ValueError(f"{name}: the grid repeats {distinct[counts.argmax()]}")

    def __bool__(self) -> NoReturn:
        raise TypeError(
            "a td.vary grid was used as one value. While an object is being made, its varied "
            "fields hold whole grids: test them in its methods instead"
        )

    def _advice(self) -> str:
        return "a td.vary grid takes no arithmetic. Do it first: td.vary(np.array([1, 2]) / 8)"

    def __eq__(self, other: object) -> bool:
        return bool(self) if isinstance(other, numbers.Number) else self is other

    __hash__ = object.__hash__


@dataclasses.dataclass(frozen=True, eq=False)
class Column:
    """A float field's value in each of several settings."""

    values: np.ndarray


def vary(values: Iterable[float], name: str | None = None) -> Any:
    """Sweep a numeric field over `values`.

    The field's name becomes a dimension of the result, unless `name` gives another.

    >>> vary(np.linspace(0.1, 0.4, 4)).labels
    (0.1, 0.2, 0.3, 0.4)
    """
    given: Any = values if hasattr(values, "dtype") or not np.iterable(values) else list(values)
    grid = np.asarray(given)
    if grid.ndim != 1 or grid.dtype.kind not in "biuf":
        raise TypeError(
            f"vary: values must be a flat list of numbers, not {values!r}. To compare anything "
            "else, give td.sweep a dict of agents or environments"
        )
    if name is not None and not (isinstance(name, str) and name.isidentifier()):
        raise ValueError(f"vary: name must be a word such as 'slip', not {name!r}")
    exact = [np.asarray(x).item() for x in given] if isinstance(given, list) else grid.tolist()
    return Vary(tuple(exact), _shown(grid), name)


def vary_together(name: str, /, **fields: Iterable[float]) -> dict[str, Any]:
    """Return grids that move in step, along one dimension `name` which counts them from 0.

    Each keyword is a coordinate along it. This is random search:
    `td.Sarsa(**td.vary_together("config", alpha=alphas, epsilon=epsilons))`.
    """
    grids = {field: vary(values, name) for field, values in fields.items()}
    lengths = {field: len(grid.values) for field, grid in grids.items()}
    if name is None or len(set(lengths.values())) != 1:
        raise ValueError(f"vary_together needs a name, then lists of one length, not {lengths}")
    origin = object()
    return {
        field: dataclasses.replace(grid, coordinate=field, origin=origin)
        for field, grid in grids.items()
    }


def _shown(grid: np.ndarray) -> tuple[Any, ...]:
    """Give 0.3 for linspace's 0.30000000000000004, so that `.sel` finds it, if both run alike."""
    exact = grid.tolist()
    if grid.dtype.kind != "f":
        return tuple(exact)
    short = [float(str(x) if grid.dtype == np.float32 else f"{x:.12g}") for x in grid]
    with np.errstate(over="ignore"):
        alike = np.array(short, np.float32) == grid.astype(np.float32)
    shown = np.where(alike, short, exact).tolist()
    return tuple(shown if len(set(shown)) == len(set(exact)) else exact)


def field_name(path: Sequence[Any]) -> str:
    """Return the innermost name on the way to a leaf."""
    names = [getattr(key, "name", getattr(key, "key", None)) for key in path]
    return [name for name in names if isinstance(name, str)][-1]


def grids_in(tree: Any) -> list[Vary]:
    """Return the grids anywhere in `tree`."""
    return [leaf for leaf in jax.tree.leaves(tree) if isinstance(leaf, Vary)]


def substitute(tree: Any, value_for: Callable[[Vary], Any]) -> Any:
    """Return `tree` with something else in the place of each grid."""
    return jax.tree.map(lambda leaf: value_for(leaf) if isinstance(leaf, Vary) else leaf, tree)
