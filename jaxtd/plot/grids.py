"""Maps of gridworlds, with values, greedy actions and paths on them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import ListedColormap
from matplotlib.patheffects import withStroke
from numpy.typing import ArrayLike

from jaxtd.plot.common import add_colorbar, brief, ink_on, literal, or_new, styled
from jaxtd.plot.layouts import layout
from jaxtd.stats.labels import without_copies

WALL, CLIFF = "#404040", "#c8c8c8"
MOST_LABELLED_COLUMNS = 16
MAP = "jaxtd-map"


def grid(env: Any, *, ax: Axes | None = None) -> Axes:
    """Draw walls (dark), cliffs (grey), the letters of starts and ends, and the wind."""
    plan = layout(env)
    rows, columns = plan.shape
    ax = or_new(ax)
    if any(image.get_gid() == MAP for image in ax.images):
        return ax
    blocked = np.ma.masked_array(plan.cliffs.astype(int), ~(plan.walls | plan.cliffs))
    ax.imshow(blocked, cmap=ListedColormap([WALL, CLIFF]), vmin=0, vmax=1, zorder=1, gid=MAP)
    across = [[(-0.5, y), (columns - 0.5, y)] for y in np.arange(rows + 1) - 0.5]
    down = [[(x, -0.5), (x, rows - 0.5)] for x in np.arange(columns + 1) - 0.5]
    lines = LineCollection(across + down, colors="0.6", linewidths=0.5, zorder=1.5)
    ax.add_collection(lines, autolim=False)
    halo = [withStroke(linewidth=2, foreground="white")]
    for row, column in np.argwhere(plan.letters != ""):
        letter = literal(plan.letters[row, column])
        ax.text(column - 0.45, row - 0.45, letter, va="top", weight="bold", path_effects=halo)
    ax.set_yticks([])
    ax.tick_params(length=0)
    ax.set_xticks(list(plan.panels), list(map(literal, plan.panels.values())))
    if np.any(plan.wind):
        ax.set_xticks(range(columns), [str(strength) for strength in plan.wind])
        ax.set_xlabel("upward wind")
    return ax


def values(env: Any, table: ArrayLike, *, ax: Axes | None = None, **style: Any) -> Axes:
    """Colour each cell by V, or by the best of its Q. `style` goes to `imshow`."""
    plan = layout(env)
    states, actions = len(plan.places), len(plan.moves)
    cells = plan.values(_table(table, (states,), (states, actions)))
    ax = grid(plan, ax=ax)
    image = ax.imshow(cells, **styled(style, zorder=0))
    if max(plan.shape) <= MOST_LABELLED_COLUMNS:
        inks = ink_on(image, cells)
        for row, column in np.argwhere(np.isfinite(cells)):
            value, ink = cells[row, column], inks[row, column]
            ax.text(column, row + 0.46, brief(value), ha="center", va="bottom", size=7, c=ink)
    add_colorbar(ax, image, "value")
    return ax


def arrows(env: Any, q: ArrayLike, *, ax: Axes | None = None, **style: Any) -> Axes:
    """Draw every best action of Q, or of a table of probabilities. Staying put is a dot."""
    plan = layout(env)
    table = _table(q, (len(plan.places), len(plan.moves)))
    states, actions = np.nonzero(plan.best_actions(table))
    rows, columns = plan.places[states].T
    down, right = 0.29 * plan.headings[actions].T
    ax = grid(plan, ax=ax)
    in_cells = {"angles": "xy", "scale_units": "xy", "scale": 1, "units": "xy", "width": 0.04}
    look = styled(style, zorder=2, edgecolor="white", linewidth=0.3, **in_cells)
    ax.quiver(columns, rows, right, down, **look)
    return ax


def path(env: Any, states: Sequence[int], *, ax: Axes | None = None, **style: Any) -> Axes:
    """Join the cells of `states` in order. `style` goes to `Axes.plot`."""
    visited = np.asarray(states)
    plan = layout(env)
    count = len(plan.places)
    if visited.ndim != 1 or not np.isin(visited, np.arange(count)).all():
        raise ValueError(f"states must be a flat list of whole numbers from 0 to {count - 1}")
    rows, columns = plan.places[visited.astype(int)].T
    if "label" in style:
        style["label"] = literal(style["label"])
    ax = grid(plan, ax=ax)
    ax.plot(columns, rows, **styled(style, linewidth=2.5, marker="o", markersize=5))
    return ax


def greedy_path(env: Any, q: ArrayLike) -> list[int]:
    """Return the states that Q's first best action and its likeliest outcome lead through.

    The path ends at a goal, or at the first state that it comes to twice.
    """
    model = env._own_model()
    table = _table(q, model.legal.shape)
    choices = np.where(model.legal & ~np.isnan(table), table, -np.inf).argmax(axis=1)
    states, seen, ended = [int(model.start.argmax())], set(), False
    while not ended and states[-1] not in seen:
        seen.add(states[-1])
        taken = states[-1], choices[states[-1]]
        # Several outcomes can lead to one state.
        likeliest = np.bincount(model.next_state[taken], model.probability[taken]).argmax()
        ended = bool(model.terminated[taken][model.next_state[taken] == likeliest].all())
        states.append(int(likeliest))
    return states


def _table(table: ArrayLike, *shapes: tuple[int, ...]) -> np.ndarray:
    if "feature" in getattr(table, "dims", ()):
        raise ValueError("these are weights. Turn them into values with td.features.values")
    table = without_copies(table) if isinstance(table, xr.DataArray) else table
    given = np.asarray(table, float)
    if given.shape not in shapes:
        others = [dim for dim in getattr(table, "dims", ()) if dim not in ("state", "action")]
        raise ValueError(
            f"the table has shape {given.shape}, and this problem needs "
            f"{' or '.join(map(str, shapes))}. Choose one {', '.join(others) or 'run'} with "
            ".sel(...), or take their mean"
        )
    return given
