"""A grid as jobs: sets of settings that one program can run together."""

import dataclasses
import functools
from collections.abc import Callable, Collection, Iterator
from typing import Any

import jax
import numpy as np

from jaxtd.core import Agent, Env
from jaxtd.core.fields import Vary
from jaxtd.runs.blueprint import Blueprint, split
from jaxtd.runs.budget import Budget
from jaxtd.runs.programs import Inputs, Shared, Traced, trace
from jaxtd.runs.recorder import Recording
from jaxtd.sweeps.plan.settings import Grid, axes_in, fix


@dataclasses.dataclass(frozen=True)
class Request:
    """The checked arguments of a sweep."""

    grid: Grid
    budget: Budget
    runs: range | np.ndarray
    seed: int
    recording: Recording
    reduce: bool = False
    record_steps: bool = False

    @functools.cached_property
    def run_ids(self) -> np.ndarray:
        runs = self.runs
        if isinstance(runs, range):
            return np.arange(runs.start, runs.stop, runs.step)
        return runs.astype(np.int64)


@dataclasses.dataclass(frozen=True, eq=False)
class Job:
    """Every run of some settings of one agent. Runs are numbered run × settings + setting."""

    label: str
    traced: Traced
    shared: Shared
    columns: Inputs
    """The inputs of each setting."""
    cells: np.ndarray
    """(setting, copy): where results go. An agent that lacks an axis fills all of it."""
    table_shape: tuple[int, int]

    def locate(self, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the positions along `run`, and the settings, of a stretch of runs."""
        return np.divmod(np.arange(start, stop), len(self.cells))

    def inputs(self, run_ids: np.ndarray, start: int, stop: int) -> Inputs:
        positions, settings = self.locate(start, stop)
        inputs = jax.tree.map(lambda column: column[settings], self.columns)
        return inputs._replace(run=run_ids[positions].astype(np.int32))


def make_jobs(request: Request) -> list[Job]:
    """Trace every program of a sweep, which raises for any mistake in the user's code."""
    return [job for label in request.grid.agents for job in _jobs_of(request, label)]


def _jobs_of(request: Request, label: str) -> list[Job]:
    grid = request.grid
    own = axes_in((grid.env, grid.agents[label]))
    everywhere = np.arange(grid.size).reshape(grid.shape)[list(grid.agents).index(label)]
    lacking = [i for i, name in enumerate(grid.axes) if name not in own]
    cells = np.moveaxis(everywhere, lacking, range(-len(lacking), 0))
    cells = cells.reshape(np.prod([len(vary.values) for vary in own.values()], dtype=int), -1)

    def jobs(constant: Collection[str]) -> Iterator[Job]:
        for group in _groups(_combinations(grid, cells, constant)):
            limits = _time_limits(request, cells[group])
            for same in _groups(limits):
                yield _job(request, label, cells[group[same]], constant, limits[same[0]] or None)

    whole = [name for name, vary in own.items() if not vary.real]
    constant = set(whole)
    for name in whole:
        try:
            next(jobs(constant - {name}))
        except Exception:  # It sets a shape or meets an `if`. Any other error comes again below.
            continue
        constant.remove(name)
    return list(jobs(constant))


def _job(
    request: Request, label: str, cells: np.ndarray, constant: Collection[str], time_limit: Any
) -> Job:
    grid = request.grid
    pair = grid.env, grid.agents[label]
    first = grid.setting(cells[0, 0])
    layout, scalars, arrays = split(*fix(pair, {name: first[name] for name in constant}))
    positions = _positions(grid, cells)

    def column(scalar: Any) -> np.ndarray:
        if not isinstance(scalar, Vary):
            return np.broadcast_to(scalar, len(cells))
        whole = np.bool_ if isinstance(scalar.values[0], bool) else np.int32
        return np.array(scalar.values, np.float32 if scalar.real else whole)[positions[scalar.name]]

    truths, truth = _truths(grid, pair, cells) if request.recording.needs_truth else (None, None)
    seed = np.asarray(request.seed, np.uint32)
    shared = Shared(seed, request.budget.limits(time_limit), tuple(arrays), truths)
    columns = Inputs(np.zeros(len(cells), np.int32), tuple(map(column, scalars)), truth)
    blueprint = Blueprint(layout, request.recording, time_limit is not None, request.record_steps)
    traced = trace(blueprint, shared, columns, request.budget)
    env = fix(grid.env, first)
    return Job(label, traced, shared, columns, cells, (env.num_states, env.num_actions))


def _time_limits(request: Request, cells: np.ndarray) -> np.ndarray:
    """Return each setting's time limit, or 0, since a varied field may set it."""
    grid, budget = request.grid, request.budget
    limits, which = _for_each(grid, cells, grid.env, lambda x: budget.time_limit(fix(grid.env, x)))
    return np.array([limit or 0 for limit in limits])[which]


def _truths(grid: Grid, pair: tuple[Env, Agent], cells: np.ndarray) -> tuple[Any, Any]:
    from jaxtd.exact import true_values

    env, agent = pair
    fields = {field.name: getattr(agent, field.name) for field in dataclasses.fields(agent)}
    # How an agent learns changes no true value, and how it behaves does not change q*.
    unrelated = ["alpha", "initial_value", *(["epsilon", "policy"] if agent.table == "q" else [])]
    relevant = env, [value for name, value in fields.items() if name not in unrelated]
    tables, which = _for_each(grid, cells, relevant, lambda x: true_values(*fix(pair, x)))
    # Padding to a power of two lets grids of other lengths use the same program.
    tables += tables[:1] * (2 ** (len(tables) - 1).bit_length() - len(tables))
    return np.array(tables, np.float32), which.astype(np.int32)


def _for_each(
    grid: Grid, cells: np.ndarray, tree: Any, compute: Callable[[dict[str, Any]], Any]
) -> tuple[list[Any], np.ndarray]:
    """Compute once per combination of the axes in `tree`, and say which result a setting has."""
    codes = _combinations(grid, cells, axes_in(tree))
    _, firsts, which = np.unique(codes, return_index=True, return_inverse=True)
    return [compute(grid.setting(cell)) for cell in cells[firsts, 0]], which


def _positions(grid: Grid, cells: np.ndarray) -> dict[Any, np.ndarray]:
    return dict(zip(grid.axes, np.unravel_index(cells[:, 0], grid.shape)[1:], strict=True))


def _combinations(grid: Grid, cells: np.ndarray, names: Collection[str]) -> np.ndarray:
    """Number the settings so that those which agree on the axes in `names` are equal."""
    codes = np.zeros(len(cells), int)
    for name, position in _positions(grid, cells).items():
        if name in names:
            codes = codes * len(grid.axes[name]) + position
    return codes


def _groups(codes: np.ndarray) -> list[np.ndarray]:
    return [np.flatnonzero(codes == code) for code in np.unique(codes)]
