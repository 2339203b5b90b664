"""Hyperparameters: the fields of agents and environments, their grids and their checks."""

import dataclasses
import functools
import inspect
import numbers
import re
from collections.abc import Iterable
from typing import Any

import equinox as eqx
import jax
import numpy as np


@dataclasses.dataclass(frozen=True, eq=False)
class Vary:
    """One axis of a sweep. Made by `vary`."""

    values: tuple[float, ...]
    name: str | None = None
    real: bool = False
    """Whether the values stand for floats, even if they were typed as whole numbers."""

    def typed(self, value: Any) -> Any:
        """Return one of the values as the field would hold it."""
        return float(value) if self.real else value


def vary(values: Iterable[float], name: str | None = None) -> Any:
    """Sweep a numeric field over `values`.

    The field's name becomes a dimension of the result, unless `name` gives another.

    >>> vary(np.linspace(0.1, 0.4, 4)).values
    (0.1, 0.2, 0.3, 0.4)
    """
    grid = np.asarray(list(values) if np.iterable(values) else values)
    if grid.ndim != 1 or grid.dtype.kind not in "biuf":
        raise TypeError(f"vary: values must be a flat list of numbers, not {values!r}")
    if name is not None and not (isinstance(name, str) and name.isidentifier()):
        raise ValueError(f"vary: name must be a word such as 'slip', not {name!r}")
    real = grid.dtype.kind == "f"
    # Rounding gives back 0.3 for linspace's 0.30000000000000004, so that `.sel` finds it.
    digits = 6 if grid.dtype == np.float32 else 12
    typed = tuple(float(f"{x:.{digits}g}") if real else x for x in grid.tolist())
    return Vary(typed, name, real)


class Component(eqx.Module):
    """A frozen dataclass and pytree whose numeric fields can be swept."""

    def __check_init__(self) -> None:
        for field in dataclasses.fields(self):
            _require_live_default(type(self), field.name)
            value = getattr(self, field.name)
            if isinstance(value, Vary):
                _check_grid(field.name, value.values)
            if re.search(r"\bfloat\b", str(field.type)):
                object.__setattr__(self, field.name, _as_real(value))


@functools.lru_cache(1024)
def _require_live_default(kind: type, name: str) -> None:
    """Raise if a subclass sets an inherited field in a way that dataclasses would ignore."""
    owner = next((base for base in kind.__mro__ if name in vars(base)), None)
    if owner is None or not any(name in inspect.get_annotations(b) for b in owner.__mro__[1:]):
        return
    if name not in inspect.get_annotations(owner) or "__init__" not in vars(owner):
        raise TypeError(
            f"{owner.__name__} sets {name} in its class body, where that would be ignored. Pass "
            f"{name}=... when you make it, or for an agent annotate it: `{name}: float = ...`"
        )


def is_swept(tree: Any) -> bool:
    """Return whether there is a grid anywhere in `tree`."""
    return any(isinstance(leaf, Vary) for leaf in jax.tree.leaves(tree))


def _as_real(value: Any) -> Any:
    """Make `gamma=1` mean `gamma=1.0`: whole numbers would be compiled in as constants."""
    if isinstance(value, Vary) and not value.real:
        return dataclasses.replace(value, real=True)
    return float(value) if isinstance(value, numbers.Integral) else value


def _check_grid(name: str, values: tuple[float, ...]) -> None:
    if not values:
        raise ValueError(f"{name}: the grid is empty")
    if np.isnan(values).any():
        raise ValueError(f"{name}: the grid holds NaN")
    distinct, counts = np.unique(values, return_counts=True)
    if counts.max() > 1:
        raise ValueError(f"{name}: the grid repeats {distinct[counts.argmax()]}")


def require_between(
    name: str, value: Any, low: float = -np.inf, high: float = np.inf, *, table: bool = False
) -> None:
    """Raise unless `value` is a finite number in [low, high], or a grid or `table` of them."""
    if isinstance(value, jax.core.Tracer):
        return
    given = np.asarray(value.values if isinstance(value, Vary) else value)
    if given.dtype.kind not in "iuf":
        raise TypeError(f"{name} must be a number, not {value!r}")
    if given.ndim and not (table or isinstance(value, Vary)):
        raise TypeError(f"{name} must be one number; to sweep it, write {name}=td.vary([...])")
    finite = np.abs(given) <= np.finfo(np.float32).max
    wrong = given[~(finite & (given >= low) & (given <= high))]
    if wrong.size:
        allowed = "finite" if low == -np.inf else f"between {low:g} and {high:g}"
        raise ValueError(f"{name} must be {allowed}, not {wrong.flat[0]}")


def require_count(name: str, value: Any, low: int = 1, high: int = 2**31 - 1) -> int:
    """Return `value` as an int, or raise unless it is a whole number in [low, high]."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or value % 1 != 0:
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    count = int(value)  # type: ignore[call-overload]
    if not low <= count <= high:
        raise ValueError(f"{name} must be between {low:,} and {high:,}, not {count:,}")
    return count
