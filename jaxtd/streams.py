"""A run's random numbers. Each key depends only on the run and a count, never on other draws."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array


class Streams(NamedTuple):
    """Separate Threefry keys, as pairs of uint32, so that agents meet the same luck."""

    agent: Array
    steps: Array
    resets: Array

    def step_key(self, step: Array) -> Array:
        return _counter_key(self.steps, step)

    def reset_key(self, episode: Array) -> Array:
        return _counter_key(self.resets, episode)

    def agent_keys(self, step: Array) -> tuple[Array, Array]:
        """Return keys for `act` and `learn`. One Threefry block gives each a fresh first word."""
        words = jax.random.key_data(jax.random.fold_in(_as_key(self.agent), step))
        return _as_key(words), _as_key(words[::-1])


def split_streams(key: Array) -> tuple[Streams, Array]:
    """Return a run's streams, and a key for the agent's `init`."""
    agent, init, steps, resets = jax.random.key_data(jax.random.split(key, 4))
    return Streams(agent, steps, resets), _as_key(init)


def run_key(seed: Array, run: Array) -> Array:
    """Return the key of a sweep's run: `jax.random.fold_in(jax.random.key(seed), run)`."""
    return jax.random.fold_in(_as_key(jnp.stack([jnp.uint32(0), jnp.uint32(seed)])), run)


def _as_key(words: Array) -> Array:
    return jax.random.wrap_key_data(words, impl="threefry2x32")


def _counter_key(stream: Array, count: Array) -> Array:
    """A distinct key for each count. `jax.random` hashes a key on use, so this need not."""
    return _as_key(jnp.stack([stream[0], stream[1] + count.astype(jnp.uint32)]))
