"""StableHLO's elementwise operations, with XLA's answers for the edge cases."""

import operator
from collections.abc import Callable

import numpy as np

from jaxtd.kernel.front import maths
from jaxtd.kernel.middle.bounds import type_bounds
from jaxtd.kernel.middle.nodes import BOOL, Node


def _is_float(x: Node) -> bool:
    return x.dtype.kind == "f"


def _extreme(op: str) -> Callable[[Node, Node], Node]:
    def extreme(a: Node, b: Node) -> Node:
        if a.dtype == BOOL:
            return a | b if op == "max" else a & b
        if not _is_float(a):
            return a.apply(op, b)
        if b.constant:
            a, b = b, a
        if a.is_(-np.inf if op == "max" else np.inf):
            return b
        # The graph's min and max give b if either is NaN. All ones is a NaN too.
        return (maths.bits(a.apply(op, b)) | 0 - maths.is_nan(a).cast(maths.bits(a).dtype)).view(
            a.dtype
        )

    return extreme


maximum, minimum = _extreme("max"), _extreme("min")


def add(a: Node, b: Node) -> Node:
    return a | b if a.dtype == BOOL else a + b


def multiply(a: Node, b: Node) -> Node:
    return a & b if a.dtype == BOOL else a * b


def add_product(total: Node, a: Node, b: Node) -> Node:
    return add(total, multiply(convert(a, total.dtype), convert(b, total.dtype)))


def _divide(a: Node, b: Node) -> Node:
    return a / b if _is_float(a) else b.equals(0).choose(~a.like(0), a / b)


def _remainder(a: Node, b: Node) -> Node:
    return maths.library("fmod", a, b) if _is_float(a) else b.equals(0).choose(a, a % b)


def _unsigned(x: Node) -> Node:
    return x.view(f"u{x.dtype.itemsize}")


def _shift(op: str) -> Callable[[Node, Node], Node]:
    def shift(x: Node, count: Node) -> Node:
        width, count = 8 * x.dtype.itemsize, _unsigned(count)
        shifted = _unsigned(x).apply(op, count & (width - 1))
        return (count < width).choose(shifted, 0).view(x.dtype)

    return shift


def _shift_right_arithmetic(x: Node, count: Node) -> Node:
    count = _unsigned(count).min(8 * x.dtype.itemsize - 1)
    return (maths.bits(x) >> maths.bits(count)).view(x.dtype)


def _sign(x: Node) -> Node:
    return (x > 0).choose(1, (x < 0).choose(-1, x)) if x.dtype.kind != "u" else x.min(1)


def _round_away(x: Node) -> Node:
    size = x.apply("abs")
    whole = size.apply("floor")
    return maths.copy_sign(whole + (size - whole >= 0.5).cast(x.dtype), x)


def _power(x: Node, y: Node) -> Node:
    if _is_float(x):
        return maths.pow(x, y)
    result, square = x.like(1), x
    for bit in range(8 * x.dtype.itemsize):
        result = ((y >> bit) & 1).equals(0).choose(result, result * square)
        square = square * square
    return ((y < 0) & ~(x * x).equals(1)).choose(0, result)


def convert(x: Node, dtype: np.dtype) -> Node:
    """Convert; floats saturate when they become integers, and NaN becomes 0."""
    if dtype == BOOL:
        return x if x.dtype == BOOL else ~x.equals(0)
    if not (_is_float(x) and dtype.kind in "iu"):
        return x.cast(dtype)
    low, high = type_bounds(dtype)
    whole = (x >= float(high)).choose(high, x.max(float(low)).cast(dtype))
    return maths.is_nan(x).choose(0, whole) if low else whole


def _in_total_order(x: Node) -> Node:
    pattern = maths.bits(x)
    return (pattern < 0).choose(pattern ^ type_bounds(pattern.dtype)[1], pattern)


def compare(direction: str, total_order: bool, a: Node, b: Node) -> Node:
    if total_order:
        a, b = _in_total_order(a), _in_total_order(b)
    if direction == "NE":
        return maths.is_nan(a) if a is b and _is_float(a) else ~a.equals(b)
    return a.equals(b) if direction == "EQ" else getattr(operator, direction.lower())(a, b)


ELEMENTWISE: dict[str, Callable[..., Node]] = {
    "abs": lambda x: x.apply("abs") if _is_float(x) else x.max(0 - x),
    "and": operator.and_,
    "atan2": lambda y, x: maths.library("atan2", y, x),
    "cbrt": lambda x: maths.library("cbrt", x),
    "ceil": lambda x: x.apply("ceil"),
    "clamp": lambda low, x, high: minimum(maximum(x, low), high),
    "cosine": maths.cos,
    "count_leading_zeros": lambda x: x.apply("ctlz"),
    "divide": _divide,
    "exp2": maths.exp2,
    "exponential": maths.exp,
    "exponential_minus_one": maths.expm1,
    "floor": lambda x: x.apply("floor"),
    "fma": lambda a, b, c: a.apply("fma", b, c),
    "is_finite": lambda x: x.apply("abs") < np.inf,
    "log": maths.log,
    "log2": maths.log2,
    "log_plus_one": maths.log1p,
    "logistic": lambda x: 1 / (1 + maths.exp(maths.negate(x))),
    "maximum": maximum,
    "minimum": minimum,
    "multiply": multiply,
    "negate": maths.negate,
    "not": operator.invert,
    "or": operator.or_,
    "popcnt": lambda x: x.apply("ctpop"),
    "power": _power,
    "remainder": _remainder,
    "round_nearest_afz": _round_away,
    "round_nearest_even": lambda x: x.apply("roundeven"),
    "rsqrt": lambda x: 1 / x.apply("sqrt"),
    "shift_left": _shift("shl"),
    "shift_right_arithmetic": _shift_right_arithmetic,
    "shift_right_logical": _shift("shr"),
    "sign": _sign,
    "sine": maths.sin,
    "sqrt": lambda x: x.apply("sqrt"),
    "tan": lambda x: maths.sin(x) / maths.cos(x),
    "tanh": maths.tanh,
    "xor": operator.xor,
}
"""Each maps a StableHLO name to a function of scalar nodes."""
