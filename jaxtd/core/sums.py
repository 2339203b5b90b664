"""Float32 sums that keep what rounding drops."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array


class Sum(NamedTuple):
    """A sum worth `high + low`."""

    high: Array
    low: Array

    @classmethod
    def zero(cls) -> Sum:
        return cls(jnp.float32(0), jnp.float32(0))

    def add(self, term: Array) -> Sum:
        """Kahan's addition, for terms that are small beside the sum."""
        term = term + self.low
        high = self.high + term
        return Sum(high, term - (high - self.high))

    def add_carrying_if(self, condition: Any, term: Array) -> Sum:
        """Add as plain float32 does, and keep the rounding error only if `condition` holds."""
        high, low = self.add(term)
        return Sum(high, jnp.where(condition, low, 0))

    def add_any(self, term: Array) -> Sum:
        """Add a term of any size, to about 48 bits, by Knuth's two-sum."""
        rounded = self.high + term
        taken = rounded - self.high
        low = self.low + ((self.high - (rounded - taken)) + (term - taken))
        high = rounded + low
        return Sum(high, low - (high - rounded))
