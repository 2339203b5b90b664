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
from jaxtd.plot.layouts import Layout, layout
from jaxtd.stats.labels import without_copies

WALL, CLIFF = "#404040", "#c8c8c8"
MOST_LABELLED_COLUMNS, MOST_TICKS = 16, 32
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
    for row, column in np.argwhere(plan.letters != ""):
        letter = literal(plan.letters[row, column])
        ax.text(column - 0.45, row - 0.45, letter, va="top", weight="bold", **_type_for(plan))
    ax.set(xticks=[], yticks=[])
    ax.tick_params(length=0)
    for axis, (name, numbers) in zip((ax.yaxis, ax.xaxis), plan.scales, strict=False):
        ticks = list(numbers)[:: -(-len(numbers) // MOST_TICKS)]
        axis.set_ticks(ticks, [str(numbers[tick]) for tick in ticks], size="x-small")
        axis.set_label_text(literal(name))
    ax.xaxis.remove_overlapping_locs = False
    ax.set_xticks(list(plan.panels), list(map(literal, plan.panels.values())), minor=True)
    ax.tick_params("x", which="minor", length=0, pad=16 if plan.scales else 4)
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
    if not plan.is_walked:
        look = {"ha": "center", "va": "center", "color": style.get("color"), **_type_for(plan)}
        for state in np.unique(states):
            row, column = plan.places[state]
            ax.text(column, row, listed(actions[states == state]), **look)
        return ax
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
    model = (env.problem if isinstance(env, Layout) else env)._own_model()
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


def listed(actions: np.ndarray) -> str:
    return ",".join(map(str, actions))


def _type_for(plan: Layout) -> dict[str, Any]:
    """Return the style of letters that fit a cell, and can be read on any colour."""
    small = {"size": "x-small"} if max(plan.shape) > MOST_LABELLED_COLUMNS else {}
    return small | {"path_effects": [withStroke(linewidth=2, foreground="white")]}


def _table(table: ArrayLike, *shapes: tuple[int, ...]) -> np.ndarray:
    if "feature" in getattr(table, "dims", ()):
        raise ValueError("these are weights. Turn them into values with td.features.values")
    if isinstance(table, xr.DataArray):
        own = [dim for dim in ("state", "action") if dim in table.dims]
        table = without_copies(table).transpose(..., *own).sortby(own)
    given = np.asarray(table, float)
    if given.shape not in shapes:
        others = [dim for dim in getattr(table, "dims", ()) if dim not in ("state", "action")]
        raise ValueError(
            f"the table has shape {given.shape}, and this problem needs "
            f"{' or '.join(map(str, shapes))}. Choose one {', '.join(others) or 'run'} with "
            ".sel(...), or take their mean"
        )
    return given
