"""Coordinates that say which cells of a result were really run, where that is not all of them."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

Axes = Mapping[str, Sequence[Any]]


def coverage(
    dims: Axes, own_axes: Sequence[Axes], own_fields: Sequence[Collection[str]]
) -> dict[str, tuple[list[str], Any]]:
    """Return `unused_axes` and `tried`, if needed, from the axes of each (env, agent) in turn.

    `own_fields` are the coordinates of configurations that each pair takes.
    """
    pair_dims = [dim for dim in dims if dim in ("env", "agent") and dim not in own_axes[0]]
    axes, shape = [dim for dim in dims if dim not in pair_dims], [len(dims[d]) for d in pair_dims]
    coordinates = {}
    fields = sorted(set[str]().union(*own_fields))
    unused = [
        " ".join([*(x for x in axes if x not in own), *(x for x in fields if x not in taken)])
        for own, taken in zip(own_axes, own_fields, strict=True)
    ]
    if any(unused):
        coordinates["unused_axes"] = _over_envs_if_needed(pair_dims, np.reshape(unused, shape))
    uneven = [d for d in axes if any(len(own.get(d, dims[d])) < len(dims[d]) for own in own_axes)]
    if uneven:
        tried = np.zeros((len(own_axes), *(len(dims[dim]) for dim in uneven)), bool)
        for mask, own in zip(tried, own_axes, strict=True):
            mask[np.ix_(*(np.isin(dims[dim], own.get(dim, dims[dim])) for dim in uneven))] = True
        tried = tried.reshape(*shape, *tried.shape[1:])
        coordinates["tried"] = _over_envs_if_needed(pair_dims + uneven, tried)
    return coordinates


def _over_envs_if_needed(dims: list[str], values: np.ndarray) -> tuple[list[str], Any]:
    """A mean over `env` drops each coordinate along it."""
    if dims[:2] == ["env", "agent"] and (values == values[0]).all():
        return dims[1:], values[0].tolist()
    return dims, values.tolist()


def union(lists: Iterable[Sequence[Any]]) -> tuple[Any, ...]:
    """Return the labels of one dimension: as given if all agree, and otherwise all, in order."""
    first, *others = map(tuple, lists)
    return first if all(x == first for x in others) else tuple(sorted(set(first).union(*others)))
