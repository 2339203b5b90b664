"""The table of a sweep's settings: a row for each (environment, agent), with its labels."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from jaxtd.core import Agent, Env
from jaxtd.core.grids import Column, Vary, grids_in, substitute
from jaxtd.core.per_run import PerRun
from jaxtd.runs.blueprint import require_components
from jaxtd.sweeps.plan.axes import axes_in, clash, coordinates_in, with_names
from jaxtd.sweeps.results.coverage import union


@dataclasses.dataclass(frozen=True)
class Rows:
    """Settings of one environment and agent, held by column."""

    names: dict[str, str]
    """The label of the "agent", and of the "env" if there is a dict of them."""
    env: Env
    agent: Agent
    """In both, each grid is named."""
    positions: dict[str, np.ndarray]
    """For each of their own axes, where each row lies in its grid."""
    count: int
    per_run: PerRun | None = None
    """If each run has its own environment. `env` is then the first run's."""

    @classmethod
    def of_product(
        cls, names: dict[str, str], pair: Any, order: Iterable[str], **rest: Any
    ) -> Rows:
        own = axes_in(pair)
        sizes = {name: len(own[name]) for name in order if name in own}
        count = math.prod(sizes.values())
        places = np.indices(tuple(sizes.values())).reshape(len(sizes), count)
        return cls(names, pair[0], pair[1], dict(zip(sizes, places, strict=True)), count, **rest)

    @functools.cached_property
    def axes(self) -> dict[str, tuple[Any, ...]]:
        return axes_in((self.env, self.agent))

    def take(self, rows: np.ndarray) -> Rows:
        positions = {name: places[rows] for name, places in self.positions.items()}
        return dataclasses.replace(self, positions=positions, count=len(rows))

    def for_run(self, run: int) -> Rows:
        """Return these rows in the environment of one run."""
        assert self.per_run is not None
        env = self.per_run.make_once(run)
        require_components(env, self.agent)
        named = with_names(env)
        if axes_in(named) != axes_in(self.env):
            raise ValueError(f"per_run: the environment of run {run} varies other fields or values")
        return dataclasses.replace(self, env=named)

    def setting(self, row: int) -> tuple[Env, Agent]:
        """Return one row, as a user would write it alone."""
        return substitute((self.env, self.agent), lambda grid: self._value(grid, row))

    def columns(self) -> tuple[Env, Agent]:
        """Return all rows at once, with floats as `Column`s. They must agree on all else."""

        def column(grid: Vary) -> Any:
            if not isinstance(first := self._value(grid, 0), float):
                return first
            return Column(np.array(grid.values, float)[self.positions[str(grid.name)]])

        return substitute((self.env, self.agent), column)

    def describe(self, row: int) -> str:
        grids = grids_in((self.env, self.agent))
        own = {name: self.axes[name][places[row]] for name, places in self.positions.items()}
        own |= {x.coordinate: x.shown[own[str(x.name)]] for x in grids if x.coordinate}
        return ", ".join([*self.names.values(), *(f"{name}={x}" for name, x in own.items())])

    def split(self, *keys: Any) -> list[Rows]:
        """Return the sets of rows that agree on the keys, each of which has a value for each."""
        which = self._numbered(keys)[1]
        return [self.take(np.flatnonzero(which == k)) for k in range(which.max() + 1)]

    def constants(self) -> Iterator[np.ndarray]:
        """Yield keys that part the rows by their integers and booleans, which are compiled in."""
        for grid in grids_in((self.env, self.agent)):
            kinds: dict[Any, int] = {}
            numbers = [
                kinds.setdefault(None if isinstance(x, float) else (type(x), x), len(kinds))
                for x in grid.values
            ]
            yield np.array(numbers)[self.positions[str(grid.name)]]

    def for_each(
        self, tree: Any, compute: Callable[[Any, Any], Any]
    ) -> tuple[list[Any], np.ndarray]:
        """Compute once for each value of `tree`, and say which result each row has."""
        firsts, which = self._numbered(
            [x for name, x in self.positions.items() if name in axes_in(tree)]
        )
        return [compute(*self.setting(row)) for row in firsts], which

    def _numbered(self, keys: Any) -> tuple[np.ndarray, np.ndarray]:
        codes = np.zeros(self.count, int)
        for key in keys:
            key = np.broadcast_to(key, self.count)
            codes = np.unique(codes * (int(key.max()) + 1) + key, return_inverse=True)[1]
        return np.unique(codes, return_index=True, return_inverse=True)[1:]

    def _value(self, grid: Vary, row: int) -> Any:
        return grid.values[self.positions[str(grid.name)][row]]


