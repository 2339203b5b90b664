"""Elementary functions.

In float32 they are series in + − × ÷, so they fill every lane and give the same bits on every
device. In float64 they call the C library.
"""

import functools
import math
from collections.abc import Callable, Sequence
from fractions import Fraction

import numpy as np

from jaxtd.kernel.middle.nodes import Node

# ln 2 in two parts; the first has few enough bits that small multiples of it are exact.
LN2_HIGH = 355 / 512
LN2_LOW = math.log(2) - LN2_HIGH


def _float32_only(function: Callable[..., Node]) -> Callable[..., Node]:
    @functools.wraps(function)
    def either(x: Node, *others: Node) -> Node:
        if x.dtype == np.float32:
            return function(x, *others)
        return library(function.__name__, x, *others)

    return either


def library(name: str, *args: Node) -> Node:
    """Call the C library's double-precision function."""
    wide = [arg.cast(np.float64) for arg in args]
    return args[0].graph.make("call", wide[0].dtype, *wide, detail=name).cast(args[0].dtype)


def is_nan(x: Node) -> Node:
    return (
        x.graph.false
        if x.constant and x.detail == x.detail
        else x.graph.make("nan", np.dtype(bool), x)
    )


def bits(x: Node) -> Node:
    return x.view(f"i{x.dtype.itemsize}")


def copy_sign(size: Node, sign: Node) -> Node:
    return (bits(size.apply("abs")) | (bits(sign) & bits(sign.like(-0.0)))).view(size.dtype)


def negate(x: Node) -> Node:
    return (bits(x) ^ bits(x.like(-0.0))).view(x.dtype) if x.dtype.kind == "f" else 0 - x


def _polynomial(x: Node, coefficients: Sequence[float]) -> Node:
    result = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = result * x + coefficient
    return result


def _exp_series(r: Node) -> Node:
    """exp(r) − 1, for |r| ≤ ln 2 / 2."""
    return r + r * r * _polynomial(r, [1 / math.factorial(k) for k in range(2, 8)])


def _times_power_of_two(x: Node, n: Node) -> Node:
    half = n >> 1  # Two factors, since 2^n alone may not be a normal number.
    return x * ((half + 127) << 23).view(np.float32) * ((n - half + 127) << 23).view(np.float32)


@_float32_only
def exp(x: Node) -> Node:
    bounded = x.max(-105).min(90)
    n = (bounded * (1 / math.log(2))).apply("roundeven")
    r = bounded - n * LN2_HIGH - n * LN2_LOW
    return is_nan(x).choose(x, _times_power_of_two(1 + _exp_series(r), n.cast(np.int32)))


@_float32_only
def exp2(x: Node) -> Node:
    bounded = x.max(-152).min(130)
    n = bounded.apply("roundeven")
    fraction = 1 + _exp_series((bounded - n) * math.log(2))
    return is_nan(x).choose(x, _times_power_of_two(fraction, n.cast(np.int32)))


@_float32_only
def expm1(x: Node) -> Node:
    return (x.apply("abs") < 0.34).choose(_exp_series(x), exp(x) - 1)


def _split_exponent(x: Node) -> tuple[Node, Node]:
    """Return m in [√½, √2) and e such that x = m × 2^e."""
    subnormal = x < 2.0**-126
    pattern = bits(subnormal.choose(x * 2.0**24, x))
    exponent = (pattern - bits(x.like(math.sqrt(0.5)))) >> 23
    mantissa = (pattern - (exponent << 23)).view(np.float32)
    return mantissa, exponent - subnormal.cast(np.int32) * 24


def _log_series(m: Node, terms: int) -> Node:
    """ln m = 2 artanh((m − 1) / (m + 1))."""
    s = (m - 1) / (m + 1)
    return 2 * s + s * (s * s) * _polynomial(s * s, [2 / (2 * k + 3) for k in range(terms)])


def _log_edges(x: Node, ordinary: Node) -> Node:
    finite = (x < np.inf).choose(ordinary, x.cast(ordinary.dtype))
    return (x > 0).choose(finite, x.equals(0).choose(-np.inf, ordinary.like(np.nan)))


