"""Every piece of JAX in use that is not public. One that has gone is an error, never a guess."""

import contextlib
import functools
import operator
import pkgutil
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np
from jax.interpreters import mlir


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


@contextlib.contextmanager
def with_options(options: Mapping[str, Any]) -> Iterator[None]:
    """Set, in this thread, those of the options that this JAX has."""
    holders = find("jax._src.config:config._value_holders")
    with contextlib.ExitStack() as stack:
        for name in options.keys() & holders:
            if holders[name].value != options[name]:
                stack.enter_context(holders[name](options[name]))
        yield


def xla_has_started() -> bool:
    """JAX's own answer takes a lock, which a fork may have left held."""
    return bool(_backends() or _own_client.cache_info().currsize)


def on_host() -> contextlib.AbstractContextManager[None]:
    """Lower and evaluate inside this, on the CPU. Left to itself, JAX would start every GPU."""
    client = _backends().get("cpu") or _own_client()
    return jax.default_device(client.local_devices()[0])


def _backends() -> dict[str, Any]:
    return find("jax._src.xla_bridge:_backends")


@functools.cache
def _own_client() -> Any:
    return find("jaxlib.xla_client:make_cpu_client")()


def _part(whole: Any, path: str) -> Any:
    try:
        return operator.attrgetter(path)(whole)
    except AttributeError as error:
        raise _missing(f"{type(whole).__name__}.{path}") from error


def is_plain(jaxpr: Any) -> bool:
    return not _part(jaxpr, "is_high")


def plain_jaxpr(traced: Any) -> Any:
    """Return a traced function's jaxpr, with JAX's higher primitives spelled out."""
    return _part(traced, "lojax.jaxpr")


def portable_rule(primitive: Any) -> Any:
    """Return how JAX lowers a primitive for a device that has no library for it."""
    return _part(find("jax._src.interpreters.mlir:_lowerings")[primitive], "rule")


def lower(traced: Any, rules: tuple[Any, ...] = ()) -> tuple[Any, list[np.ndarray]]:
    """Return a traced function's lowering, and the constants that its text leaves out.

    `rules` are pairs of a primitive and how to lower it, which replace JAX's own.
    """
    parameters = mlir.LoweringParameters(override_lowering_rules=rules)
    with on_host():
        lowered = traced.lower(lowering_platforms=("cpu",), _private_parameters=parameters)
    return lowered, [np.asarray(x) for x in _part(lowered, "_lowering.const_args")]
