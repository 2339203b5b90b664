"""Which entries of a final Q are legal actions, so that the rest can be given as NaN."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxtd.agents.shelf import flags_to_words, words_to_flags
from jaxtd.core import Env, Observation
from jaxtd.runs.tabulation import tabulate
from jaxtd.runs.world import World


def rows_hide_masks(env: Env) -> bool:
    """Return whether a row's mask can only be had from a state, which the row does not give."""
    return env._masks_actions() and env._indexes() and bool(env._rows())


def nothing_seen(env: Env) -> Array:
    """Return a bit for each action of each row, for `with_seen` to set."""
    return jnp.zeros((env.num_states, -(-env.num_actions // 32)), jnp.uint32)


def with_seen(seen: Array, observation: Observation) -> Array:
    """Note the actions that are legal in a state that the run has come to."""
    words = flags_to_words(observation.legal)
    return seen.at[observation.state].set(seen[observation.state] | words)


def legal_by_row(world: World, dtype: np.dtype) -> Array:
    """Return the masks of an environment whose states are its rows."""
    return jax.vmap(world.legal)(jnp.arange(world.env.num_states).astype(dtype))


def tabulated_masks(env: Env) -> np.ndarray:
    """Return `legal_by_row` in NumPy, outside any run."""
    return tabulate(lambda env: legal_by_row(World(env), np.dtype(np.int32)), env)


def legal_as_seen(env: Env, seen: Array, by_model: Array | None) -> Array:
    """Return the masks that a run has seen, and for the other rows the model's, or all True."""
    legal = words_to_flags(seen, env.num_actions)
    unvisited = (seen == 0).all(-1, keepdims=True)
    return jnp.where(unvisited, True if by_model is None else by_model, legal)
