"""Pairing a sweep's tables with the environments that they were learned in."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import jax

from jaxtd.core.grids import Vary, field_name, grids_in, substitute
from jaxtd.core.per_run import PerRun

if TYPE_CHECKING:
    import xarray as xr


def varies(env: Any) -> bool:
    """Return whether this stands for several environments, as `sweep` takes them."""
    return isinstance(env, PerRun | Mapping) or bool(grids_in(env))


def in_own_environments(
    value: Callable[..., "xr.DataArray"], envs: Any, q: Any, options: dict[str, Any]
) -> "xr.DataArray":
    """Call `value` for each label of one dimension along which the environment varies."""
    import xarray as xr

    dim, choose = _first_dimension(envs)
    if dim not in getattr(q, "coords", ()):
        raise ValueError(f"the environment varies, so q needs the coordinate {dim}, as ds.q has")
    if dim not in q.dims:
        return value(choose(q[dim].item()), q, **options)
    each = [in_own_environments(value, envs, one, options) for one in q.transpose(dim, ...)]
    own = [name for name in each[0].coords if name not in q.coords or dim in q[name].dims]
    joined = xr.concat(each, dim, coords=own, compat="override")
    return joined.transpose(*(x for x in q.dims if x in joined.dims))


def _first_dimension(envs: Any) -> tuple[str, Callable[[Any], Any]]:
    """Return a dimension, and a function from one of its labels to what is left of `envs`."""
    if isinstance(envs, PerRun):
        return "run", envs.make_once
    if isinstance(envs, Mapping):
        return "env", lambda label: list(envs.values())[_place("env", label, tuple(envs))]
    path, first = next(x for x in jax.tree.leaves_with_path(envs) if isinstance(x[1], Vary))
    dim = first.name or field_name(path)

    def choose(label: Any) -> Any:
        place = _place(dim, label, first.labels)
        return substitute(envs, lambda x: x.values[place] if x.origin is first.origin else x)

    return dim, choose


def _place(dim: str, label: Any, labels: tuple[Any, ...]) -> int:
    if label not in labels:
        raise ValueError(f"q has {dim}={label!r}, and the environment only {list(labels)}")
    return labels.index(label)
