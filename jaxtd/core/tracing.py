"""Tracing users' code: as it is now, under fixed settings, and with its mistakes explained."""

import contextlib
import itertools
import os
import traceback
from collections.abc import Iterator
from typing import Any

import equinox as eqx
import jax
import numpy as np

from jaxtd.system.forks import require_xla
from jaxtd.system.jax_internals import on_host, with_options

RANDOM_OPTIONS = {
    "jax_debug_key_reuse": False,
    "jax_default_prng_impl": "threefry2x32",
    "jax_enable_custom_prng": False,
    "jax_high_dynamic_range_gumbel": False,
    "jax_legacy_random_uniform": True,
    "jax_random_normal_mode": "low",
    "jax_random_seed_offset": 0,
    "jax_threefry_partitionable": True,
}
"""JAX's defaults, which a seed's results rest on."""

_occasion, _occasions = jax.make_user_context(), itertools.count()


def with_standard_randomness() -> contextlib.AbstractContextManager[None]:
    """Trace inside this, and the process's settings for `jax.random` have no effect."""
    return with_options(RANDOM_OPTIONS)


@contextlib.contextmanager
def afresh(*components: Any) -> Iterator[None]:
    """Trace inside this, and no earlier trace is reused, and mistakes are `explained`.

    JAX keeps the trace of each function that `jit`, `cond` or a loop is given, with whatever
    its globals held at the time. What is evaluated meanwhile is evaluated on the CPU.

    If only some `components` will run, and all are jaxtd's own, earlier traces do no harm.
    """
    require_xla()
    ours = components and not any(map(holds_users_code, components))
    occasion = contextlib.nullcontext() if ours else _occasion(next(_occasions))
    with occasion, with_standard_randomness(), on_host(), explained():
        yield


def holds_users_code(tree: Any) -> bool:
    """Return whether a component has any code but jaxtd's, whose globals never change."""
    leaves, structure = jax.tree.flatten(tree)
    data = float | np.generic | np.ndarray | jax.Array
    plain = all(type(x) in (int, bool, str) or isinstance(x, data) for x in leaves)
    return not plain or _has_foreign_node(structure)


def _has_foreign_node(structure: Any) -> bool:
    node = structure.node_data()
    foreign = node is not None and node[0].__module__.partition(".")[0] not in ("jaxtd", "builtins")
    return foreign or any(map(_has_foreign_node, structure.children()))


@contextlib.contextmanager
def explained() -> Iterator[None]:
    """Trace inside this to get errors that say how to mend the code."""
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


def is_table(leaf: Any) -> bool:
    """Return whether a field holds an array of numbers, and not just one."""
    array = isinstance(leaf, np.ndarray | jax.Array) and leaf.ndim > 0
    return array and (jax.numpy.issubdtype(leaf.dtype, np.number) or leaf.dtype == bool)


def with_jax_arrays[Tree](tree: Tree) -> Tree:
    """Return a component whose NumPy fields take traced indices, as they do in a run."""
    return jax.tree.map(lambda leaf: jax.numpy.asarray(leaf) if is_table(leaf) else leaf, tree)


def inputs_read(jaxpr: Any) -> list[bool]:
    """Return whether each input of a jaxpr may reach a result or an effect."""
    live = set(map(id, jaxpr.outvars))
    for equation in reversed(jaxpr.eqns):
        if equation.effects or not live.isdisjoint(map(id, equation.outvars)):
            live.update(map(id, equation.invars))
    return [id(var) in live for var in jaxpr.invars]


def _culprit(error: Exception) -> str:
    """Name the innermost line outside JAX and NumPy."""
    libraries = tuple(package.__path__[0] + os.sep for package in (jax, np, eqx))
    frames = traceback.extract_tb(error.__traceback__)
    frame = [frame for frame in frames if not frame.filename.startswith(libraries)][-1]
    return f"{frame.filename}, line {frame.lineno}, `{frame.line}`"
