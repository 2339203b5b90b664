"""A function as it was when traced, so that its Python never has to run again."""

import functools
import hashlib
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend import core

from jaxtd.engines.xla.predication import any_calls_host
from jaxtd.system.forks import require_xla
from jaxtd.system.jax_internals import lower


class Frozen:
    """`function` does what the original did, on `arguments` of these shapes."""

    def __init__(self, original: Callable[..., Any], *arguments: Any) -> None:
        self.arguments = arguments
        self._jaxpr, results = jax.make_jaxpr(original, return_shape=True)(*arguments)
        self.shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), results)
        evaluate, structure = core.jaxpr_as_fun(self._jaxpr), jax.tree.structure(results)

        def function(*arguments: Any) -> Any:
            return jax.tree.unflatten(structure, evaluate(*jax.tree.leaves(arguments)))

        self.function = jax.jit(function, inline=True)
        self._checksums = self._read_checksums()

    def is_self_contained(self) -> bool:
        """Return whether its text says all: it calls no Python, and holds no tracer."""
        traced = any(isinstance(x, jax.core.Tracer) for x in self._constants)
        return not (traced or any_calls_host(self._jaxpr.jaxpr))

    def is_intact(self) -> bool:
        """Return whether its constants are unchanged. A trace shares users' NumPy arrays."""
        return self._checksums == self._read_checksums()

    @functools.cached_property
    def _constants(self) -> list[Any]:
        return list(_constants(self._jaxpr))

    def _read_checksums(self) -> list[int]:
        arrays = [x for x in self._constants if not isinstance(x, jax.Array)]
        return [zlib.crc32(np.asarray(x).tobytes()) for x in arrays]


def digest(parts: Sequence[Frozen]) -> str:
    """Return a hash of what some functions compute."""

    def together(*arguments: Any) -> list[Any]:
        return [part.function(*own) for part, own in zip(parts, arguments, strict=True)]

    require_xla()
    lowered, constants = lower(jax.jit(together).trace(*(part.arguments for part in parts)))
    hashed = hashlib.sha256(lowered.as_text().encode())
    for constant in constants:
        hashed.update(constant.tobytes())
    return hashed.hexdigest()


def _constants(closed: Any) -> Iterator[Any]:
    jaxpr = getattr(closed, "jaxpr", closed)
    yield from getattr(closed, "consts", ())
    atoms = [*jaxpr.outvars, *(atom for equation in jaxpr.eqns for atom in equation.invars)]
    yield from (x.val for x in atoms if isinstance(x, core.Literal) and np.ndim(x.val))
    for parameter in (value for equation in jaxpr.eqns for value in equation.params.values()):
        for each in parameter if isinstance(parameter, tuple) else (parameter,):
            if isinstance(each, core.Jaxpr | core.ClosedJaxpr):
                yield from _constants(each)
