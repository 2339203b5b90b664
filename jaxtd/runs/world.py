"""An environment as a run uses it, with each answer held to the type that the loop carries."""

import dataclasses
import math
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array

from jaxtd.core import Env, Observation, Step
from jaxtd.core.conform import as_like, as_scalar, clip
from jaxtd.core.fields import require_count
from jaxtd.features.base import Features, encode, features_of, rows_for, within

LARGEST_TABLE = 2**31 - 1


def require_sizes(env: Env, agent: Any = None) -> tuple[int, int]:
    """Return the agent's rows (or 0) and the actions, or raise if no table could have them."""
    name, features = type(env).__name__, features_of(agent)
    actions = require_count(f"{name}.num_actions", jax.device_get(env.num_actions) + 0)
    if (rows := rows_for(env, agent)) is None:
        return 0, actions
    what = f"{type(features).__name__}.num_features" if features else f"{name}.num_states"
    rows = require_count(what, jax.device_get(rows) + 0, high=math.inf)
    if rows * actions > LARGEST_TABLE:
        raise ValueError(
            f"{what} × num_actions is {rows * actions:,} ({rows * actions * 4e-9:,.1f} GB a run), "
            f"and a table can have {LARGEST_TABLE:,} entries"
        )
    return rows, actions


class Sight(NamedTuple):
    """What a state shows. It is worked out once, since that may read a whole board."""

    row: Any
    """What the agent gets as `Observation.state`."""
    legal: Array
    out_of_range: Array

    def at(self, steps: Array, episodes: Array) -> Observation:
        return Observation(self.row, self.legal, steps, episodes)


@dataclasses.dataclass(frozen=True)
class World:
    """Errors name the method that gave a wrong type."""

    env: Env
    features: Features | None = None

    @classmethod
    def of(cls, env: Env, agent: Any) -> World:
        """Return the problem as this agent sees it."""
        features = features_of(agent)
        return cls(env, features and features.for_env(env))

    def as_of(self, step: Array) -> World:
        return World(self.env.as_of(step), self.features)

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

    def observe(self, state: Any) -> Array:
        if not self.env._observes():
            return self.index(state)
        try:
            observation = jnp.asarray(self.env.observe(state))
        except TypeError as error:
            if isinstance(error, jax.errors.JAXTypeError):
                raise
            what = f"{type(self.env).__name__}.observe must return a number or one array"
            raise TypeError(f"{what}: {error}") from error
        return observation.astype(jnp.float32) if observation.dtype.kind == "f" else observation

    def source(self, state: Any) -> Array:
        """Return a state's row, or if the problem has none its observation."""
        return self.observe(state) if self.env._rows() is None else self.index(state)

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
        source = self.source(state)
        row = self.bounded(source)
        outside = jnp.bool_(False) if self.env._rows() is None else row != source
        if self.features:
            row, beyond = encode(self.features, self.observe(state), row)
            outside |= beyond
        return Sight(row, self.legal(state), outside)

    def every_state(self) -> tuple[Any, Array]:
        """Return the features of each row, and whether it lies outside their range."""
        features, observes = self.features, self.env._observes()
        assert features
        if observes and self.env._indexes():
            raise ValueError("record: with features, rms_error needs states that are their rows")
        rows = jnp.arange(self.env.num_states, dtype=jnp.int32)
        return jax.vmap(lambda row: encode(features, self.observe(row) if observes else row))(rows)

    def bounded(self, row: Any) -> Any:
        rows = self.env._rows()
        return row if rows is None else within(row, rows)

    def computes_rows(self) -> bool:
        """Return whether a state's row takes enough finding to be worth keeping between steps."""
        return self.env._indexes() or self.features is not None or self.env._rows() is None

    def forbids(self, observation: Observation, action: Array) -> Array:
        clipped = clip(action, self.env.num_actions)
        return (clipped != action) | ~observation.legal[clipped]
