"""The last n steps, and their discounted reward at a constant cost a step."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxtd.agents.shelf import Shelf
from jaxtd.core.conform import clip
from jaxtd.core.fields import require_count

LONGEST_WINDOW = 2**16


class Window(NamedTuple):
    """A queue of up to n steps, each any small pytree. Its methods return new windows."""

    steps: Shelf
    n: Array
    first: Array
    length: Array

    @classmethod
    def of(cls, example: Any, n: int) -> Self:
        """Return an empty window for `n` steps with the shapes and dtypes of `example`."""
        n = require_count("a window's n", n, 1, LONGEST_WINDOW)
        return cls(Shelf.of(example, n), jnp.int32(n), jnp.int32(0), jnp.int32(0))

    @property
    def full(self) -> Array:
        return self.length >= self.n

    def get(self, k: ArrayLike) -> Any:
        """Return the step that came k after the oldest."""
        return self.steps.get(self.slot(k))

    def push(self, step: Any) -> Self:
        """Add the newest step. If the window was full, the oldest leaves."""
        return self.pop(self.full).append(step)

    def append(self, step: Any) -> Self:
        """Add the newest step to a window that is not full."""
        steps = self.steps.put(self.slot(self.length), step)
        return self._replace(steps=steps, length=self.length + 1)

    def pop(self, when: ArrayLike = True) -> Self:
        """Drop the oldest step."""
        dropped = jnp.asarray(when).astype(jnp.int32) & (self.length > 0)
        return self._replace(
            first=self._wrapped(self.first + dropped), length=self.length - dropped
        )

    def clear(self, when: ArrayLike = True) -> Self:
        """Drop every step."""
        first, length = (jnp.where(when, 0, x) for x in (self.first, self.length))
        return self._replace(first=first, length=length)

    def slot(self, k: ArrayLike) -> Array:
        return clip(self._wrapped(self.first + k), len(self.steps.words))

    def _wrapped(self, slot: Array) -> Array:
        return jnp.where(slot < self.n, slot, slot - self.n)


class Stretch(NamedTuple):
    """Steps in a row, which turn the return G after them into gain + discount × G."""

    gain: Array
    discount: Array
    ratio: Array | None
    """The product of their importance ratios."""

    def then(self, later: Stretch) -> Stretch:
        ratio = None if self.ratio is None else self.ratio * later.ratio  # type: ignore[operator]
        return Stretch(
            self.gain + self.discount * later.gain, self.discount * later.discount, ratio
        )

    def emptied(self, when: ArrayLike = True) -> Stretch:
        nothing = Stretch(0.0, 1.0, None if self.ratio is None else 1.0)  # type: ignore[arg-type]
        return jax.tree.map(lambda new, old: jnp.where(when, jnp.float32(new), old), nothing, self)


class Returns(NamedTuple):
    """The stretch from a window's oldest step to its newest.

    Taking a step out of a running sum would multiply its rounding error by 1/γ each time. So one
    backward pass in n steps gives each older step the stretch from it up to that pass.
    """

    older: Shelf
    passed: Array
    """How many of the window's steps are older ones."""
    newer: Stretch

    @classmethod
    def of(cls, window: Window, example: Stretch) -> Self:
        return cls(Shelf.of(example, len(window.steps.words)), jnp.int32(0), example.emptied())

    def extended(self, window: Window, step: Stretch, stretch_of: Any, anew: Array) -> Self:
        """Take in the window's newest step. With `anew`, all its steps become older ones."""

        def backwards(loop: tuple[Array, Shelf, Stretch]) -> tuple[Array, Shelf, Stretch]:
            left, older, rest = loop
            own = stretch_of(window.get(left - 1)).then(rest)
            return left - 1, older.put(window.slot(left - 1), own._replace(ratio=rest.ratio)), own

        start = jnp.where(anew, window.length, 0), self.older, step.emptied()
        _, older, _ = jax.lax.while_loop(lambda loop: loop[0] > 0, backwards, start)
        count = jnp.where(anew, window.length, self.passed)
        return type(self)(older, count, self.newer.then(step).emptied(anew))

    def whole(self, window: Window) -> Stretch:
        """Return the stretch, with a ratio that leaves out the oldest step's own."""
        return self.older.get(window.slot(0)).then(self.newer)
