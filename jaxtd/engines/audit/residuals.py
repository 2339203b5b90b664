"""Whether a factorization or a solution is right, to within what rounding allows.

Two right answers can be far apart, by another pivot or an ill-conditioned matrix. So the factors
are multiplied out, and held to the bound in Higham's "Accuracy and Stability of Numerical
Algorithms", chapters 8 to 10.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jaxtd.kernel.front.matrices import as_left_solve

Array = np.ndarray
Claim = tuple[Array, Array, Array]
"""That the first matrix times the second is the third."""


def _lu(a: Array, factors: Array, _: Array, order: Array) -> Claim:
    rows, rank = a.shape[-2], min(a.shape[-2:])
    lower = np.tril(factors[..., :rank], -1) + np.eye(rows, rank)
    return lower, np.triu(factors[..., :rank, :]), np.take_along_axis(a, order[..., None], -2)


def _cholesky(a: Array, factor: Array) -> Claim:
    return np.tril(factor), np.tril(factor).mT, np.tril(a) + np.tril(a, -1).mT


def _triangular_solve(a: Array, b: Array, x: Array, **form: bool) -> Claim:
    a, b, lower = as_left_solve(a, b, **form)
    a = np.where(np.eye(a.shape[-1]) * form["unit_diagonal"], 1, a)
    return np.tril(a) if lower else np.triu(a), x if form["left_side"] else x.mT, b


CLAIMS: dict[str, Callable[..., Claim]] = {
    "cholesky": _cholesky,
    "lu": _lu,
    "triangular_solve": _triangular_solve,
}
"""Each takes a primitive's operands, its results and its parameters."""


def is_solution(
    equation: Any, operands: Sequence[Array], results: Sequence[Array], expected: Array
) -> bool:
    """Judge each matrix of a stack. One that JAX could not solve may have any answer."""
    name = equation.primitive.name
    claim = CLAIMS[name](*operands, *results, **equation.params)
    left, right, product = (x.astype(np.float64) for x in claim)
    info, matrix = np.finfo(expected.dtype), (-2, -1)
    slack = 4 * left.shape[-1]
    allowed = slack * (info.eps * (abs(left) @ abs(right)) + info.tiny)
    passed = (abs(left @ right - product) <= allowed).all(matrix)
    passed |= ~np.isfinite(expected).all(matrix)
    if name == "cholesky" and not passed.all():
        # Rounding decides whether a matrix that is all but singular has a factor.
        values = np.linalg.eigvalsh(np.nan_to_num(product))
        singular = values[..., 0] <= slack * info.eps * values[..., -1]
        passed |= singular & np.isnan(results[0]).all(matrix)
    return bool(passed.all())
