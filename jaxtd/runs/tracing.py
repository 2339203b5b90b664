"""Explanations for the mistakes that show when a user's code is traced."""

import contextlib
import os
import pickle
import random
import traceback
from collections.abc import Iterator

import equinox as eqx
import jax
import numpy as np

FROZEN_DRAW = (
    "draws from `random` or `np.random`, which happens only once, while compiling. "
    "Use jax.random with the key"
)


@contextlib.contextmanager
def explained(subject: str) -> Iterator[None]:
    """Trace inside this to get errors that say how to mend the code."""
    generators = _generators()
    try:
        yield
    except jax.errors.TracerArrayConversionError as error:
        advice = "NumPy was given a traced value. Use jnp, as in jnp.asarray(TABLE)[state]"
        raise TypeError(f"{_culprit(error)}: {advice}") from error
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        raise TypeError(
            f"{_culprit(error)}: Python needs a plain value here, but states, actions and float "
            "fields are traced. Use jnp.where or jax.lax.cond for `if`, & | ~ for and/or/not, "
            "jnp.minimum for min, jax.lax.while_loop for a loop, and jnp.array([...])[i] for a list"
        ) from error
    if generators != _generators():
        raise ValueError(f"{subject} {FROZEN_DRAW}")


def _generators() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state()))


def _culprit(error: Exception) -> str:
    """Name the innermost line outside JAX and NumPy."""
    libraries = tuple(package.__path__[0] + os.sep for package in (jax, np, eqx))
    frames = traceback.extract_tb(error.__traceback__)
    frame = [frame for frame in frames if not frame.filename.startswith(libraries)][-1]
    return f"{frame.filename}, line {frame.lineno}, `{frame.line}`"
