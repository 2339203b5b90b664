"""Tile coding (section 9.5.4)."""

import math
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxtd.core.conform import clip
from jaxtd.core.display import holds_numbers
from jaxtd.core.fields import checked_size, require_between
from jaxtd.core.grids import Vary, grids_in
from jaxtd.features.base import OUTSIDE, Active, Features

MOST_TILINGS = 1024
MOST_TILES = 2**14
"""Along one dimension. With the most tilings, float32 can just tell their edges apart."""


def _as_bounds(given: Any) -> Any:
    if grids_in(given):
        raise TypeError("low and high take no td.vary. Give sweep a dict of agents")
    traced = any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves(given))
    return jnp.atleast_1d(jnp.asarray(given)) if traced else np.atleast_1d(given)


def _as_one_or_each(given: Any) -> Any:
    return given if isinstance(given, Vary) or not np.ndim(given) else tuple(given)


class TileCoding(Features):
    """`tilings` grids over the box from `low` to `high`, with one tile of each active.

    A tile spans 1 / `tiles` of each side. Grid k is displaced by k × (1, 3, 5, …) / `tilings` of
    a tile, so it has one more along each side, unless that side wraps around as an angle does.
    `tiles` and `wrap` are one value, or one for each dimension.
    """

    low: Any = eqx.field(converter=_as_bounds)
    high: Any = eqx.field(converter=_as_bounds)
    tilings: int = 8
    tiles: Any = eqx.field(default=8, converter=_as_one_or_each)
    wrap: Any = eqx.field(default=False, converter=_as_one_or_each)

    _in_blocks: ClassVar[bool] = True

    def __check_init__(self) -> None:
        for name in ("low", "high"):
            require_between(name, getattr(self, name), table=True)
            object.__setattr__(self, name, getattr(self, name).astype(np.float32))
        if self.low.ndim != 1 or self.low.shape != self.high.shape or not self.low.size:
            raise ValueError("low and high must each have one number for each dimension")
        known = isinstance(self.low, np.ndarray) and isinstance(self.high, np.ndarray)
        if known and not (self.low < self.high).all():
            raise ValueError(f"low must be below high, not {self.low} and {self.high}")
        object.__setattr__(self, "tilings", checked_size("tilings", self.tilings, 1, MOST_TILINGS))
        tiles = [checked_size("tiles", x, 1, MOST_TILES) for x in self._each("tiles")]
        object.__setattr__(self, "tiles", tuple(tiles) if type(self.tiles) is tuple else tiles[0])
        if not all(isinstance(x, bool | np.bool_) for x in self._each("wrap")):
            raise TypeError(f"wrap must be True or False, or one for each dimension: {self.wrap!r}")

    @property
    def num_features(self) -> int:
        return self.tilings * math.prod(self._sides())

    def active(self, observation: Array) -> Active:
        point, low = jnp.atleast_1d(observation).astype(jnp.float32), jnp.asarray(self.low)
        if point.shape != low.shape:
            raise ValueError(
                f"TileCoding's low and high have {len(low)} dimensions, but the observation has "
                f"shape {jnp.shape(observation)}"
            )
        tilings, inside = np.arange(self.tilings), jnp.bool_(True)
        index = jnp.asarray(tilings, jnp.uint32)
        dimensions = zip(self._each("tiles"), self._each("wrap"), self._sides(), strict=True)
        for d, (tiles, wraps, side) in enumerate(dimensions):
            x, fine = point[d], tiles * self.tilings
            share = (x - low[d]) / (self.high[d] - low[d])
            inside &= jnp.isfinite(share) if wraps else (low[d] <= x) & (x <= self.high[d])
            share = share - jnp.floor(share) if wraps else share
            cell = clip((share * fine).astype(jnp.int32), fine).astype(jnp.uint32)
            shifted = cell + (tilings * (2 * d + 1) % self.tilings).astype(np.uint32)
            tile = jax.lax.div(shifted, np.uint32(self.tilings))
            index = index * side + (jnp.where(tile == tiles, 0, tile) if wraps else tile)
        return Active(jnp.where(inside, index.astype(jnp.int32), OUTSIDE))

    def _why_outside(self, observation: Any) -> str | None:
        if not holds_numbers(self.low, self.high):
            return None
        sides = [
            "any finite number" if wraps else f"{low!s} to {high!s}"
            for low, high, wraps in zip(self.low, self.high, self._each("wrap"), strict=True)
        ]
        point = np.atleast_1d(np.asarray([] if observation is None else observation, np.float32))
        if point.shape == self.low.shape:
            inside = (self.low <= point) & (point <= self.high)
            for d in np.flatnonzero(~np.where(self._each("wrap"), np.isfinite(point), inside))[:1]:
                return f"dimension {d} is {point[d]!s}, and must be {sides[d]}"
        return ", ".join(f"dimension {d} must be {side}" for d, side in enumerate(sides))

    def _each(self, name: str) -> tuple[Any, ...]:
        given, dimensions = getattr(self, name), len(self.low)
        if isinstance(given, tuple) and len(given) != dimensions:
            raise ValueError(f"{name} has {len(given)} values for {dimensions} dimensions")
        return given if isinstance(given, tuple) else (given,) * dimensions

    def _sides(self) -> list[int]:
        pairs = zip(self._each("tiles"), self._each("wrap"), strict=True)
        return [tiles + (not wraps and self.tilings > 1) for tiles, wraps in pairs]
