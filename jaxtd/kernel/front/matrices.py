"""Factorizations of small matrices in plain JAX, where JAX itself would call LAPACK."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxtd.kernel.errors import Unsupported

LONGEST_SIDE = 64
"""Not far past this, XLA's calls to LAPACK are faster."""


def lu(a: Array) -> tuple[Array, Array, Array]:
    """Eliminate with the largest entry of each column as its pivot, as LAPACK does."""
    rows, columns = a.shape

    def eliminate(k: Array, now: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        a, pivots, order = now
        best = jnp.argmax(jnp.where(jnp.arange(rows) >= k, abs(a[:, k]), -1)).astype(jnp.int32)
        a, order = (x.at[k].set(x[best]).at[best].set(x[k]) for x in (a, order))
        pivot = jnp.where(a[k, k] == 0, 1, a[k, k])

        def reduce_row(i: Array, a: Array) -> Array:
            factor = a[i, k] / pivot
            a = a.at[i, k].set(factor)
            return _loop(k + 1, columns, lambda j, a: a.at[i, j].add(-factor * a[k, j]), a)

        return _loop(k + 1, rows, reduce_row, a), pivots.at[k].set(best), order

    start = a, jnp.zeros(min(a.shape), jnp.int32), jnp.arange(rows, dtype=jnp.int32)
    return _loop(0, min(a.shape), eliminate, start)


def cholesky(a: Array) -> Array:
    """Return a lower factor, or NaNs if there is none. JAX clears what is above the diagonal."""

    def row(i: Array, a: Array) -> Array:
        def entry(j: Array, a: Array) -> Array:
            rest = _loop(0, j, lambda k, rest: rest - a[i, k] * a[j, k], a[i, j])
            return a.at[i, j].set(jnp.where(i == j, jnp.sqrt(rest), rest / a[j, j]))

        return _loop(0, i + 1, entry, a)

    a = _loop(0, len(a), row, a)
    return jnp.where((jnp.diagonal(a) > 0).all(), a, jnp.nan)


def triangular_solve(a: Array, b: Array, **form: bool) -> Array:
    a, b, lower = as_left_solve(a, b, **form)

    def solve_row(turn: Array, x: Array) -> Array:
        i = turn if lower else len(a) - 1 - turn
        first, last = (0, i) if lower else (i + 1, len(a))

        def entry(j: Array, x: Array) -> Array:
            rest = _loop(first, last, lambda k, rest: rest - a[i, k] * x[k, j], x[i, j])
            return x.at[i, j].set(rest if form["unit_diagonal"] else rest / a[i, i])

        return _loop(0, b.shape[1], entry, x)

    x = _loop(0, len(a), solve_row, b)
    return x if form["left_side"] else x.T


def as_left_solve(
    a: Any, b: Any, *, left_side: bool, lower: bool, transpose_a: bool, **_: bool
) -> tuple[Any, Any, bool]:
    """Restate any triangular solve as `a @ x = b`, and say whether that `a` is lower."""
    flipped = transpose_a == left_side
    return a.mT if flipped else a, b if left_side else b.mT, lower != flipped


def _loop(first: Any, last: Any, body: Callable[[Array, Any], Any], start: Any) -> Any:
    return lax.fori_loop(jnp.int32(first), jnp.int32(last), body, start)


def for_stacks(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return a function of matrices as one of stacks of them."""

    def stacked(*arrays: Array, **params: Any) -> Any:
        if max(arrays[0].shape[-2:]) > LONGEST_SIDE:
            raise Unsupported(f"linear algebra with more than {LONGEST_SIDE} rows or columns")
        if any(x.dtype.kind == "c" or not x.size for x in arrays):
            raise Unsupported("linear algebra with complex numbers or an empty matrix")
        if arrays[0].ndim > 2:
            return lax.map(lambda rows: stacked(*rows, **params), arrays)
        return function(*arrays, **params)

    return stacked
