"""Hold what users' methods return to the types that the loop carries."""

from typing import Any

import chex
import jax
import jax.numpy as jnp
from jax import Array


def clip(index: Array, size: int) -> Array:
    """Bring an index into range, which also lets the kernel drop its bounds checks."""
    return jnp.minimum(index.astype(jnp.uint32), size - 1).astype(jnp.int32)


def as_scalar(value: Any, kind: str, what: str) -> Array:
    """Return one int32 ("i"), float32 ("f") or boolean ("b"), or raise naming `what`."""
    dtype, accepted, noun = {
        "i": (jnp.int32, "biu", "integer"),
        "f": (jnp.float32, "biuf", "number"),
        "b": (jnp.bool_, "b", "boolean"),
    }[kind]
    if not jnp.isscalar(value) or jnp.result_type(value).kind not in accepted:
        raise TypeError(f"{what} must be one {noun}, not {value!r}")
    return jnp.asarray(value).astype(dtype)


def as_like(old: Any, new: Any, what: str) -> Any:
    """Give `new` the dtypes of `old`, where that cannot change what it means."""
    try:
        chex.assert_trees_all_equal_structs(old, new)
    except AssertionError:
        structures = " to ".join(str(jax.tree.structure(tree)) for tree in (old, new))
        raise TypeError(f"{what} changed structure from {structures}") from None

    def convert(was: Array, now: Any) -> Array:
        now = jnp.asarray(now)
        if (now.dtype, now.shape) == (was.dtype, was.shape):
            return now
        narrowed = was.dtype.itemsize < min(now.dtype.itemsize, 4)
        if now.shape != was.shape or narrowed or (now.dtype.kind == "f") > (was.dtype.kind == "f"):
            raise TypeError(
                f"{what} changed from {was.dtype}{list(was.shape)} to {now.dtype}{list(now.shape)}."
                " Keep one dtype and shape, with .astype(...) if need be"
            )
        return now.astype(was.dtype)

    return jax.tree.map(convert, old, new)
