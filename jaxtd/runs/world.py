"""An environment as a run uses it, with each answer held to the type that the loop carries."""

import dataclasses
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array

from jaxtd.core import Env, Observation, Step
from jaxtd.core.conform import as_like, as_scalar, clip
from jaxtd.core.fields import require_count

LARGEST_TABLE = 2**31 - 1


def require_sizes(env: Env) -> tuple[int, int]:
    """Return the numbers of states and actions, or raise if no table could have them."""
    name = type(env).__name__
    states, actions = (
        require_count(f"{name}.{size}", jax.device_get(getattr(env, size)) + 0)
        for size in ("num_states", "num_actions")
    )
    if states * actions > LARGEST_TABLE:
        raise ValueError(
            f"{name}: num_states × num_actions is {states * actions:,}, and a table can have "
            f"{LARGEST_TABLE:,} entries"
        )
    return states, actions


class Sight(NamedTuple):
    """What a state shows. It is worked out once, since that may read a whole board."""

    row: Array
    legal: Array
    out_of_range: Array

    def at(self, steps: Array, episodes: Array) -> Observation:
        return Observation(self.row, self.legal, steps, episodes)


@dataclasses.dataclass(frozen=True)
class World:
    """Errors name the method that gave a wrong type."""

    env: Env

    def as_of(self, step: Array) -> "World":
        return World(self.env.as_of(step))

    def reset(self, key: Array) -> Any:
        return jax.tree.map(lambda x: jnp.asarray(x, jnp.result_type(x)), self.env.reset(key))

    def step(self, state: Any, action: Array, key: Array) -> tuple[Any, Array, Array]:
        """Return the next state, the reward, and whether the episode terminated."""
        name = f"{type(self.env).__name__}.step"
        outcome = self.env.step(state, action, key)
        if not isinstance(outcome, Step):
            raise TypeError(f"{name} must return td.Step(state=..., reward=..., terminated=...)")
        return (
            as_like(state, outcome.state, f"{name}'s state"),
            as_scalar(outcome.reward, "f", f"{name}'s reward"),
            as_scalar(outcome.terminated, "b", f"{name}'s terminated"),
        )

    def index(self, state: Any) -> Array:
        what = f"{type(self.env).__name__}'s state, or else what its index(state) returns,"
        return as_scalar(self.env.index(state), "i", what)

    def legal(self, state: Any) -> Array:
        legal = jnp.asarray(self.env.legal_actions(state))
        try:
            chex.assert_shape(legal, (self.env.num_actions,))
            chex.assert_type(legal, jnp.bool_)
        except AssertionError:
            raise TypeError(
                f"{type(self.env).__name__}.legal_actions must return "
                f"{self.env.num_actions} booleans, not {legal.dtype} of shape {legal.shape}"
            ) from None
        return legal

    def look(self, state: Any) -> Sight:
        index = self.index(state)
        row = clip(index, self.env.num_states)
        return Sight(row, self.legal(state), row != index)

    def computes_rows(self) -> bool:
        """Return whether a state's row takes enough finding to be worth keeping between steps."""
        return type(self.env).index is not Env.index

    def forbids(self, observation: Observation, action: Array) -> Array:
        within = clip(action, self.env.num_actions)
        return (within != action) | ~observation.legal[within]
