"""gymnax's environments, stepped without their automatic reset."""

import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxtd.core import Env, Step
from jaxtd.core.fields import require_count
from jaxtd.core.grids import substitute
from jaxtd.core.keys import as_numpy

NO_LIMIT = 2**31 - 1


class GymnaxState(NamedTuple):
    """What agents see is kept, since gymnax may draw an observation or make it from the action."""

    row: Array | None
    observation: Array | None
    inner: Any


class GymnaxEnv(Env):
    """What `from_gymnax` returns. The float fields of `params` can be swept."""

    source: str
    """The environment's name and a checksum of its attributes, to tell results apart."""
    params: Any
    num_actions: int
    num_states: int | None  # type: ignore[assignment]
    max_episode_steps: int
    low: tuple[float, ...] | None
    high: tuple[float, ...] | None
    reset_env: Callable[..., Any]
    step_env: Callable[..., Any]
    to_row: Callable[[Any], Array] | None
    to_numbers: Callable[[Any], Array] | None

    def reset(self, key: Array) -> GymnaxState:
        state = self._state(*self.reset_env(key, self.params))
        # Some start a field at the integer 0 and then add floats to it.
        later = jax.eval_shape(self.step, state, jnp.int32(0), key).state
        return jax.tree.map(lambda x, y: jnp.asarray(x, jnp.result_type(x, y)), state, later)

    def step(self, state: GymnaxState, action: Array, key: Array) -> Step:
        observation, inner, reward, _, _ = self.step_env(key, state.inner, action, self.params)
        # An environment may count its time limit as an end, so the same step is asked again with
        # none. Observations and rewards may depend on the limit, and are kept as they were.
        unlimited = self.params.replace(max_steps_in_episode=NO_LIMIT)
        _, _, late_reward, terminated, _ = self.step_env(key, state.inner, action, unlimited)
        reward = jnp.where(state.inner.time < self.max_episode_steps, reward, late_reward)
        return Step(self._state(observation, inner), reward.squeeze(), jnp.bool_(terminated))

    def _state(self, observation: Any, inner: Any) -> GymnaxState:
        row = self.to_row(observation) if self.to_row else None
        return GymnaxState(row, self.to_numbers(observation) if self.to_numbers else None, inner)

    def _details(self) -> list[str]:
        return [f"gymnax's {self.source}", f"time limit: {self.max_episode_steps:,} steps"]

    def index(self, state: GymnaxState) -> Array:
        if state.row is None:
            raise TypeError(f"{self.source} has no table: give from_gymnax index= and num_states=")
        return state.row

    def observe(self, state: GymnaxState) -> Array:
        return self.index(state) if state.observation is None else state.observation


def from_gymnax(
    env: Any,
    params: Any = None,
    *,
    index: Callable[[Any], Array] | None = None,
    num_states: int | None = None,
    observe: Callable[[Any], Array] | None = None,
) -> GymnaxEnv:
    """Return a gymnax environment with discrete actions, with its time limit as a time limit.

    Args:
        env: The environment, without wrappers, or an id to give to `gymnax.make`.
        params: Its parameters, if not the default ones. Float fields take `td.vary`.
        index: For tabular agents, a function from an observation to a row below `num_states`.
            A `Discrete` observation is its own row.
        observe: For features, a function from an observation to the array that they read. By
            default that is the row, or with no rows all its numbers, from `.low` to `.high`.
    """
    try:
        import gymnax
    except ImportError as error:
        raise ImportError("from_gymnax needs gymnax: pip install gymnax") from error
    from gymnax.environments import spaces

    env = gymnax.make(env)[0] if isinstance(env, str) else env
    if isinstance(env, tuple):
        raise TypeError("gymnax.make gives (env, params): write from_gymnax(*gymnax.make(...))")
    _require_plain(env)
    params = env.default_params if params is None else params
    first = substitute(params, lambda grid: grid.values[0])
    actions, space = env.action_space(first), env.observation_space(first)
    if not isinstance(actions, spaces.Discrete):
        raise ValueError(f"jaxtd's agents need discrete actions, and {env.name} has {actions}")
    if (index is None) != (num_states is None):
        raise TypeError("give index= and num_states= together")
    if index is None and isinstance(space, spaces.Discrete):
        index, num_states = _itself, space.n
    whole = observe is None and index is None
    bounded = whole and isinstance(space, spaces.Box)
    return GymnaxEnv(
        source=f"{env.name} ({_checksum(vars(env)):08x})",
        params=params,
        num_actions=int(actions.n),
        num_states=None if num_states is None else require_count("num_states", num_states),
        max_episode_steps=require_count("max_steps_in_episode", params.max_steps_in_episode),
        low=_edge(space.low, space.shape) if bounded else None,
        high=_edge(space.high, space.shape) if bounded else None,
        reset_env=env.reset_env,
        step_env=env.step_env,
        to_row=index,
        to_numbers=_flat if whole else observe,
    )


def _require_plain(env: Any) -> None:
    """Raise unless `reset_env`, `step_env` and the time limit say all that `env` does."""
    from gymnax.environments.environment import Environment

    if not isinstance(env, Environment):
        raise TypeError(
            f"from_gymnax takes a gymnax Environment or its id, not {type(env).__name__}. Leave "
            "out any wrapper, since it acts only through the step that resets"
        )
    for kind in type(env).__mro__:
        changed = sorted({"step", "reset", "is_truncated"} & vars(kind).keys())
        if changed and not kind.__module__.startswith("gymnax."):
            raise ValueError(
                f"{kind.__name__} overrides {changed[0]}, which from_gymnax does not call. Put its "
                "dynamics in step_env and reset_env, and its limit in max_steps_in_episode"
            )


def _itself(observation: Array) -> Array:
    return observation


def _flat(observation: Any) -> Array:
    return jnp.concatenate([jnp.ravel(part) for part in jax.tree.leaves(observation)])


def _edge(bound: Any, shape: Any) -> tuple[float, ...]:
    """gymnax writes the largest float for no bound, which would make every tile endless."""
    edge = np.broadcast_to(np.asarray(bound, float), shape).ravel()
    endless = abs(edge) >= np.finfo(np.float32).max
    return tuple(np.where(endless, np.copysign(np.inf, edge), edge).tolist())


def _checksum(attributes: dict[str, Any]) -> int:
    plain = int | float | str | np.ndarray | np.generic | Array
    leaves = [as_numpy(x) for x in jax.tree.leaves(attributes) if isinstance(x, plain)]
    return zlib.crc32(b"".join(leaf.tobytes() for leaf in leaves))
