"""Where a problem's states lie on a grid."""

import dataclasses
import math
from typing import Any

import numpy as np

import jaxtd as td

MOST_CELLS = 10**6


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

    A gridworld has its map. An estimate whose observations are pairs of whole numbers has those
    as rows and columns. Any other problem with a model needs the `shape` that its states fill,
    row by row.
    """
    if isinstance(env, Layout):
        return env
    if hasattr(env, "walls"):
        if shape is not None and tuple(shape) != env.shape:
            raise ValueError(f"shape is {shape}, but the map's is {env.shape}")
        letters = np.where(env.starts | env.terminals, np.asarray(env.cells).view("U1"), "")
        places = _row_by_row(env.shape)
        return Layout(letters, env.walls, env.cliffs, env.terminals, env.wind, env.moves, places)
    pairs = _observed_pairs(env)
    if not isinstance(env, td.Env) or (shape is None and pairs is None):
        raise TypeError(
            f"{type(env).__name__} has no grid: it must be a gridworld, such as the cliff or a map "
            "of your own. If its states number a grid's cells row by row, as FrozenLake's do, "
            "give the shape: --shape 4x4, or in Python shape=(4, 4) to watch or td.plot.layout"
        )
    if type(env).model is td.Env.model:
        raise TypeError(f"{type(env).__name__} has no model, from which to read its grid")
    if shape is None:
        assert pairs is not None
        return _from_model(env.model(), pairs - pairs.min(0))
    if np.shape(shape) != (2,) or min(shape) < 1 or math.prod(shape) != env.num_states:
        raise ValueError(
            f"shape must be rows and columns that hold {env.num_states:,} states, not {shape}"
        )
    return _from_model(env.model(), _row_by_row(shape))


def _row_by_row(shape: tuple[int, ...]) -> np.ndarray:
    return np.indices(shape).reshape(2, -1).T


def _observed_pairs(env: Any) -> np.ndarray | None:
    if not isinstance(env, td.envs.EstimatedMDP):
        return None
    seen = env.observations
    if not all(isinstance(x, tuple | list | np.ndarray) and len(x) == 2 for x in seen):
        return None
    if not all(np.isscalar(x) and not isinstance(x, str) for pair in seen for x in pair):
        return None
    pairs = np.array(seen, int)
    return pairs if np.prod(np.ptp(pairs, axis=0) + 1.0) <= MOST_CELLS else None


def _from_model(model: td.Model, places: np.ndarray) -> Layout:
    """A cell that nothing leads to is a wall, and one where no episode goes on is an end."""
    shape = tuple(places.max(0) + 1)
    possible = model.probability > 0

    def cells(states: np.ndarray) -> np.ndarray:
        mask = np.zeros(shape, bool)
        mask[*places[states].T] = True
        return mask

    starts = cells(np.flatnonzero(model.start))
    floor = starts | cells(model.next_state[possible & ~model.terminated])
    ends = cells(model.next_state[possible & model.terminated]) & ~floor
    letters = np.select([starts, ends], ["S", "T"], "")
    offsets = places[model.next_state] - places[:, None, None]
    drifts = (model.probability[..., None] * offsets).sum(2)
    moves = np.array([_usual_direction(each) for each in drifts.swapaxes(0, 1)])
    no_cliffs, no_wind = np.zeros(shape, bool), np.zeros(shape[1], int)
    return Layout(letters, ~(floor | ends), no_cliffs, ends, no_wind, moves, places)


def _usual_direction(drifts: np.ndarray) -> np.ndarray:
    """Return the commonest of the eight directions in which an action moves the agent."""
    lengths = np.hypot(*drifts.T)
    moving = lengths > 1e-6
    if not moving.any():
        return np.zeros(2, int)
    directions = np.rint(drifts[moving] / lengths[moving, None]).astype(int)
    distinct, counts = np.unique(directions, axis=0, return_counts=True)
    return distinct[counts.argmax()]
