"""Fitting an agent's arithmetic to its step size, while that is still a plain number."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxtd.agents.base import TDAgent
from jaxtd.agents.table import SMALL_STEP
from jaxtd.core.fields import recast
from jaxtd.core.grids import Column
from jaxtd.features.base import features_of
from jaxtd.schedules import Exponential, Linear

SLOW_DECAY = 0.999
"""Above this, a decay's rounding to float32 would grow to more than 10⁻⁵ of α."""


class _FineExponential(Exponential):
    excess: Any = 0.0
    """The logarithm of the decay that was given, over its float32."""

    def __call__(self, count: Array) -> Array:
        ticks = count.astype(jnp.float32)
        return jnp.maximum(
            self.start * self.decay**ticks * jnp.exp(self.excess * ticks), self.floor
        )


def takes_small_steps(agent: Any) -> Any:
    """Return whether α may be small, for each setting if its fields are `Column`s."""
    small: Any = np.False_
    for part in filter(_is_td_agent, jax.tree.leaves(agent, _is_td_agent)):
        bounded = type(part.alpha) in (Linear, Exponential)
        for alpha in map(_known, part.alpha.extremes() if bounded else [part.alpha]):
            # A constant 0 takes no steps at all, but a schedule passes small ones on its way there.
            small = small | (
                alpha is None or ((alpha > 0) | bounded) & (np.float32(alpha) < SMALL_STEP)
            )
    return small


def fitted(agent: Any) -> Any:
    """Return the same agent, with no more precision than it needs and no less."""

    def fit(part: Any) -> Any:
        if not _is_td_agent(part):
            return part
        large = not takes_small_steps(part).any()
        changes = part._fitted_fields() | {"alpha": _refined(part.alpha), "_large_steps": large}
        if features_of(part):
            start = _known(part.initial_value)
            changes["_starts_at_zero"] = start is not None and not start.any()
        return recast(part, type(part), **changes)

    return jax.tree.map(fit, agent, is_leaf=_is_td_agent)


def _refined(alpha: Any) -> Any:
    decay = _known(alpha.decay) if type(alpha) is Exponential else None
    if decay is None or not (decay > SLOW_DECAY).any():
        return alpha
    slow = np.where(decay > SLOW_DECAY, decay, 1)
    excess = np.log(slow / slow.astype(np.float32))
    return recast(alpha, _FineExponential, excess=Column(excess) if excess.ndim else excess)


def _known(field: Any) -> np.ndarray | None:
    value = field.values if isinstance(field, Column) else field
    plain = isinstance(value, int | float | np.generic | np.ndarray | jax.Array)
    return np.asarray(value, float) if plain and not isinstance(value, jax.core.Tracer) else None


def _is_td_agent(node: Any) -> bool:
    return isinstance(node, TDAgent)
