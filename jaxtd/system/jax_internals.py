"""Every piece of JAX in use that is not public. One that has gone is an error, never a guess."""

import operator
import pkgutil
from typing import Any

import jax
import numpy as np


def _missing(name: str) -> ImportError:
    return ImportError(
        f"JAX {jax.__version__} has no {name}, which jaxtd needs. Upgrade jaxtd, or pin JAX to "
        "an older version"
    )


def find(name: str) -> Any:
    """Return a module, or what "module:attribute" names."""
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError) as error:
        raise _missing(name) from error


ir = find("jaxlib.mlir.ir")
passmanager = find("jaxlib.mlir.passmanager")
stablehlo = find("jaxlib.mlir.dialects.stablehlo")
execution_stream_id = find("jaxlib.xla_client:execution_stream_id")
config_options = find("jax._src.config")
"""It has a context manager for each option, where `jax` has one for only some."""


def lower(traced: Any) -> tuple[Any, list[np.ndarray]]:
    """Return a traced function's lowering, and the constants that its text leaves out."""
    lowered = traced.lower(lowering_platforms=("cpu",))
    try:
        hoisted = operator.attrgetter("_lowering.const_args")(lowered)
    except AttributeError as error:
        raise _missing("list of a lowering's constants") from error
    return lowered, [np.asarray(x) for x in hoisted]
