"""The Fourier basis of section 9.5.2: features that are all active, and have values."""

import itertools

import jax.numpy as jnp
import numpy as np

import jaxtd as td


class Fourier(td.features.Features):
    """cos(π c · s) for each c of whole numbers up to `order`, with s scaled to the unit box."""

    low: tuple
    high: tuple
    order: int = 3

    @property
    def num_features(self):
        return (self.order + 1) ** len(self.low)

    def active(self, observation):
        low, high = jnp.array(self.low), jnp.array(self.high)
        c = np.array(list(itertools.product(range(self.order + 1), repeat=len(low))), np.float32)
        return td.features.Active(values=jnp.cos(np.pi * c @ ((observation - low) / (high - low))))
