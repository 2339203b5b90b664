"""Hyperparameters: the fields of agents and environments, and their checks."""

import dataclasses
import functools
import inspect
import numbers
import re
from typing import Any

import equinox as eqx
import jax
import numpy as np

from jaxtd.core.grids import Vary, grids_in


class Component(eqx.Module):
    """A frozen dataclass and pytree whose numeric fields can be swept."""

    def __check_init__(self) -> None:
        for field in dataclasses.fields(self):
            _require_live_default(type(self), field.name)
            value = getattr(self, field.name)
            if isinstance(value, Vary):
                value.require_usable(field.name)
            if field.metadata.get("static") and grids_in(value):
                raise TypeError(f"{field.name} is a static field, which td.vary cannot reach")
            if re.search(r"\bfloat\b", str(field.type)):
                object.__setattr__(self, field.name, _as_real(value))


def overrides(component: Component, base: type, method: str) -> bool:
    """Return whether a component's class has another `method` than that of `base`."""
    return getattr(type(component), method) is not getattr(base, method)


def recast[Kind](component: Component, kind: type[Kind], **changes: Any) -> Kind:
    """Return a `kind` with the fields of `component` and some `changes`, made with no checks."""
    copy = object.__new__(kind)
    for name, value in (vars(component) | changes).items():
        object.__setattr__(copy, name, value)
    return copy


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


def _as_real(value: Any) -> Any:
    """Make `gamma=1` mean `gamma=1.0`: whole numbers would be compiled in as constants."""
    if isinstance(value, Vary):
        return value.converted(float)
    return float(value) if isinstance(value, numbers.Integral) else value


def require_one_setting(name: str, tree: Any) -> None:
    """Raise if there is a grid anywhere in `tree`."""
    if grids_in(tree):
        raise TypeError(f"{name} holds td.vary(...), but this takes one setting at a time")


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


def require_count(name: str, value: Any, low: int = 1, high: float = 2**31 - 1) -> int:
    """Return `value` as an int, or raise unless it is a whole number in [low, high]."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or value % 1 != 0:
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    count = int(value)  # type: ignore[call-overload]
    if not low <= count <= high:
        allowed = f"between {low:,} and {high:,}" if high < np.inf else f"at least {low:,}"
        raise ValueError(f"{name} must be {allowed}, not {count:,}")
    return count


def checked_size(name: str, size: Any, low: int = 1, high: int = 2**31 - 1) -> Any:
    """Return an int in [low, high], or a grid of them."""
    check = functools.partial(require_count, name, low=low, high=high)
    if not isinstance(size, Vary):
        return check(size)
    whole = size.converted(check)
    return dataclasses.replace(whole, shown=whole.values)


def in_table_order(table: Any) -> np.ndarray:
    """Return a table as an array that ends in (state, action), heeding any labels that it has."""
    labelled = [dim for dim in ("state", "feature", "action") if dim in getattr(table, "dims", ())]
    if labelled:
        table = table.transpose(..., *labelled)
        shuffled = [dim for dim in labelled if not table.get_index(dim).is_monotonic_increasing]
        table = table.sortby(shuffled) if shuffled else table
    return np.asarray(table)
