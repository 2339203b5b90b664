"""The primitives that the kernel does not want lowered as JAX lowers them for a CPU."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.random import threefry2x32_p
from jax.interpreters import mlir

from jaxtd.kernel.front import matrices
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
        *((each, mlir.lower_fun(functions[each], each.multiple_results)) for each in functions),
        *((each, portable_rule(each)) for each in (lax.lgamma_p, lax.digamma_p)),
    )


def _hash(*words: Array) -> Any:
    whole = jnp.broadcast_arrays(*words)
    result = jax.ShapeDtypeStruct(whole[0].shape, whole[0].dtype)
    return jax.ffi.ffi_call(HASH, [result, result])(*whole)
