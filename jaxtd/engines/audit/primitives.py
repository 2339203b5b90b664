"""One primitive at a time on JAX itself, and the last bits in which the kernel may differ.

The kernel has its own `exp`, `log` and the like, and its own order for sums. Where its answer
is within rounding of JAX's, the reference goes on with the kernel's. A step can then be
compared exactly, even when that last bit decides a tie.
"""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxtd.engines.audit.numpy_rules import key_words, pack_key
from jaxtd.engines.audit.residuals import CLAIMS, is_solution
from jaxtd.kernel import Unsupported
from jaxtd.kernel.back.cpu.kernel import CpuKernel
from jaxtd.kernel.back.cpu.rows import map_rows, with_spare_row
from jaxtd.kernel.back.host import host_cpu
from jaxtd.kernel.front.program import trace_map
from jaxtd.system.forks import require_xla
from jaxtd.system.jax_internals import on_host

ELEMENTARY = {
    "atan2", "cbrt", "cos", "exp", "exp2", "expm1", "integer_pow", "log", "log1p", "log2",
    "logistic", "pow", "rsqrt", "sin", "tan", "tanh",
}  # fmt: skip
SUMMING = {
    "conv_general_dilated", "cumprod", "cumsum", "dot_general", "reduce_prod", "reduce_sum",
    "reduce_window_sum",
}  # fmt: skip
SPELLED_OUT = {
    "acos", "acosh", "asin", "asinh", "atan", "atanh", "bessel_i0e", "bessel_i1e", "cosh",
    "cumlogsumexp", "digamma", "erf", "erf_inv", "erfc", "igamma", "igammac", "lgamma",
    "polygamma", "random_gamma", "regularized_incomplete_beta", "sinh", "zeta",
}  # fmt: skip
"""JAX writes these as long formulas, which magnify the last bits of their parts."""
INEXACT = ELEMENTARY | SUMMING | SPELLED_OUT | CLAIMS.keys()


def is_key(aval: Any) -> bool:
    return jnp.issubdtype(aval.dtype, jax.dtypes.prng_key)


def on_words(equation: Any) -> Callable[..., list[Any]]:
    """Return an equation as a JAX function in which each key is its two words."""

    def function(*operands: Any) -> list[Any]:
        primitive, pairs = equation.primitive, zip(operands, equation.invars, strict=True)
        opened = [
            jax.random.wrap_key_data(x, impl="threefry2x32") if is_key(var.aval) else x
            for x, var in pairs
        ]
        with equation.ctx.manager:
            results = primitive.bind(*opened, **primitive.get_bind_params(equation.params))
        results = results if primitive.multiple_results else [results]
        return [jax.random.key_data(x) if is_key(x) else x for x in results]

    return function


def on_jax(equation: Any, operands: Sequence[np.ndarray], function: Any = None) -> list[np.ndarray]:
    """Return JAX's results for an equation, with the kernel's last bits where they may differ."""
    require_xla()
    pairs = zip(operands, equation.invars, strict=True)
    words = [key_words(x) if is_key(var.aval) else x for x, var in pairs]
    wide = any(x.itemsize == 8 for x in words) or None
    with on_host(), jax.enable_x64(True) if wide else contextlib.nullcontext():
        results = list(map(np.asarray, (function or on_words(equation))(*words)))
        if equation.primitive.name in INEXACT and results[0].dtype.kind == "f":
            with contextlib.suppress(Unsupported):  # The step then never uses the result.
                results = _with_kernels_bits(equation, words, results)
    pairs = zip(results, equation.outvars, strict=True)
    return [pack_key(x) if is_key(var.aval) else x for x, var in pairs]


def _with_kernels_bits(
    equation: Any, operands: list[np.ndarray], expected: list[np.ndarray]
) -> list[np.ndarray]:
    shapes = tuple(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in operands)
    batch = with_spare_row([x[None] for x in operands], shapes)
    actual = [x[0] for x in map_rows(_alone(_Signature(equation), shapes), (), batch).state()[1]]
    if equation.primitive.name not in CLAIMS:
        return [_where_close(equation, operands, actual[0], expected[0])]
    return actual if is_solution(equation, operands, actual, expected[0]) else expected


def _where_close(equation: Any, operands: list[np.ndarray], actual: Any, expected: Any) -> Any:
    info = np.finfo(expected.dtype)
    gap = abs(np.clip(actual, info.min, info.max) - np.clip(expected, info.min, info.max))
    close = gap <= _tolerance(equation, operands, expected) + info.tiny
    # XLA takes a subnormal operand for zero.
    flushed = [(x != 0) & (abs(x) < info.tiny) for x in operands if x.shape == expected.shape]
    return np.where(functools.reduce(np.logical_or, flushed, close), actual, expected)


def _tolerance(equation: Any, operands: list[np.ndarray], expected: np.ndarray) -> np.ndarray:
    name, eps = equation.primitive.name, np.finfo(np.float32).eps
    if name in SPELLED_OUT:
        return 1e-3 * (abs(expected) + 1e-2)
    if name in ELEMENTARY:
        # Near a zero or a pole of these, the error is that of the angle.
        angle = 1e-9 * (1 + expected**2 * (name == "tan")) * (name in ("sin", "cos", "tan"))
        return 64 * eps * abs(expected) + angle
    (magnitude,) = on_words(equation)(*map(abs, operands))
    return max(x.size for x in operands) * eps * np.asarray(magnitude)


class _Signature:
    """An equation, equal to others that apply the same primitive in the same way."""

    def __init__(self, equation: Any) -> None:
        self.equation, self.key = equation, (equation.primitive, *equation.params.items())

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: Any) -> bool:
        return self.key == other.key


@functools.lru_cache(256)
def _alone(signature: _Signature, shapes: tuple[Any, ...]) -> CpuKernel:
    function = on_words(signature.equation)
    return CpuKernel(trace_map(lambda _, operands: function(*operands), (), shapes), host_cpu())