class Settings:
    """A sweep's rows, and the dimensions of its result. A *cell* is a flat index into those."""

    def __init__(self, env: Any, agent: Any, first_run: int = 0) -> None:
        self.given = {"env": _labelled("env", env), "agent": _labelled("agent", agent)}
        self._pairs = []
        for env_name, world in self.given["env"].items():
            own = PerRun(world.make) if isinstance(world, PerRun) else None
            example = own.make_once(first_run) if own else world
            for agent_name, learner in self.given["agent"].items():
                require_components(example, learner)
                names = {"env": env_name} if isinstance(env, Mapping) else {}
                self._pairs.append(
                    (names | {"agent": agent_name}, with_names((example, learner)), own)
                )
        pairs = [pair for _, pair, _ in self._pairs]
        self.coordinates = coordinates_in(pairs)
        own_axes = [axes_in(pair) for pair in pairs]
        self.axes = {
            name: union(axes[name] for axes in own_axes if name in axes)
            for name in dict.fromkeys(name for axes in own_axes for name in axes)
        }
        self.dims: dict[str, tuple[Any, ...]] = {
            dim: tuple(self.given[dim])
            for dim, value in {"env": env, "agent": agent}.items()
            if isinstance(value, Mapping)
        }
        for name in self.dims.keys() & {*self.axes, *self.coordinates}:
            raise clash(name, "is taken by the result")
        self.dims |= self.axes
        self.shape = tuple(map(len, self.dims.values()))
        self.size = math.prod(self.shape)

    @functools.cached_property
    def tables(self) -> list[Rows]:
        """The rows of each environment and agent."""
        return [Rows.of_product(*entry[:2], self.axes, per_run=entry[2]) for entry in self._pairs]

    def cells(self, rows: Rows) -> np.ndarray:
        """Return where results go, shaped (row, copy). Rows fill any axis that they lack."""
        cells = np.zeros((rows.count, 1), int)
        for dim, labels in self.dims.items():
            if dim in rows.positions:
                place = {label: k for k, label in enumerate(labels)}
                own = np.array([place[label] for label in rows.axes[dim]])
                index = own[rows.positions[dim]].reshape(-1, 1, 1)
            else:
                index = labels.index(rows.names[dim]) if dim in rows.names else range(len(labels))
            cells = (cells[..., None] * len(labels) + np.array(index)).reshape(rows.count, -1)
        return cells


def one_setting(env: Any, agent: Any, labels: Mapping[str, Any]) -> Settings:
    """Return the table of the one setting that a result's coordinates name."""
    chosen = {"env": env, "agent": agent}
    for dim, given in chosen.items():
        if isinstance(given, Mapping):
            if labels.get(dim) not in given:
                raise ValueError(
                    f"{dim}: the run is of {labels.get(dim)!r}, which is not among {list(given)}"
                )
            chosen[dim] = given[labels[dim]]
    if isinstance(chosen["env"], PerRun):
        chosen["env"] = chosen["env"].make(labels["run"])
    require_components(*chosen.values())

    def value(grid: Vary) -> Any:
        if (name := grid.coordinate or grid.name) not in labels:
            raise ValueError(f"run has no coordinate {name!r}, but that field is varied")
        label = labels[str(name)]
        if label in grid.shown:
            return grid.values[grid.shown.index(label)]
        return float(label) if isinstance(grid.values[0], float) else label

    return Settings(*substitute(with_names(tuple(chosen.values())), value))


def _labelled(name: str, given: Any) -> dict[str, Any]:
    if not isinstance(given, Mapping):
        return {type(given).__name__: given}
    if not given:
        raise ValueError(f"{name}: the dict is empty")
    for label in given:
        if not isinstance(label, str):
            raise TypeError(f"{name}: the dict's keys must be strings, not {label!r}")
    return dict(given)
