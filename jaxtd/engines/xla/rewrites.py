"""Operations that `predication` writes in another way, for speed or for repeatable bits.

A rule takes (call, *operands, **params), where `call` applies a function with these same rules.
It returns the operation's results, or None to leave it alone.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import jaxpr_as_fun
from jax.extend.random import threefry_prng_impl

from jaxtd.kernel.front.threefry import threefry

SHORT = 16
"""The longest vector that is written out entry by entry."""

Call = Callable[..., Any]
Results = Sequence[Array] | None


def _round(primitive: Any, call: Call, *operands: Array, **params: Any) -> Results:
    """Round a product before it is used.

    XLA fuses it with a sum or not as the shapes suit it, which would let a run's bits depend
    on the size of its batch. A select that changes nothing keeps the two apart.
    """
    product = primitive.bind(*operands, **params)
    if not jnp.issubdtype(product.dtype, jnp.floating):
        return [product]
    return [lax.select(product != product, lax.full_like(product, np.nan), product)]


def _sum(call: Call, array: Array, *, axes: Sequence[int], **_: Any) -> Results:
    """Add floats in a fixed order. XLA's order depends on the number of lanes."""
    if not (axes and np.size(array) and jnp.issubdtype(array.dtype, jnp.floating)):
        return _reduce(lax.add, call, array, axes=axes)
    terms = lax.collapse(jnp.moveaxis(array, axes, range(len(axes))), 0, len(axes))
    while len(terms) > SHORT:
        terms = jnp.pad(terms, [(0, -len(terms) % SHORT)] + [(0, 0)] * (terms.ndim - 1))
        terms = functools.reduce(lax.add, _entries(terms.reshape(SHORT, -1, *terms.shape[1:])))
    return [functools.reduce(lax.add, _entries(terms))]


def _dot(call: Call, x: Array, y: Array, *, dimension_numbers: Any, **params: Any) -> Results:
    """Make a product with a vector an ordinary sum, which has a fixed order."""
    (x_axes, y_axes), _ = dimension_numbers
    dtypes = {x.dtype, y.dtype, np.dtype(params["preferred_element_type"] or x.dtype)}
    if len(x_axes) != 1 or min(x.ndim, y.ndim) != 1 or dtypes != {np.dtype(np.float32)}:
        return None
    x, y = jnp.moveaxis(x, x_axes[0], -1), jnp.moveaxis(y, y_axes[0], -1)
    return [call(lambda x, y: (x * y).sum(-1), *jnp.broadcast_arrays(x, y))]


def _reduce(combine: Call, call: Call, array: Array, *, axes: Sequence[int], **_: Any) -> Results:
    return [functools.reduce(combine, _entries(array))] if axes and _is_short(array) else None


def _reduce_with(call: Call, array: Array, *rest: Array, jaxpr: Any, **params: Any) -> Results:
    if len(rest) != 1 or not params["dimensions"] or not _is_short(array):
        return None
    combine = jaxpr_as_fun(jaxpr)
    return [functools.reduce(lambda a, b: call(combine, a, b)[0], _entries(array), rest[0])]


def _by_entry(primitive: Any, call: Call, *operands: Array, **params: Any) -> Results:
    """Keep a short vector's entries apart, so that XLA vectorizes across lanes instead."""
    if not all(_is_short(x) or not np.ndim(x) for x in operands) or not any(map(np.ndim, operands)):
        return None
    columns = zip(*map(_entries, jnp.broadcast_arrays(*operands)), strict=True)
    return [jnp.stack([primitive.bind(*column, **params) for column in columns])]


def _cumsum(call: Call, array: Array, *, reverse: bool, **_: Any) -> Results:
    if reverse or not _is_short(array):
        return None
    return [jnp.stack(list(itertools.accumulate(_entries(array))))]


def _is_short(array: Array) -> bool:
    return np.ndim(array) == 1 and 0 < len(array) <= SHORT


def _entries(array: Array) -> list[Array]:
    return [lax.index_in_dim(array, i, keepdims=False) for i in range(len(array))]


KEY_OPERATIONS = ("random_fold_in", "random_split", "random_bits")


def hash_key(primitive: str, params: dict[str, Any], words: Array, *data: Array) -> Array:
    """Do one of the `KEY_OPERATIONS` on the two words of a Threefry key."""
    static = [params[name] for name in ("bit_width", "shape") if name in params]
    method = primitive if primitive == "random_bits" else primitive.removeprefix("random_")
    return getattr(threefry_prng_impl, method)(words, *data, *static)


def _open_key(method: str, call: Call, key: Array, *data: Array, **params: Any) -> Results:
    """Expose the hash inside an operation on a key, for `_threefry` to replace."""
    if any(map(np.ndim, (key, *data))) or jax.random.key_impl(key) != "threefry2x32":
        return None
    words = call(functools.partial(hash_key, method, params), jax.random.key_data(key), *data)
    if method == "random_bits":
        return [words]
    return [jax.random.wrap_key_data(words, impl="threefry2x32")]


def _threefry(call: Call, *operands: Array) -> Results:
    """Unroll the hash. On a CPU, JAX makes it a loop of kernels."""
    # XLA would repeat the hash in each kernel that reads it, but it never repeats a division.
    # LLVM then sees that the divisor is 1.
    return [lax.div(word, (word | 1) & 1) for word in threefry(*map(jnp.asarray, operands))]


_ENTRYWISE = "select_n", "lt", "le", "gt", "ge", "eq", "ne", "and", "or", "convert_element_type"

REWRITES: dict[str, Callable[..., Results]] = {
    "mul": functools.partial(_round, lax.mul_p),
    "div": functools.partial(_round, lax.div_p),  # By a constant, it becomes a product.
    "square": functools.partial(_round, lax.square_p),
    "integer_pow": functools.partial(_round, lax.integer_pow_p),
    "dot_general": _dot,
    "reduce_sum": _sum,
    "reduce_max": functools.partial(_reduce, lax.max),
    "reduce_min": functools.partial(_reduce, lax.min),
    "reduce_or": functools.partial(_reduce, lax.bitwise_or),
    "reduce_and": functools.partial(_reduce, lax.bitwise_and),
    "reduce": _reduce_with,
    "cumsum": _cumsum,
    **{name: functools.partial(_open_key, name) for name in KEY_OPERATIONS},
    "threefry2x32": _threefry,
    **{name: functools.partial(_by_entry, getattr(lax, f"{name}_p")) for name in _ENTRYWISE},
}
