"""The range of values that an integer operation can give."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

_MONOTONE: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "min": min,
    "max": max,
}
"""Operations whose extremes lie at the corners of their arguments' ranges."""


@functools.cache
def type_bounds(dtype: np.dtype) -> tuple[int, int]:
    """Return the range of an integer type, and (0, 1) for any other."""
    return (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.kind in "iu" else (0, 1)


def bounds(op: str, dtype: np.dtype, args: Sequence[Any], detail: Any) -> tuple[int, int]:
    """Return a range that holds the result for any arguments within their own ranges."""
    least, most = type_bounds(dtype)
    if dtype.kind not in "iu":
        return least, most
    low, high = _unwrapped_bounds(op, args, detail) or (least, most)
    return (low, high) if least <= low and high <= most else (least, most)


def _unwrapped_bounds(op: str, args: Sequence[Any], detail: Any) -> tuple[int, int] | None:
    if op == "constant":
        return int(detail), int(detail)
    if op == "select":
        return min(args[1].low, args[2].low), max(args[1].high, args[2].high)
    if op == "cast" and args[0].dtype.kind != "f":
        return args[0].low, args[0].high
    if len(args) != 2:
        return None
    a, b = args
    if op in _MONOTONE:
        corners = [_MONOTONE[op](x, y) for x in (a.low, a.high) for y in (b.low, b.high)]
        return min(corners), max(corners)
    if op == "and" and max(a.low, b.low) >= 0:
        return 0, min(x.high for x in args if x.low >= 0)
    if op == "shr" and b.constant:
        return a.low >> b.low, a.high >> b.low
    if op == "div" and a.low >= 0 and b.low > 0:
        return a.low // b.high, a.high // b.low
    if op == "rem" and b.low > 0:
        return (0 if a.low >= 0 else 1 - b.high), b.high - 1
    return None
