"""JAX's exact primitives in NumPy, which spares the audit half a second of XLA's compiling.

They only save time. JAX itself does any that are missing here, and has the last word.
A key is held as one uint64.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from jax import lax

from jaxtd.kernel.front.threefry import threefry

Array = np.ndarray


def pack_key(words: Array) -> Array:
    return np.ascontiguousarray(words).view(np.uint64)[..., 0]


def key_words(key: Array) -> Array:
    return np.ascontiguousarray(key[..., None]).view(np.uint32)


def _convert(x: Array, new_dtype: Any, **_: Any) -> Array:
    if x.dtype.kind != "f" or np.dtype(new_dtype).kind not in "iu":
        return x.astype(new_dtype)
    info = np.iinfo(new_dtype)
    inside = np.where(x <= info.min, info.min, np.where(x != x, 0, x).astype(new_dtype))
    return np.where(x >= info.max, info.max, inside)


def _divide(a: Array, b: Array, **_: Any) -> Array:
    if a.dtype.kind == "f":
        return a / b
    return np.where(b == 0, ~a.dtype.type(0), (a - np.fmod(a, b)) // b)


def _remainder(a: Array, b: Array, **_: Any) -> Array:
    return np.where((b == 0) & (a.dtype.kind != "f"), a, np.fmod(a, b))


def _shift(shift: Callable[..., Array], kind: str, x: Array, count: Array) -> Array:
    dtype, width = f"{kind}{x.itemsize}", 8 * x.itemsize
    count = np.minimum(count.view(f"u{x.itemsize}"), width)
    return shift(x.view(dtype), count.view(dtype))


def _round(x: Array, rounding_method: Any) -> Array:
    if rounding_method == lax.RoundingMethod.TO_NEAREST_EVEN:
        return np.rint(x)
    return np.trunc(x) + np.copysign(abs(x - np.trunc(x)) >= 0.5, x)


def _select(which: Array, *cases: Array) -> Array:
    return np.where(which, *cases[::-1]) if len(cases) == 2 else np.choose(which, cases)


def _broadcast(x: Array, shape: Any, broadcast_dimensions: Any, **_: Any) -> Array:
    kept = dict(zip(broadcast_dimensions, x.shape, strict=True))
    return np.full(shape, x.reshape([kept.get(axis, 1) for axis in range(len(shape))]))


def _slice(x: Array, start_indices: Any, limit_indices: Any, strides: Any) -> Array:
    return x[tuple(map(slice, start_indices, limit_indices, strides or [1] * x.ndim, strict=True))]


def _window(x: Array, starts: Any, sizes: Any) -> tuple[slice, ...]:
    corner = [min(max(int(s), 0), n - k) for s, n, k in zip(starts, x.shape, sizes, strict=True)]
    return tuple(slice(first, first + k) for first, k in zip(corner, sizes, strict=True))


def _update_slice(x: Array, update: Array, *starts: Array) -> Array:
    x = x.copy()
    x[_window(x, starts, update.shape)] = update
    return x


def _places(x: Array, indices: Array, axes: Any, sizes: Any) -> tuple[tuple[Array, ...], Array]:
    """Return the clamped coordinates of each window, shaped (*batch, *window), and which fit."""
    batch, ones = indices.shape[:-1], (1,) * x.ndim
    starts = dict(zip(axes, np.moveaxis(indices.astype(np.int64), -1, 0), strict=True))
    fits, coordinates = np.ones(batch + ones, bool), []
    for axis, offsets in enumerate(np.indices(sizes, sparse=True)):
        start = np.reshape(starts.get(axis, np.zeros(batch, int)), batch + ones)
        within = np.minimum(np.maximum(start, 0), x.shape[axis] - sizes[axis])
        fits &= within == start
        coordinates.append(within + offsets)
    return tuple(coordinates), fits


def _gather(x: Array, indices: Array, dimension_numbers: Any, slice_sizes: Any, **rest: Any) -> Any:
    numbers = dimension_numbers
    if numbers.operand_batching_dims:
        return NotImplemented
    places, fits = _places(x, indices, numbers.start_index_map, slice_sizes)
    found = x[places]
    if rest["mode"] == lax.GatherScatterMode.FILL_OR_DROP:
        found = np.where(fits, found, rest["fill_value"])
    found = found.squeeze(tuple(axis - x.ndim for axis in numbers.collapsed_slice_dims))
    return np.moveaxis(found, range(-len(numbers.offset_dims), 0), numbers.offset_dims)


def _scatter(combine: Any, x: Array, indices: Array, updates: Array, **params: Any) -> Any:
    numbers = params["dimension_numbers"]
    if numbers.operand_batching_dims or (combine is None and params["update_jaxpr"] is not None):
        return NotImplemented
    window = numbers.update_window_dims
    updates = np.moveaxis(updates, window, range(-len(window), 0))
    updates = np.expand_dims(updates, tuple(axis - x.ndim for axis in numbers.inserted_window_dims))
    axes = numbers.scatter_dims_to_operand_dims
    places, fits = _places(x, indices, axes, updates.shape[-x.ndim :])
    kept = np.broadcast_to(fits | (params["mode"] == lax.GatherScatterMode.CLIP), updates.shape)
    x, places = x.copy(), tuple(np.broadcast_to(each, kept.shape)[kept] for each in places)
    (np.ndarray.__setitem__ if combine is None else combine.at)(x, places, updates[kept])
    return x


def _reduce(combine: Any, x: Array, axes: Any, **_: Any) -> Any:
    """Go in index order, as the kernel does."""
    if not x.size:
        return NotImplemented
    terms = np.moveaxis(x, sorted(axes), range(len(axes)))
    return combine.accumulate(terms.reshape(-1, *terms.shape[len(axes) :]), dtype=x.dtype)[-1]


def _accumulate(combine: Any, x: Array, axis: int, reverse: bool) -> Array:
    flipped = (axis,) * reverse
    return np.flip(combine.accumulate(np.flip(x, flipped), axis, x.dtype), flipped)


def _sort(*operands: Array, dimension: int, num_keys: int, **_: Any) -> list[Array]:
    order = np.lexsort(operands[:num_keys][::-1], dimension)
    return [np.take_along_axis(x, order, dimension) for x in operands]


def _ranks(x: Array) -> Array:
    """Return integers in the total order of floats, where -0 is below 0 and NaN is outermost."""
    if x.dtype.kind != "f":
        return x
    bits = x.view(f"i{x.itemsize}")
    return np.where(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits)


def _plainly(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *operands, **_: function(*operands)


_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "abs": np.abs, "add": np.add, "and": np.bitwise_and, "ceil": np.ceil, "copy": np.asarray,
    "eq": np.equal, "floor": np.floor, "ge": np.greater_equal, "gt": np.greater,
    "is_finite": np.isfinite, "le": np.less_equal, "lt": np.less, "max": np.maximum,
    "min": np.minimum, "mul": np.multiply, "ne": np.not_equal, "neg": np.negative,
    "not": np.invert, "or": np.bitwise_or, "sign": np.sign, "sqrt": np.sqrt, "square": np.square,
    "stop_gradient": np.asarray, "sub": np.subtract, "xor": np.bitwise_xor,
    "random_unwrap": key_words, "random_wrap": pack_key, "select_n": _select,
}  # fmt: skip
_COMBINING = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}
_SCATTERS = {"": None, "-add": np.add, "-mul": np.multiply, "-max": np.maximum, "-min": np.minimum}

RULES: dict[str, Callable[..., Any]] = {
    **{name: _plainly(function) for name, function in _ELEMENTWISE.items()},
    **{f"reduce_{name}": functools.partial(_reduce, f) for name, f in _COMBINING.items()},
    **{f"cum{name}": functools.partial(_accumulate, f) for name, f in _COMBINING.items()},
    **{f"scatter{name}": functools.partial(_scatter, f) for name, f in _SCATTERS.items()},
    "argmax": lambda x, axes, **_: x.argmax(*axes),
    "argmin": lambda x, axes, **_: x.argmin(*axes),
    "bitcast_convert_type": lambda x, new_dtype: x.view(new_dtype),
    "broadcast_in_dim": _broadcast,
    "clamp": lambda low, x, high: np.minimum(np.maximum(x, low), high),
    "concatenate": lambda *parts, dimension: np.concatenate(parts, dimension),
    "convert_element_type": _convert,
    "div": _divide,
    "dynamic_slice": lambda x, *starts, slice_sizes: x[_window(x, starts, slice_sizes)],
    "dynamic_update_slice": _update_slice,
    "gather": _gather,
    "integer_pow": lambda x, y: x * x if y == 2 else NotImplemented,
    "iota": lambda shape, dimension, **_: np.indices(shape)[dimension],
    "iota_2x32_shape": lambda shape: [np.zeros(shape), np.arange(np.prod(shape)).reshape(shape)],
    "le_to": lambda a, b: _ranks(a) <= _ranks(b),
    "lt_to": lambda a, b: _ranks(a) < _ranks(b),
    "reduce_and": functools.partial(_reduce, np.bitwise_and),
    "reduce_or": functools.partial(_reduce, np.bitwise_or),
    "rem": _remainder,
    "reshape": lambda x, new_sizes, dimensions, **_: (
        x.transpose(dimensions) if dimensions else x
    ).reshape(new_sizes),
    "rev": lambda x, dimensions: np.flip(x, dimensions),
    "round": _round,
    "shift_left": functools.partial(_shift, np.left_shift, "u"),
    "shift_right_arithmetic": functools.partial(_shift, np.right_shift, "i"),
    "shift_right_logical": functools.partial(_shift, np.right_shift, "u"),
    "slice": _slice,
    "sort": _sort,
    "split": lambda x, sizes, axis: np.split(x, np.cumsum(sizes)[:-1], axis),
    "squeeze": lambda x, dimensions: x.squeeze(dimensions),
    "stack": lambda *parts, axis: np.stack(parts, axis),
    "threefry2x32": threefry,
    "transpose": lambda x, permutation: x.transpose(permutation),
    "unstack": lambda x, axis: list(np.moveaxis(x, axis, 0)),
}
"""Each takes a primitive's operands and parameters, and may answer `NotImplemented`."""
