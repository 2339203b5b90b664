"""Naming the grids in an environment and an agent, and merging them into a sweep's dimensions."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax

from jaxtd.core.grids import Vary, field_name, grids_in
from jaxtd.runs.record_argument import RESERVED


def with_names(tree: Any) -> Any:
    """Return `tree` with each grid named, by default after its field."""
    origins: dict[str, object] = {}

    def name_grid(path: Any, leaf: Any) -> Any:
        if not isinstance(leaf, Vary):
            return leaf
        name = leaf.name or field_name(path)
        if origins.setdefault(name, leaf.origin) is not leaf.origin:
            raise clash(name, "belongs to two different grids")
        for taken in {name, leaf.coordinate} & {*RESERVED}:
            raise clash(str(taken), "is taken by the result")
        leaf.require_usable(name)
        return dataclasses.replace(leaf, name=name)

    return jax.tree.map_with_path(name_grid, tree)


def axes_in(tree: Any) -> dict[str, tuple[Any, ...]]:
    """Return the labels of each named grid in `tree`."""
    return {str(grid.name): grid.labels for grid in grids_in(tree)}


def coordinates_in(trees: Sequence[Any]) -> dict[str, tuple[str, tuple[Any, ...]]]:
    """Return the dimension and values of each coordinate that `vary_together` made."""
    grids = [grids_in(tree) for tree in trees]
    together = {grid.name for grid in sum(grids, []) if grid.coordinate}
    along: dict[Any, dict[Any, tuple[Any, ...]]] = {}
    for own in grids:
        for name in together & {grid.name for grid in own}:
            found = {grid.coordinate: grid.shown for grid in own if grid.name == name}
            merged = along[name] = found | along.get(name, {})
            lengths = set(map(len, merged.values()))
            if None in found or len(lengths) > 1 or not found.items() <= merged.items():
                raise ValueError(
                    f"the configurations along {name!r} differ between agents or environments. "
                    "Take all their fields from one td.vary_together(...), or sweep them apart"
                )
    coordinates = {x: (dim, values) for dim in along for x, values in along[dim].items()}
    names = [x for found in along.values() for x in found]
    for name in names:
        if names.count(name) > 1:
            raise ValueError(f"two td.vary_together have the keyword {name!r}. Rename it in one")
        if any(grid.name == name for grid in sum(grids, [])):
            raise clash(name, "also names a coordinate of td.vary_together")
    return dict(sorted(coordinates.items()))


def clash(name: str, why: str) -> ValueError:
    return ValueError(f"the axis name {name!r} {why}. Give another with td.vary(..., name=...)")
