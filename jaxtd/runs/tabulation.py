"""Working out a function of an environment on the CPU, without compiling it for each setting."""

import contextlib
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax

from jaxtd.core.tracing import afresh, is_table, with_jax_arrays
from jaxtd.runs.frozen import Frozen
from jaxtd.runs.memo import Memo
from jaxtd.system.jax_internals import on_host

_by_digest = Memo[Frozen]()


def tabulate[Env](function: Callable[[Env], Any], env: Env) -> Any:
    """Return `function(env)` in NumPy. As in a sweep, floats and arrays are the program's data."""
    data, frozen = _traced_with_most_data(function, env)
    # While a trace lives, JAX gives its arrays that trace's precision, even in a later sweep.
    if frozen.is_self_contained() and not frozen.holds_wide_arrays():
        key = frozen.digest(), *map(jax.typeof, data)
        frozen = _by_digest.find(key) or _by_digest.keep(key, frozen)
    with on_host():
        return jax.device_get(frozen.function(data))


def _traced_with_most_data(function: Callable[[Any], Any], env: Any) -> tuple[list[Any], Frozen]:
    """Code that is only solved, and never run, may use its fields in Python or NumPy."""
    with contextlib.suppress(Exception):  # Any other mistake is raised below.
        return _traced(function, env, lambda leaf: is_table(leaf) or isinstance(leaf, float))
    return _traced(function, env, lambda _: False)


def _traced(
    function: Callable[[Any], Any], env: Any, is_data: Callable[[Any], bool]
) -> tuple[list[Any], Frozen]:
    chosen, rest = eqx.partition(env, is_data)
    data, structure = jax.tree.flatten(chosen)

    def of_data(data: list[Any]) -> Any:
        return function(eqx.combine(jax.tree.unflatten(structure, data), indexable))

    with afresh(env):
        indexable = with_jax_arrays(rest)
        return data, Frozen(of_data, data)
