"""Numbered records, each packed into one row of 32-bit words, so that it is one load."""

import math
from typing import Any, NoReturn, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxtd.core.conform import as_like

ROW = 4
"""Rows longer than two words are padded to a multiple of this, which is moved at once."""


class Shelf(eqx.Module):
    """An array of pytrees like `example`, which start as zeros."""

    words: Array
    structure: Any = eqx.field(static=True)
    leaves: tuple[jax.ShapeDtypeStruct, ...] = eqx.field(static=True)

    @classmethod
    def of(cls, example: Any, *shape: int) -> Self:
        example = jax.tree.map(jnp.asarray, example)
        leaves, structure = jax.tree.flatten(example)
        like = tuple(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in leaves)
        return cls(jnp.zeros((*shape, len(_packed(example))), jnp.uint32), structure, like)

    def get(self, index: Any) -> Any:
        row, leaves, first = self.words[index], [], 0
        for like in self.leaves:
            size = math.prod(like.shape)
            length = -(-size // 32) if like.dtype == np.bool else size
            leaves.append(_from_words(row[first : first + length], size, like.dtype))
            leaves[-1], first = leaves[-1].reshape(like.shape), first + length
        return jax.tree.unflatten(self.structure, leaves)

    def put(self, index: Any, record: Any) -> Self:
        blank = jax.tree.unflatten(self.structure, self.leaves)
        row = _packed(as_like(blank, record, "a stored step"))
        return type(self)(self.words.at[index].set(row), self.structure, self.leaves)


def _packed(record: Any) -> Array:
    row = jnp.concatenate([_to_words(leaf.ravel()) for leaf in jax.tree.leaves(record)])
    return jnp.pad(row, (0, -len(row) % ROW)) if len(row) > 2 else row


def _to_words(values: Array) -> Array:
    if values.dtype == np.bool:
        return flags_to_words(values)
    wide = values.astype(_wide(values.dtype))
    return jax.lax.bitcast_convert_type(
        _fixed(wide) if wide.dtype.kind == "f" else wide, jnp.uint32
    )


@jax.custom_jvp
def _fixed(values: Array) -> Array:
    """Refuse a derivative, which packing would silently make 0."""
    return values


@_fixed.defjvp
def _refuse_derivative(*_: Any) -> NoReturn:
    raise TypeError(
        "cannot differentiate by something that changes a stored step, such as a reward or γ: "
        "n-step methods, DynaQ and td.Window keep their steps as bits. Use finite differences"
    )


def _from_words(words: Array, size: int, dtype: np.dtype) -> Array:
    if dtype == np.bool:
        return words_to_flags(words, size)
    return jax.lax.bitcast_convert_type(words, _wide(dtype)).astype(dtype)


def _wide(dtype: np.dtype) -> Any:
    return jnp.float32 if jnp.issubdtype(dtype, jnp.floating) else jnp.int32


def flags_to_words(flags: Array) -> Array:
    """Return a list of booleans as bits, 32 to a word."""
    places = np.arange(len(flags))
    bits = jnp.where(flags, np.uint32(1) << np.uint32(places % 32), np.uint32(0))
    return jnp.stack([bits[k : k + 32].sum(dtype=jnp.uint32) for k in places[::32]])


def words_to_flags(words: Array, count: int) -> Array:
    """Undo `flags_to_words`, along the last axis."""
    bits = np.uint32(1) << np.uint32(np.arange(count) % 32)
    spread = jnp.repeat(words, 32, -1)[..., :count]
    return spread & bits.reshape((1,) * (words.ndim - 1) + (count,)) != 0