@_float32_only
def log(x: Node) -> Node:
    mantissa, exponent = _split_exponent(x)
    e = exponent.cast(np.float32)
    return _log_edges(x, e * LN2_HIGH + (_log_series(mantissa, 4) + e * LN2_LOW))


@_float32_only
def log2(x: Node) -> Node:
    mantissa, exponent = _split_exponent(x)
    return _log_edges(x, exponent.cast(np.float32) + _log_series(mantissa, 4) * (1 / math.log(2)))


@_float32_only
def log1p(x: Node) -> Node:
    rounded = 1 + x
    # The ratio makes up for what rounding took from x.
    corrected = log(rounded) * (x / (rounded - 1))
    return (rounded.equals(1) | x.equals(np.inf)).choose(x, corrected)


@_float32_only
def tanh(x: Node) -> Node:
    t = expm1(x.apply("abs") * -2)
    return copy_sign(t / (t + 2), x)


@_float32_only
def pow(x: Node, y: Node) -> Node:
    # y × ln|x| reaches 100, so it needs more than float32 to leave 24 good bits after exp.
    size = x.apply("abs")
    mantissa, exponent = _split_exponent(size)
    wide = _log_series(mantissa.cast(np.float64), 5) + exponent.cast(np.float64) * math.log(2)
    power = (_log_edges(size, wide) * y.cast(np.float64)).max(-105).min(90)
    n = (power * (1 / math.log(2))).apply("roundeven")
    r = (power - n * math.log(2)).cast(np.float32)
    result = _times_power_of_two(1 + _exp_series(r), n.cast(np.int32))

    whole = y.apply("floor").equals(y)
    odd = whole & ~(y * 0.5).apply("floor").equals(y * 0.5)
    result = size.equals(1).choose(1, result)
    result = odd.choose(copy_sign(result, x), result)
    undefined = is_nan(x) | is_nan(y) | ((x < 0) & (size < np.inf) & ~whole)
    return (y.equals(0) | x.equals(1)).choose(1, undefined.choose(np.nan, result))


@functools.cache
def _turns_per_unit() -> np.ndarray:
    """For each float32 exponent, the turns in one unit of the mantissa, as a 64-bit fraction."""

    def arctan_inverse(n: int) -> Fraction:
        return sum(
            (Fraction((-1) ** k, (2 * k + 1) * n ** (2 * k + 1)) for k in range(48)), Fraction()
        )

    turn = 32 * arctan_inverse(5) - 8 * arctan_inverse(239)  # Machin's formula for 2π.
    return np.array([round(Fraction(2) ** (e - 86) / turn) % 2**64 for e in range(256)], np.uint64)


def _sine(x: Node, quarter_turns: int) -> Node:
    """sin(|x| + quarter_turns × π/2). Whole turns overflow away, however large x is."""
    graph, size = x.graph, x.apply("abs")
    table = graph.memory(graph.buffer((256,), np.uint64, False, _turns_per_unit()))
    mantissa = ((bits(size) & 0x7FFFFF) | 0x800000).cast(np.uint64)
    phase = mantissa * graph.load(table, (bits(size) >> 23) & 255) + 2**61
    quadrant = (phase >> 62).cast(np.int32) + quarter_turns
    upper = ((phase >> 38) & 0xFFFFFF).cast(np.int32) - 2**23
    lower = ((phase >> 14) & 0xFFFFFF).cast(np.int32)
    reduced = (upper.cast(np.float32) + lower.cast(np.float32) * 2.0**-24) * (math.pi * 2.0**-25)
    r = (size < 0.78).choose(size, reduced)
    odd, even = ([(-1) ** k / math.factorial(2 * k + j) for k in range(1, 6)] for j in (1, 0))
    sine = r + r * (r * r) * _polynomial(r * r, odd[:4])
    cosine = 1 + (r * r) * _polynomial(r * r, even)
    value = (quadrant & 1).equals(0).choose(sine, cosine)
    return (size < np.inf).choose((quadrant & 2).equals(0).choose(value, negate(value)), np.nan)


@_float32_only
def sin(x: Node) -> Node:
    return _sine(x, 0) * copy_sign(x.like(1), x)


@_float32_only
def cos(x: Node) -> Node:
    return _sine(x, 1)
