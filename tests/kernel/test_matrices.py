"""Linear algebra and gamma functions on the kernel, against NumPy and SciPy in float64."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special
from jax import lax
from kernel_harness import ROWS, generate, on_kernel

from jaxtd.kernel import Unsupported
from jaxtd.kernel.front.matrices import LONGEST_SIDE


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=(ROWS, *shape)).astype(np.float32)


def well_conditioned(*stack, side):
    """Its large entries are off the diagonal, so that rows must be exchanged."""
    return normal(*stack, side, side) / 2 + side * np.eye(side, dtype=np.float32)[::-1]


@pytest.mark.routine("-(1|3|18)$")
@pytest.mark.parametrize(("stack", "side"), [((), 1), ((), 3), ((2,), 5), ((), 18)])
def test_solutions_determinants_and_factors(stack, side):
    def operations(xp, a, b):
        linalg = xp.linalg
        return linalg.solve(a, b), *linalg.slogdet(a), linalg.cholesky(a @ a.mT)

    a, b = well_conditioned(*stack, side=side), normal(*stack, side, 2, seed=1)
    expected = operations(np, a.astype(float), b.astype(float))
    for actual in on_kernel(lambda a, b: operations(jnp, a, b), a, b):
        for ours, theirs in zip(actual, expected, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("shape", [(3, 6), (6, 3)])
def test_the_pivots_are_lapacks(shape):
    a = normal(*shape)
    a[:9, :, 1] = 0
    factors, *orders = lax.linalg.lu(a)
    for ours, *our_orders in on_kernel(lax.linalg.lu, a):
        np.testing.assert_array_equal(np.hstack(our_orders), np.hstack(orders))
        np.testing.assert_allclose(ours, factors, atol=1e-4)


def test_every_form_of_triangular_solve():
    names = "left_side", "lower", "transpose_a", "unit_diagonal"
    forms = [dict(zip(names, x, strict=True)) for x in itertools.product((False, True), repeat=4)]

    def operations(a, b):
        return [lax.linalg.triangular_solve(a, b if f["left_side"] else b.mT, **f) for f in forms]

    a, b = normal(3, 3) + 6 * np.eye(3, dtype=np.float32), normal(3, 2, seed=1)
    for ours, theirs in zip(next(on_kernel(operations, a, b)), operations(a, b), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-5)


def test_a_matrix_that_is_not_positive_definite_has_a_factor_of_nans():
    a = np.float32([[[4, 2], [2, 2]], [[1, 2], [2, 1]], [[1, 1], [1, 1]]])
    none = [[np.nan, 0], [np.nan, np.nan]]
    for factors in on_kernel(jnp.linalg.cholesky, a):
        np.testing.assert_array_equal(factors, [[[2, 0], [1, 1]], none, none])


@pytest.mark.parametrize(("side", "cause"), [(LONGEST_SIDE + 1, "more than 64 rows"), (0, "empty")])
def test_a_large_or_empty_matrix_is_left_to_lapack(side, cause):
    with pytest.raises(Unsupported, match=cause):
        next(on_kernel(jnp.linalg.inv, np.ones((1, side, side), np.float32)))


def test_gamma_functions():
    x = np.float32([*np.arange(1, 200), *np.geomspace(1e-6, 1e9, 500), *np.arange(-9.5, 0)])
    for log_gamma, digamma in on_kernel(lambda x: (lax.lgamma(x), lax.digamma(x)), x):
        exact = x.astype(float)
        np.testing.assert_allclose(log_gamma, scipy.special.gammaln(exact), 2e-6, 2e-6)
        np.testing.assert_allclose(digamma, scipy.special.digamma(exact), 2e-6, 2e-6)


@pytest.mark.exhaustive
def test_poisson_draws_at_small_and_large_rates():
    def draws(words):
        return jax.random.poisson(jax.random.wrap_key_data(words), jnp.array([0.0, 3.0, 40.0]))

    words = generate("uint32", 2)
    expected = np.asarray(jax.vmap(draws)(words))
    for actual in on_kernel(draws, words):
        # The last bit of a logarithm can decide whether a draw is rejected.
        assert ((actual == expected).mean(0) > 0.98).all()
