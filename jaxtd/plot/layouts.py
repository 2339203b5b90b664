"""Where a problem's states lie on a grid."""

import dataclasses
import math
import re
from typing import Any, NamedTuple

import jax
import numpy as np

import jaxtd as td

MOST_CELLS, MOST_PANELS = 10**6, 8


class Scale(NamedTuple):
    name: str
    numbers: dict[int, int]
    """The observed number at each row or column."""


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Layout:
    """A problem as the plots of grids draw it. The first four arrays are shaped as the grid."""

    letters: np.ndarray
    """Those of starts and ends, and "" elsewhere."""
    walls: np.ndarray
    cliffs: np.ndarray
    terminals: np.ndarray
    wind: np.ndarray
    moves: np.ndarray
    """Each action's direction, down and right."""
    places: np.ndarray
    """Each state's row and column."""
    problem: Any
    panels: dict[float, str] = dataclasses.field(default_factory=dict)
    """What sets each panel apart, by its middle column, if there are several."""
    scales: tuple[Scale, ...] = ()
    """What the rows and the columns stand for, if they are parts of an observation."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.walls.shape

    @property
    def occupiable(self) -> np.ndarray:
        """Whether the agent ever acts from each state."""
        return ~(self.walls | self.cliffs | self.terminals)[*self.places.T]

    @property
    def headings(self) -> np.ndarray:
        """The moves, at a length of 1 or 0."""
        return self.moves / np.maximum(np.hypot(*self.moves.T), 1)[:, None]

    @property
    def is_walked(self) -> bool:
        """Whether directions say what the actions are, as they do not in a card game."""
        return len({tuple(move) for move in self.moves if move.any()}) > 1

    def values(self, table: np.ndarray) -> np.ndarray:
        """Return V or the best of Q, shaped as the grid, with NaN where the agent never acts."""
        best = np.fmax.reduce(table, axis=1) if table.ndim == 2 else table
        cells = np.full(self.shape, np.nan)
        cells[*self.places.T] = np.where(self.occupiable, best, np.nan)
        return cells

    def best_actions(self, q: np.ndarray) -> np.ndarray:
        """Return a mask shaped (state, action)."""
        return (q == np.fmax.reduce(q, axis=1, keepdims=True)) & self.occupiable[:, None]

    def __repr__(self) -> str:
        return "<Layout of {} rows and {} columns>".format(*self.shape)


def layout(env: Any, shape: tuple[int, int] | None = None) -> Layout:
    """Lay a problem out on a grid. The other plots of grids take the result in place of `env`.

    A gridworld has its map. An estimate's observations give its rows and columns, with a panel for
    each value of any other parts. Any other problem with a model needs the `shape` that its
    states fill, row by row.
    """
    if isinstance(env, Layout):
        return env
    if isinstance(env, td.envs.GridWorld):
        if shape is not None and tuple(shape) != env.shape:
            raise ValueError(f"shape is {shape}, but the map's is {env.shape}")
        letters = np.where(env.starts | env.terminals, np.asarray(env.cells).view("U1"), "")
        places = _row_by_row(env.shape)
        cells = letters, env.walls, env.cliffs, env.terminals
        return Layout(*cells, env.wind, env.moves, places, env)
    if isinstance(env, td.envs.EstimatedMDP) and not np.isscalar(env.observations[0]):
        if shape is not None:
            raise ValueError("an estimate's observations give its grid, so leave out the shape")
        return _from_observations(env)
    if isinstance(env, td.envs.Switching):
        raise TypeError("a Switching has no one grid: draw env.before or env.after")
    if not isinstance(env, td.Env) or shape is None:
        raise TypeError(
            f"{type(env).__name__} has no grid: it must be a gridworld, such as the cliff or a map "
            "of your own. If its states number a grid's cells row by row, as FrozenLake's do, "
            "give the shape: --shape 4x4, or in Python shape=(4, 4) to watch or td.plot.layout"
        )
    if type(env).model is td.Env.model:
        raise TypeError(f"{type(env).__name__} has no model, from which to read its grid")
    if np.shape(shape) != (2,) or min(shape) < 1 or math.prod(shape) != env.num_states:
        raise ValueError(
            f"shape must be rows and columns that hold {env.num_states:,} states, not {shape}"
        )
    return _from_model(env, _row_by_row(shape))


def _row_by_row(shape: tuple[int, ...]) -> np.ndarray:
    return np.indices(shape).reshape(2, -1).T


def _from_observations(env: td.envs.EstimatedMDP) -> Layout:
    """The two parts with the most values are the row and column. The rest choose a panel."""
    observations = env.observations
    flat = [[x for leaf in jax.tree.leaves(seen) for x in np.ravel(leaf)] for seen in observations]
    parts = [np.unique(part, return_inverse=True) for part in zip(*flat, strict=False)]
    numeric = [k for k, (values, _) in enumerate(parts) if values.dtype.kind in "iuf"]
    axes = sorted(sorted(numeric, key=lambda k: -len(parts[k][0]))[:2])
    if len(axes) == 2 and len(set(map(len, flat))) == 1:
        places = np.array([[row[k] for k in axes] for row in flat], int)
        observed, places = places, places - places.min(0)
        rest = [k for k, (values, _) in enumerate(parts) if k not in axes and len(values) > 1]
        kinds = [np.zeros(len(flat)), *(parts[k][1] for k in rest)]
        _, examples, panels = np.unique(kinds, axis=1, return_index=True, return_inverse=True)
        last = places[:, 1].max()
        places[:, 1] += panels.ravel() * (last + 2)
        if len(examples) <= MOST_PANELS and np.prod(places.max(0) + 1.0) <= MOST_CELLS:
            names = _part_names(observations[0])
            labels = (", ".join(f"{names[k]} = {flat[i][k]}" for k in rest) for i in examples)
            titles = {n * (last + 2) + last / 2: x for n, x in enumerate(labels) if x}
            scales = tuple(
                Scale(names[k], dict(sorted(zip(at.tolist(), seen.tolist(), strict=True))))
                for k, at, seen in zip(axes, places.T, observed.T, strict=True)
            )
            return dataclasses.replace(_from_model(env, places), panels=titles, scales=scales)
    raise TypeError(
        f"observations such as {observations[0]!r} make no grid. It takes a row and a column, "
        f"and any other parts may have {MOST_PANELS} values together"
    )


def _part_names(observation: Any) -> list[str]:
    """Return a name for each number, such as "key" in a dict, or "obs[2]" in a tuple."""
    names = [
        jax.tree_util.keystr(path) + "".join(f"[{i}]" for i in index)
        for path, leaf in jax.tree.leaves_with_path(observation)
        for index in np.ndindex(np.shape(leaf))
    ]
    return [re.sub(r"^obs\['(.*?)'\]", r"\1", f"obs{name}") for name in names]


def _from_model(env: td.Env, places: np.ndarray) -> Layout:
    """A cell that nothing leads to is a wall, and one where no episode goes on is an end."""
    model, shape = env.model(), tuple(places.max(0) + 1)
    possible = model.probability > 0

    def cells(states: np.ndarray) -> np.ndarray:
        mask = np.zeros(shape, bool)
        mask[*places[states].T] = True
        return mask

    starts = cells(np.flatnonzero(model.start))
    floor = starts | cells(model.next_state[possible & ~model.terminated])
    ends = cells(model.next_state[possible & model.terminated]) & ~floor
    anywhere = starts.sum() > max(floor.sum() / 2, 1)  # Letters would then only hide the rest.
    letters = np.select([starts & ~anywhere, ends], ["S", "T"], "")
    offsets = places[model.next_state] - places[:, None, None]
    # A jump, such as back to the start, says nothing of the way that an action points.
    steps = model.probability * (abs(offsets).max(-1) <= 1)
    drifts = (steps[..., None] * offsets).sum(2)[floor[*places.T]]
    moves = np.array([_usual_direction(each) for each in drifts.swapaxes(0, 1)])
    no_cliffs, no_wind = np.zeros(shape, bool), np.zeros(shape[1], int)
    return Layout(letters, ~(floor | ends), no_cliffs, ends, no_wind, moves, places, env)


def _usual_direction(drifts: np.ndarray) -> np.ndarray:
    """Return the commonest of the eight directions in which an action moves the agent."""
    lengths = np.hypot(*drifts.T)
    moving = lengths > 1e-6
    if not moving.any():
        return np.zeros(2, int)
    directions = np.rint(drifts[moving] / lengths[moving, None]).astype(int)
    distinct, counts = np.unique(directions, axis=0, return_counts=True)
    return distinct[counts.argmax()]
