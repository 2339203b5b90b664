"""A function as it was when traced, so that its Python never has to run again."""

import functools
import hashlib
import re
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.extend import core

from jaxtd.core.keys import as_numpy
from jaxtd.engines.base import leaf_names
from jaxtd.engines.xla.predication import any_calls_host
from jaxtd.system.jax_internals import is_plain, plain_jaxpr


class Frozen:
    """`function` does what the original did, on arguments of these shapes."""

    def __init__(self, original: Callable[..., Any], *arguments: Any, inline: bool = False) -> None:
        """`inline` shows callers its operations, and may lose their lines."""
        self._jaxpr, results = jax.make_jaxpr(original, return_shape=True)(*arguments)
        self.shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), results)
        evaluate, structure = core.jaxpr_as_fun(self._jaxpr), jax.tree.structure(results)

        def function(*arguments: Any) -> Any:
            return jax.tree.unflatten(structure, evaluate(*jax.tree.leaves(arguments)))

        self.function, self._arguments = jax.jit(function, inline=inline), arguments
        self._hashes = _Hashes()

    def is_self_contained(self) -> bool:
        """Return whether its digest says all: it calls no Python, and holds no tracer."""
        traced = any(isinstance(x, jax.core.Tracer) for x in self._jaxpr.consts)
        return not (traced or any_calls_host(self._jaxpr.jaxpr))

    def digest(self) -> bytes:
        """Return a hash of what it computes, with its NumPy constants as they were at first.

        The lowered text would not do: its functions are merged and named as JAX's caches have it.
        """
        return _hash(leaf_names(self.shapes), self._hashes.of_jaxpr(self._plain))

    def holds_wide_arrays(self) -> bool:
        """Return whether it has a NumPy constant of 64-bit numbers."""
        self.digest()
        return any(x.ndim and x.dtype.itemsize == 8 for x, _ in self._hashes.arrays)

    def is_intact(self) -> bool:
        """Return whether its NumPy constants are still as the digest found them."""
        return all(_of_array(array) == was for array, was in self._hashes.arrays)

    @functools.cached_property
    def _plain(self) -> Any:
        if is_plain(self._jaxpr):
            return self._jaxpr
        return plain_jaxpr(self.function.trace(*self._arguments))


def _hash(*parts: Any) -> bytes:
    return hashlib.sha256(repr(parts).encode()).digest()


class _Hashes:
    """Hashes each value from those that it is made of."""

    def __init__(self) -> None:
        self.arrays: list[tuple[Any, bytes]] = []
        self._jaxprs: dict[Any, bytes] = {}

    def of_jaxpr(self, closed: Any) -> bytes:
        if closed in self._jaxprs:
            return self._jaxprs[closed]
        jaxpr = getattr(closed, "jaxpr", closed)
        given, constants = jaxpr.constvars + jaxpr.invars, getattr(closed, "consts", ())
        known = {var: _hash(k, str(var.aval)) for k, var in enumerate(given)}
        known |= zip(jaxpr.constvars, map(self._of_constant, constants), strict=False)

        def read(atom: Any) -> bytes:
            literal = isinstance(atom, core.Literal)
            return _hash(str(atom.aval), self._of_constant(atom.val)) if literal else known[atom]

        for equation in jaxpr.eqns:
            parameters = [(k, self._of_parameter(x)) for k, x in sorted(equation.params.items())]
            made = _hash(equation.primitive.name, parameters, *map(read, equation.invars))
            known |= {var: _hash(made, k) for k, var in enumerate(equation.outvars)}
        self._jaxprs[closed] = _hash(len(jaxpr.invars), *map(read, jaxpr.outvars))
        return self._jaxprs[closed]

    def _of_parameter(self, value: Any) -> Any:
        if isinstance(value, core.Jaxpr | core.ClosedJaxpr):
            return self.of_jaxpr(value)
        if isinstance(value, tuple | list):
            return list(map(self._of_parameter, value))
        if isinstance(value, np.ndarray):
            return self._of_constant(value)
        if value is None or isinstance(value, int | np.dtype):
            return repr(value)
        return re.sub(r"0x\w+", "", repr(value))  # An address differs from trace to trace.

    def _of_constant(self, value: Any) -> bytes:
        hashed = _of_array(value)
        if not isinstance(value, int | float | np.generic):
            self.arrays.append((value, hashed))
        return hashed


def _of_array(value: Any) -> bytes:
    array = as_numpy(value)
    return _hash(array.dtype.str, array.shape, hashlib.sha256(array.tobytes()).digest())
