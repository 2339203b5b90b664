"""The axes of a sweep: its agents, its varied fields and its runs."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxtd.core import Agent, Env
from jaxtd.core.fields import Vary, require_count
from jaxtd.runs.blueprint import field_name, require_components
from jaxtd.runs.recorder import RESERVED

MAX_RUN_ID = 2**31 - 1


@dataclasses.dataclass(frozen=True)
class Grid:
    """Agents × varied fields. A *cell* is a flat index into that product."""

    env: Env
    agents: dict[str, Agent]
    """Here and in `env`, every `Vary` has its name."""
    has_agent_dim: bool
    axes: dict[str, tuple[Any, ...]]

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.agents), *map(len, self.axes.values())

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def setting(self, cell: int) -> dict[str, Any]:
        """Return the value of each axis in a cell."""
        _, *position = np.unravel_index(cell, self.shape)
        pairs = zip(self.axes.items(), position, strict=True)
        return {name: values[i] for (name, values), i in pairs}


def make_grid(env: Env, agent: Agent | Mapping[str, Agent]) -> Grid:
    """Check the agents and find the axes."""
    agents = dict(agent) if isinstance(agent, Mapping) else {type(agent).__name__: agent}
    if not agents:
        raise ValueError("agent: the dict of agents is empty")
    axes: dict[str, tuple[Any, ...]] = {}
    for label, each in agents.items():
        if not isinstance(label, str):
            raise TypeError(f"agent: the dict's keys must be strings, not {label!r}")
        require_components(env, each)
        (named_env, agents[label]), own = _name_axes((env, each))
        for name, vary in own.items():
            if name in RESERVED:
                raise _clash(name, "is taken by the result")
            if axes.setdefault(name, vary.values) != vary.values:
                raise _clash(name, "has different values for different agents")
    return Grid(named_env, agents, isinstance(agent, Mapping), axes)


def _name_axes(pair: Any) -> tuple[Any, dict[str, Vary]]:
    found: dict[str, Vary] = {}

    def name_axis(path: Any, leaf: Any) -> Any:
        if not isinstance(leaf, Vary):
            return leaf
        name = leaf.name or field_name(path)
        # A float field holds a copy of a grid of whole numbers, but the values are shared.
        if found.setdefault(name, leaf).values is not leaf.values:
            raise _clash(name, "belongs to two different grids")
        if not leaf.values or len(set(leaf.values)) < len(leaf.values):
            raise ValueError(f"{name}: the grid is empty or repeats a value")
        return dataclasses.replace(leaf, name=name)

    return jax.tree.map_with_path(name_axis, pair), found


def _clash(name: str, why: str) -> ValueError:
    return ValueError(f"the axis name {name!r} {why}. Give another with td.vary(..., name=...)")


def axes_in(tree: Any) -> dict[str, Vary]:
    """Return the named grids anywhere in `tree`."""
    return {x.name: x for x in jax.tree.leaves(tree) if isinstance(x, Vary) and x.name}


def fix(tree: Any, setting: Mapping[Any, Any]) -> Any:
    """Replace the grids that `setting` names by its values."""

    def choose(leaf: Any) -> Any:
        if not (isinstance(leaf, Vary) and leaf.name in setting):
            return leaf
        return leaf.typed(setting[leaf.name])

    return jax.tree.map(choose, tree)


def parse_runs(runs: Any) -> range | np.ndarray:
    """Return the run ids. A range stays one until the result is known to fit in memory."""
    if not np.iterable(runs):
        return range(require_count("runs", runs[()] if isinstance(runs, np.ndarray) else runs))
    ids = runs if isinstance(runs, range) else np.asarray(list(runs))
    if len(ids[:1]) == 0:
        raise ValueError("runs: the list of run ids is empty")
    if isinstance(ids, range):
        ends = ids[0], ids[-1]
    elif ids.ndim != 1 or ids.dtype.kind not in "iu":
        raise TypeError(f"runs must be a count or a flat list of whole numbers, not {runs!r}")
    else:
        distinct, counts = np.unique(ids, return_counts=True)
        if counts.max() > 1:
            raise ValueError(f"runs: the id {distinct[counts.argmax()]} is given twice")
        ends = distinct[0], distinct[-1]
    for end in ends:
        require_count("runs: an id", end, 0, MAX_RUN_ID)
    return ids
