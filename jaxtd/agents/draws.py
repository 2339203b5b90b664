"""Random numbers from an agent's key, at a small part of the cost of `jax.random`'s."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxtd.core.keys import GOLDEN, mixed, random_word


def uniform_from(key: Array) -> Array:
    """Return a number in [0, 1) from the top 24 bits of a key's random word."""
    return uniform_of(random_word(key))


def coin_from(key: Array) -> Array:
    """Return 0 or 1 from a bit that `uniform_from` leaves unused."""
    return (random_word(key) & 1).astype(jnp.int32)


def word_from(key: Array, number: ArrayLike) -> Array:
    """Return 32 random bits for each number, unrelated to those that choose actions."""
    second = jax.random.key_data(key)[1]
    return mixed((random_word(key) + GOLDEN * jnp.asarray(number).astype(jnp.uint32)) ^ second)


def uniform_of(word: Array) -> Array:
    return (word >> 8).astype(jnp.float32) * 2.0**-24


def below(word: Array, count: ArrayLike) -> Array:
    """Return ⌊word × count / 2³²⌋, a random integer below `count`, in 32-bit arithmetic."""
    count = jnp.asarray(count).astype(jnp.uint32)
    (a, b), (c, d) = ((x >> 16, x & 0xFFFF) for x in (word, count))
    middle = a * d + (b * d >> 16)
    return (a * c + (middle >> 16) + (b * c + (middle & 0xFFFF) >> 16)).astype(jnp.int32)
