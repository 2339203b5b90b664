"""The parts of the short reports that environments and solutions display as."""

import dataclasses
import numbers
import textwrap
from collections.abc import Iterable
from typing import Any

import equinox as eqx
import numpy as np

from jaxtd.core.grids import Vary

WIDEST_VALUE = 72


def report(heading: str, parts: Iterable[str]) -> str:
    """Return a heading with its parts indented below it."""
    return "\n".join([heading, *(textwrap.indent(part, "  ") for part in parts)])


def counted(count: int | np.integer, noun: str) -> str:
    return f"{count:,} {noun}{'s' * bool(count != 1)}"


def brief(value: Any) -> str:
    """Return a field's value in one line, cut short if it is long."""
    if isinstance(value, Vary):
        text = f"td.vary({list(value.shown)})"
    elif isinstance(value, numbers.Number):
        text = str(value)
    else:
        text = eqx.tree_pformat(value, width=WIDEST_VALUE)
    return textwrap.shorten(text, WIDEST_VALUE, placeholder=" …")


def shown_fields(owner: Any) -> dict[str, Any]:
    """Return the fields that are meant to be seen."""
    names = [field.name for field in dataclasses.fields(owner) if field.repr]
    return {name: getattr(owner, name, None) for name in names if not name.startswith("_")}


def holds_numbers(*arrays: Any) -> bool:
    """Return whether these can be read. Under `jit` or after `tree.map`, they may be anything."""
    return all(isinstance(array, np.ndarray) for array in arrays)


def aligned(rows: Iterable[Iterable[str]], gap: str = " ") -> str:
    """Return rows of cells as lines, with each column as wide as its widest cell."""
    cells = [list(row) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(gap.join(map(str.ljust, row, widths, strict=True)).rstrip() for row in cells)


def likeliest(probabilities: np.ndarray) -> np.ndarray:
    """Return the actions to which one state's policy gives the most probability."""
    return np.flatnonzero(np.isclose(probabilities, probabilities.max(), rtol=1e-9, atol=0))
