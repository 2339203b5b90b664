"""Convolutions and sliding windows against XLA, on whole numbers, whose sums have no order."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from kernel_harness import ROWS, assert_matches_xla, generate


def whole(*shape, seed=0):
    return np.random.default_rng(seed).integers(-9, 10, (ROWS, *shape)).astype(np.float32)


def test_convolutions_as_numpy_and_scipy_name_them():
    def operations(board, weights):
        return (
            [jnp.convolve(board[0], weights[0], mode) for mode in ("full", "same", "valid")],
            jax.scipy.signal.convolve2d(board, weights, "same"),
            jax.scipy.signal.correlate2d(board, np.ones((3, 3), np.float32), "same")[2, 3],
        )

    assert_matches_xla(operations, whole(6, 7), whole(3, 2, seed=1))


FORMS = {
    "strides": {"window_strides": (2, 1), "padding": [(1, 0), (-1, 2)]},
    "dilations": {"lhs_dilation": (2, 1), "rhs_dilation": (1, 2), "padding": [(2, 1), (0, 0)]},
    "a dilation cut back to size": {"lhs_dilation": (2, 1), "padding": [(0, -4), (0, 0)]},
    "groups": {"feature_group_count": 2},
}


@pytest.mark.parametrize("form", FORMS)
def test_a_layer_and_its_gradients(form):
    options = {"window_strides": (1, 1), "padding": "SAME"} | FORMS[form]

    def layer(x, weights):
        return lax.conv_general_dilated(
            x, weights, dimension_numbers=("NHWC", "HWIO", "NCHW"), **options
        )

    def operations(x, weights):
        y, backwards = jax.vjp(layer, x, weights)
        return y, backwards(y % 3)

    channels = 4 // options.get("feature_group_count", 1)
    assert_matches_xla(operations, whole(2, 5, 6, 4), whole(3, 2, channels, 6, seed=1))


@pytest.mark.parametrize("shape", [(1, 3), (4, 4), (12, 11)])
def test_sliding_windows(shape):
    def operations(x):
        def slide(start, combine, *form):
            return lax.reduce_window(x, np.int32(start), combine, *form)

        return (
            slide(-(2**31), lax.max, (2, 2), (2, 1), "SAME"),
            slide(0, lax.add, (1, 2), (1, 1), [(0, 0), (2, -1)], (1, 2), (1, 2)),
            slide(0, lax.bitwise_xor, (9, 9), (3, 2), "SAME"),
            # As wide as those of a cumulative sum, but not padded as they are.
            slide(0, lax.add, (1, shape[1]), (1, 1), "SAME"),
            slide(0, lax.add, (1, shape[1]), (1, 1), [(1, -1), (shape[1] - 1, 0)]),
        )

    assert_matches_xla(operations, generate("int32", *shape))
