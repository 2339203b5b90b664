"""A run's random numbers. They depend on the run and the step, never on what was drawn before."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxtd.core.keys import as_key, key_of_random_words


class Streams(NamedTuple):
    """Separate streams for the agent and the environment, so that agents meet the same luck."""

    agent: tuple[Array, ...]
    """The four words of a xoshiro128++ generator. Threefry takes four times the operations."""
    steps: Array
    """A Threefry key, as two uint32."""
    resets: Array

    def step_key(self, step: Array) -> Array:
        return _counter_key(self.steps, step)

    def reset_key(self, episode: Array) -> Array:
        return _counter_key(self.resets, episode)

    def trial_key(self, step: Array) -> Array:
        """Return a key for looking at the agent after so many steps. The run never uses it."""
        return jax.random.fold_in(as_key(jnp.stack([self.resets[1], self.steps[0]])), step)

    def agent_keys(self) -> tuple[Streams, Array, Array]:
        """Move on by a step, and return keys for `act` and `learn`, each led by a fresh word."""
        state, first = xoshiro(self.agent)
        state, second = xoshiro(state)
        keys = key_of_random_words(first, second), key_of_random_words(second, first)
        return self._replace(agent=state), *keys


def xoshiro(state: tuple[Array, ...]) -> tuple[tuple[Array, ...], Array]:
    """Return the next state and the output of xoshiro128++ (Blackman and Vigna, 2021)."""
    a, b, c, d = state
    c, d, output = c ^ a, d ^ b, _rotate(a + d, 7) + a
    return (a ^ d, b ^ c, c ^ (b << 9), _rotate(d, 11)), output


def _rotate(word: Array, bits: int) -> Array:
    return (word << bits) | (word >> (32 - bits))


def split_streams(key: Array) -> tuple[Streams, Array]:
    """Return a run's streams, and a key for the agent's `init`."""
    # Threefry's blocks are distinct, so the generator never starts from all zeros.
    low, high, init, steps, resets = jax.random.key_data(jax.random.split(key, 5))
    return Streams((*low, *high), steps, resets), as_key(init)


def run_key(seed: Array, run: Array) -> Array:
    """Return the key of a sweep's run: `jax.random.fold_in(jax.random.key(seed), run)`."""
    return jax.random.fold_in(as_key(jnp.stack([jnp.uint32(0), jnp.uint32(seed)])), run)


def _counter_key(stream: Array, count: Array) -> Array:
    """A distinct key for each count. `jax.random` hashes a key on use, so this need not."""
    return as_key(jnp.stack([stream[0], stream[1] + count.astype(jnp.uint32)]))
