"""Random keys: as plain numbers between steps, and as a cheap source of one random word."""

import weakref
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

GOLDEN = np.uint32(0x9E3779B9)
"""2³² over the golden ratio, whose multiples are spread evenly."""

_known_random: weakref.WeakValueDictionary[int, Array] = weakref.WeakValueDictionary()


def as_key(words: Array) -> Array:
    return jax.random.wrap_key_data(words, impl="threefry2x32")


def key_of_random_words(first: Array, second: Array) -> Array:
    """Return a key from which `random_word` will take `first` as it is."""
    key = as_key(jnp.stack([first, second]))
    _known_random[id(key)] = key
    return key


def random_word(key: Array) -> Array:
    """Return 32 random bits, without the hash that `jax.random` would spend on them.

    A key that was split or folded is a hash already. One straight from a seed has 0 and the
    seed for its words, and only that kind needs mixing.
    """
    first, second = jax.random.key_data(key)[:2]
    if _known_random.get(id(key)) is key:
        return first
    return jnp.where(first == 0, mixed(second + GOLDEN), first)


def mixed(word: Array) -> Array:
    """Return a word in which each bit depends on all of this one's: MurmurHash3's finalizer."""
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        word = (word ^ (word >> shift)) * jnp.uint32(factor)
    return word


class KeyWords(NamedTuple):
    """A key that an environment or agent keeps, held as plain numbers between steps."""

    words: Array


def close_keys(tree: Any) -> Any:
    """Replace each key by its `KeyWords`, since engines and checkpoints hold only numbers."""

    def close(x: Any) -> Any:
        is_key = jnp.issubdtype(x.dtype, jax.dtypes.prng_key)
        return KeyWords(jax.random.key_data(x)) if is_key else x

    return jax.tree.map(close, tree)


def open_keys(tree: Any) -> Any:
    """Undo `close_keys`."""

    def closed(x: Any) -> bool:
        return isinstance(x, KeyWords)

    return jax.tree.map(lambda x: as_key(x.words) if closed(x) else x, tree, is_leaf=closed)


def as_numpy(array: Any) -> np.ndarray:
    """Return any array in NumPy, with keys as their words."""
    is_key = isinstance(array, Array) and jnp.issubdtype(array.dtype, jax.dtypes.prng_key)
    return np.asarray(jax.random.key_data(array) if is_key else array)
