"""The primitives that the kernel does not want lowered as JAX lowers them for a CPU."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.random import threefry2x32_p
from jax.interpreters import mlir

from jaxtd.kernel.front import matrices
from jaxtd.kernel.front.arrays import SMALL
from jaxtd.system.jax_internals import portable_rule

HASH = "jaxtd_threefry"
"""The name of a call that stands for a whole hash, which is slow to lower and read in parts."""


@functools.cache
def rules() -> tuple[Any, ...]:
    """Return pairs of a primitive and its rule. JAX's own for most of these call compiled code."""
    functions = {
        threefry2x32_p: _hash,
        lax.linalg.cholesky_p: matrices.for_stacks(matrices.cholesky),
        lax.linalg.lu_p: matrices.for_stacks(matrices.lu),
        lax.linalg.triangular_solve_p: matrices.for_stacks(matrices.triangular_solve),
    }
    return (
        (lax.top_k_p, _top_k),
        *((each, mlir.lower_fun(functions[each], each.multiple_results)) for each in functions),
        *((each, portable_rule(each)) for each in (lax.lgamma_p, lax.digamma_p)),
    )


def _hash(*words: Array) -> Any:
    whole = jnp.broadcast_arrays(*words)
    result = jax.ShapeDtypeStruct(whole[0].shape, whole[0].dtype)
    return jax.ffi.ffi_call(HASH, [result, result])(*whole)


def _top_k(context: Any, x: Any, **params: Any) -> Any:
    """JAX sorts the whole array, which is much slower than a few searches."""
    (whole,), k = context.avals_in, params["k"]
    if whole.ndim == 1 and whole.dtype in (jnp.float32, jnp.int32) and 0 < k <= SMALL < whole.size:
        return mlir.lower_fun(functools.partial(_largest, k))(context, x)
    return portable_rule(lax.top_k_p)(context, x, **params)


def _largest(k: int, x: Array) -> tuple[Array, Array]:
    ranks, places = x.view(jnp.int32), jnp.arange(len(x), dtype=jnp.int32)
    if x.dtype == jnp.float32:
        ranks = jnp.where(ranks < 0, ranks ^ (2**31 - 1), ranks)

    def next_after(last: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], Array]:
        left = (ranks < last[0]) | ((ranks == last[0]) & (places > last[1]))
        rank = ranks.max(where=left, initial=-(2**31))
        place = places.min(where=left & (ranks == rank), initial=len(x))
        return (rank, place), place

    found = lax.scan(next_after, (jnp.int32(2**31 - 1), jnp.int32(-1)), length=k)[1]
    return x[found], found
