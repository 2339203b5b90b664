"""Repeat the batch update until the values stop changing, for many batches at once."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxtd.core.fields import require_between, require_count

FULL_STEP = optax.sgd(1.0)
ITERATIONS_PER_CALL = 500
"""Between calls, Python can notice divergence and Ctrl-C."""


class NotConverged(ValueError):
    """Batch updating diverged, or ran out of iterations."""


class Targets(NamedTuple):
    """The mean target of state s is reward[s] + Σ weight × V[target] over the edges from s.

    The last axis of `visited`, `reward` and `weight` lists independent batches.
    """

    visited: np.ndarray
    reward: np.ndarray
    weight: np.ndarray
    source: np.ndarray
    target: np.ndarray


def converge(
    targets: Targets, initial_value: float, optimizer: Any, tolerance: float, max_iterations: int
) -> np.ndarray:
    """Return values, shaped (state, batch), at which every state's mean error vanishes."""
    optimizer = FULL_STEP if optimizer is None else optimizer
    if not isinstance(optimizer, optax.GradientTransformation):
        raise TypeError(f"optimizer must come from optax, as optax.sgd(0.5), not {optimizer!r}")
    require_between("tolerance", tolerance, 0, 1)
    max_iterations = require_count("max_iterations", max_iterations)
    scale = np.maximum(np.abs(targets.reward).max(0), abs(initial_value))
    with jax.enable_x64(True):
        values = np.full(targets.reward.shape, initial_value, np.float64)
        state = _start(optimizer, values)
        for done in range(0, max_iterations, ITERATIONS_PER_CALL):
            count = min(ITERATIONS_PER_CALL, max_iterations - done)
            values, state, error = _iterate(
                optimizer, targets, values, state, tolerance * scale, count
            )
            error = np.asarray(error)
            if (error <= tolerance * scale).all():
                return np.asarray(values)
            if not (error <= 1e15 * scale).all():
                raise NotConverged("batch updating diverged. Give the optimizer a smaller step")
    raise NotConverged(
        f"batch updating has not converged after {max_iterations:,} iterations: a mean error of "
        f"{error.max():.3g} remains. Change the optimizer, or raise max_iterations or tolerance. "
        "If no episode terminates, there may be no answer unless gamma < 1"
    )


@functools.partial(jax.jit, static_argnums=0)
def _start(optimizer: Any, values: Any) -> Any:
    return jax.vmap(optimizer.init, -1, -1)(values)


@functools.partial(jax.jit, static_argnums=0)
def _iterate(
    optimizer: Any, targets: Targets, values: Any, state: Any, allowed: Any, count: int
) -> tuple[Any, Any, Any]:
    def errors(values: jax.Array) -> jax.Array:
        ahead = targets.weight * values[targets.target]
        target = jnp.asarray(targets.reward).at[targets.source].add(ahead)
        return jnp.where(targets.visited, target - values, 0)

    def size(error: jax.Array) -> jax.Array:
        return jnp.where(jnp.isnan(error), jnp.inf, abs(error)).max(0)

    def unfinished(carry: Any) -> jax.Array:
        _, _, _, largest, done = carry
        return (largest > allowed).any() & (done < count)

    def update(carry: Any) -> Any:
        values, state, error, largest, done = carry
        change, state = jax.vmap(optimizer.update, -1, -1)(-error, state, values)
        # A finished batch holds still, or momentum could carry it away again.
        values = jnp.where(targets.visited & (largest > allowed), values + change, values)
        error = errors(values)
        return values, state, error, size(error), done + 1

    error = errors(values)
    carry = jax.lax.while_loop(unfinished, update, (values, state, error, size(error), 0))
    return carry[0], carry[1], carry[3]
