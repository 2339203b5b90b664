"""What features are, and how an agent reaches its weights through them."""

import abc
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from jaxtd.core import Env
from jaxtd.core.conform import clip
from jaxtd.core.fields import Component

MOST_UNROLLED = 64
OUTSIDE = -(2**30)
"""The index of what is out of range. It still is once a user has added an offset to it."""


class Active(NamedTuple):
    """The features of a state that are not 0."""

    indices: Any = None
    """Their numbers, or None for all of them. One that is listed twice counts twice."""
    values: Any = None
    """Their values, or None if each is 1."""


class Features(Component):
    """A way to turn observations into features. Subclasses give `num_features` and `active`."""

    if TYPE_CHECKING:

        @property
        def num_features(self) -> int: ...

    else:
        num_features: eqx.AbstractVar[int]

    _in_blocks: ClassVar[bool] = False
    """Whether the kth of n indices always lies in the kth nth of the features."""

    @abc.abstractmethod
    def active(self, observation: Array) -> Active:
        """Return as many features for any observation. An index out of range stops the run."""

    def _why_outside(self, observation: Any) -> str | None:
        """Say where an observation leaves the range, or given None what that is, if it is known."""
        return None

    def for_env(self, env: Env) -> "Features":
        """Return the features to use in this problem, with any that they hold made ready too."""

        def is_features(node: Any) -> bool:
            return isinstance(node, Features) and node is not self

        return jax.tree.map(
            lambda x: x.for_env(env) if is_features(x) else x, self, is_leaf=is_features
        )


@jax.tree_util.register_pytree_node_class
class Encoded:
    """A state as an agent with features sees it, in place of its row."""

    def __init__(self, active: Active, source: Any, blocks: int) -> None:
        self.active, self.blocks = active, blocks
        self.source = source
        """Its row, or if the problem has none its observation."""

    def tree_flatten(self) -> tuple[tuple[Any, ...], int]:
        return (self.active, self.source), self.blocks

    @classmethod
    def tree_unflatten(cls, blocks: int, children: Any) -> "Encoded":
        return cls(children[0], children[1], blocks)

    def places(self, size: int) -> Array:
        """Return the indices, within bounds that tell the kernel when no two can be the same."""
        if self.active.indices is None:
            return jnp.arange(size, dtype=jnp.int32)
        block = size // self.blocks
        firsts = block * jnp.arange(self.blocks, dtype=jnp.int32)
        return firsts + clip(self.active.indices - firsts, block)

    def merged(self, size: int) -> "Encoded":
        """Return the features with each listing of an index given that index's whole value."""
        places, values = self.places(size), self.active.values
        if self.active.indices is None or self.blocks == len(places):
            return self
        totals = jnp.where(places[:, None] == places, 1 if values is None else values, 0).sum(1)
        return Encoded(Active(places, totals.astype(jnp.float32)), self.source, self.blocks)


def features_of(agent: Any) -> Features | None:
    """Return an agent's features. One of a user's own may mean something else by that name."""
    features = getattr(agent, "features", None)
    return features if isinstance(features, Features) else None


def rows_for(env: Env, agent: Any) -> int | None:
    """Return the rows of the agent's table: a feature or a state each, if there are either."""
    features = features_of(agent)
    return features.for_env(env).num_features if features else env._rows()


def encode(features: Features, observation: Array, source: Any = None) -> tuple[Encoded, Array]:
    """Return an observation's features, and whether it lies outside their range."""
    active, size = _checked(features, features.active(observation)), features.num_features
    if active.indices is None:
        return Encoded(active, source, 1), jnp.bool_(False)
    blocks = len(active.indices) if _keeps_to_blocks(type(features)) else 1
    places = Encoded(active, source, blocks).places(size)
    outside = (places != active.indices).any()
    return Encoded(active._replace(indices=places), source, blocks), outside


def _keeps_to_blocks(kind: type) -> bool:
    """Ask the class that wrote `active`, since one that overrides it may order things anew."""
    author = next(base for base in kind.__mro__ if "active" in vars(base))
    return bool(vars(author).get("_in_blocks"))


def _checked(features: Features, active: Any) -> Active:
    name = f"{type(features).__name__}.active"
    if not isinstance(active, Active) or all(x is None for x in active):
        raise TypeError(f"{name} must return td.features.Active(indices, values), or one of those")
    indices, values = (None if x is None else jnp.atleast_1d(jnp.asarray(x)) for x in active)
    if indices is not None and (indices.dtype.kind not in "iu" or indices.ndim != 1):
        raise TypeError(f"{name}'s indices must be a flat list of integers, not {indices!r}")
    shape = (features.num_features,) if indices is None else indices.shape
    if values is not None and values.shape != shape:
        raise TypeError(f"{name}'s values must have shape {shape}, not {values.shape}")
    return Active(
        None if indices is None else indices.astype(jnp.int32),
        None if values is None else values.astype(jnp.float32),
    )


def blank_state(env: Env, features: Features | None) -> Any:
    """Return zeros in the form in which an agent sees a state."""
    if features is None:
        return jnp.int32(0)

    def first() -> Encoded:
        now = env.as_of(0)
        observation = jnp.asarray(now.observe(now.reset(jax.random.key(0))))
        source = observation if env._rows() is None else jnp.int32(0)
        return encode(features.for_env(env), observation, source)[0]

    return jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), jax.eval_shape(first))


def source_of(state: Any) -> Any:
    """Return what a state would be to an agent with no features."""
    return state.source if isinstance(state, Encoded) else state


def within(state: Any, size: int) -> Any:
    """Bring a state that was stored back within bounds that the kernel knows."""
    return state if isinstance(state, Encoded) else clip(state, size)


def read(array: Array, entry: Any) -> Array:
    """Return `array[entry]`, which for a state with features is Σ xᵢ array[i, ...]."""
    state, *rest = entry if isinstance(entry, tuple) else (entry,)
    if not isinstance(state, Encoded):
        return array[entry]
    terms, values = array[(state.places(len(array)), *rest)], state.active.values
    return (terms if values is None else (terms.T * values).T).sum(0)


def over_features[Carry](
    entry: Any, size: int, change: Callable[[Carry, Any, Any], Carry], carry: Carry
) -> Carry:
    """Apply `change(carry, plain entry, xᵢ)` for each active feature. A row is one, with x = 1."""
    state, *rest = entry if isinstance(entry, tuple) else (entry,)
    if not isinstance(state, Encoded):
        return change(carry, entry, 1.0)

    def turn(carry: Carry, feature: tuple[Array, Array | None]) -> tuple[Carry, None]:
        index, value = feature
        return change(carry, (index, *rest), 1.0 if value is None else value), None

    places = state.places(size)
    unroll = len(places) <= MOST_UNROLLED
    return jax.lax.scan(turn, carry, (places, state.active.values), unroll=unroll)[0]
