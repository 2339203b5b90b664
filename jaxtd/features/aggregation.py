"""State aggregation (Example 9.1)."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxtd.core import Env
from jaxtd.core.fields import checked_size, recast
from jaxtd.features.base import OUTSIDE, Active, Features


class Aggregation(Features):
    """One weight for each of `groups` stretches of neighbouring states, as equal as can be.

    State s is in group ⌊s × groups / num_states⌋. With a group for each, this is a table.
    """

    groups: int
    _states: int = eqx.field(default=0, static=True, repr=False, kw_only=True)

    def __check_init__(self) -> None:
        object.__setattr__(self, "groups", checked_size("groups", self.groups))

    @property
    def num_features(self) -> int:
        return self.groups

    def for_env(self, env: Env) -> Aggregation:
        states, name = env._rows(), type(env).__name__
        if states is None or env._observes():
            raise TypeError(f"Aggregation groups numbered states. For {name}, use TileCoding")
        if self.groups > states:
            raise ValueError(f"groups is {self.groups:,}, but {name} has {states:,} states")
        if np.lcm(states, self.groups) >= 2**32:
            raise ValueError(f"groups: with so many, choose a divisor of the {states:,} states")
        return recast(self, type(self), _states=states)

    def active(self, observation: Array) -> Active:
        if not self._states:
            raise ValueError(
                "Aggregation needs its problem: keep it in a field, or call for_env(env)"
            )
        if jnp.result_type(observation).kind not in "iu":
            raise TypeError("Aggregation's observations are the numbers of states, not floats")
        common = np.gcd(self._states, self.groups)
        scaled = jnp.asarray(observation).astype(jnp.uint32) * np.uint32(self.groups // common)
        group = jax.lax.div(scaled, np.uint32(self._states // common)).astype(jnp.int32)
        return Active(jnp.where((observation >= 0) & (observation < self._states), group, OUTSIDE))
