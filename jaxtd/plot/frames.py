"""The frames of an animation. Matplotlib draws the map once, and Pillow what changes."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps, font_manager
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize, to_rgb
from matplotlib.figure import Figure
from PIL import Image, ImageDraw, ImageFont

from jaxtd.plot.common import brief, ink_on
from jaxtd.plot.grids import MOST_LABELLED_COLUMNS, grid, listed
from jaxtd.plot.layouts import Layout

# Sizes are in pixels.
WIDEST, TALLEST, LEAST_WIDTH, LEAST_HEIGHT = 840, 640, 420, 140
LARGEST_CELL, LEAST_CELL_WITH_ARROWS = 64, 10
LEFT, TOP, RIGHT, BOTTOM = 16, 62, 120, 48
DPI = 100
SHADES = colormaps["viridis"].resampled(96)
"""Few enough to leave room in a GIF's 256 colours for the edges of ink."""
AGENT = "#ff3b30"
SMOOTHING = 4
"""Shapes are drawn this many times too large, and reduced."""

Move = tuple[int, int]
"""From one state to another."""


class Board:
    """Draws tables on one grid, with colours on a scale from `low` to `high`."""

    def __init__(self, plan: Layout, title: str, low: float, high: float) -> None:
        self.plan = dataclasses.replace(plan, scales=())  # The margins have no room for them.
        rows, columns = plan.shape
        self.cell = max(min(WIDEST // columns, TALLEST // rows, LARGEST_CELL), 1)
        span = (low, high) if low < high else (low - 1, high + 1)
        self.scale = ScalarMappable(Normalize(*span), SHADES)
        self.overlay = self._overlay(title)
        self.arrows = [_arrow(down, right, self.cell) for down, right in plan.headings]
        self._marks = functools.cache(self._new_marks)

    def frame(self, table: np.ndarray, caption: str, trail: Sequence[Move]) -> Image.Image:
        """Draw Q or V. The agent is at the end of `trail`, and is left out if that is empty."""
        values = self.plan.values(table)
        colours = Image.fromarray(self.scale.to_rgba(values, bytes=True))
        colours = colours.resize(self._size(), Image.Resampling.NEAREST)
        picture = Image.new("RGB", self.overlay.size, "white")
        picture.paste(colours, (LEFT, TOP), colours)
        picture.paste(self.overlay, mask=self.overlay)
        pen = ImageDraw.Draw(picture)
        for move in trail:
            pen.line([self.centre(state) for state in move], AGENT, max(self.cell // 20, 1))
        if self.cell >= LEAST_CELL_WITH_ARROWS:
            self._draw_marks(picture, table, values[*self.plan.places.T])
        if trail:
            pen.circle(self.centre(trail[-1][1]), max(0.2 * self.cell, 5), AGENT, "white", 2)
        pen.text((LEFT, TOP - 8), caption, "black", _font(14), anchor="ls")
        return picture.quantize(palette=_palette(), dither=Image.Dither.NONE)

    def centre(self, state: int) -> tuple[int, int]:
        left, top = self._corner(state)
        return left + self.cell // 2, top + self.cell // 2

    def _corner(self, state: int) -> tuple[int, int]:
        row, column = self.plan.places[state].tolist()
        return LEFT + column * self.cell, TOP + row * self.cell

    def _size(self) -> tuple[int, int]:
        return self.plan.shape[1] * self.cell, self.plan.shape[0] * self.cell

    def _overlay(self, title: str) -> Image.Image:
        """Return the map, the title and the scale, transparent elsewhere."""
        across, down = self._size()
        scale_height = max(down, LEAST_HEIGHT)
        width, height = LEFT + max(across + RIGHT, LEAST_WIDTH), TOP + scale_height + BOTTOM
        figure = Figure((width / DPI, height / DPI), DPI, facecolor="none")
        figure.set_layout_engine("none")

        def axes(left: int, wide: int, tall: int) -> Any:
            box = left / width, 1 - (TOP + tall) / height, wide / width, tall / height
            return figure.add_axes(box, facecolor="none")

        ax = grid(self.plan, ax=axes(LEFT, across, down))
        ax.collections[0].set_visible(self.cell >= LEAST_CELL_WITH_ARROWS)
        figure.colorbar(self.scale, axes(LEFT + across + 14, 14, scale_height), label="value")
        figure.text(LEFT / width, 1 - 24 / height, title, weight="bold", parse_math=False)
        return Image.fromarray(np.array(_rendered(figure)))

    def _draw_marks(self, picture: Image.Image, table: np.ndarray, values: np.ndarray) -> None:
        best = self.plan.best_actions(table) if table.ndim == 2 else np.zeros((len(table), 0), bool)
        best &= ~best.all(1, keepdims=True)  # Where all actions tie, there is no preference.
        numbered = max(self.plan.shape) <= MOST_LABELLED_COLUMNS
        states = np.flatnonzero(np.isfinite(values) & (numbered | best.any(1)))
        for state, ink in zip(states.tolist(), ink_on(self.scale, values[states]), strict=True):
            number = brief(values[state]) if numbered else ""
            marks = self._marks(tuple(best[state].tolist()), number)
            picture.paste(str(ink), self._corner(state), marks)

    def _new_marks(self, best: tuple[bool, ...], number: str) -> Image.Image:
        """Return the mask of one cell's arrows and number."""
        mask = Image.new("L", (self.cell, self.cell))
        pen, font, middle = ImageDraw.Draw(mask), _font(max(self.cell // 6, 9)), self.cell / 2
        if self.plan.is_walked:
            for action in np.flatnonzero(best):
                mask.paste(255, mask=self.arrows[action])
        else:
            pen.text((middle, middle), listed(np.flatnonzero(best)), 255, font, anchor="mm")
        pen.text((middle, self.cell - 3), number, 255, font, anchor="ms")
        return mask


@functools.cache
def _palette() -> Image.Image:
    """With one palette for all frames, each stores only what has changed."""
    shades = SHADES(np.arange(SHADES.N))[:, :3]
    edges = [(shades[::4] + ink * share) / (1 + share) for ink in (0, 1) for share in (0.5, 2)]
    greys = np.linspace([0, 0, 0], [1, 1, 1], 24)
    colours = np.concatenate([shades, *edges, greys, [to_rgb(AGENT)]])
    palette = Image.new("P", (1, 1))
    palette.putpalette((255 * colours).astype(np.uint8).tobytes())
    return palette


def _rendered(figure: Figure) -> Any:
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return canvas.buffer_rgba()


def _arrow(down: float, right: float, cell: int) -> Image.Image:
    """Return the mask of an arrow from the middle of a cell, or of a dot for staying put."""
    side = cell * SMOOTHING
    mask = Image.new("L", (side, side))
    pen, middle = ImageDraw.Draw(mask), side / 2
    if down or right:
        half = np.array([0.02j, 0.16 + 0.02j, 0.16 + 0.08j, 0.29])
        outline = np.concatenate([half, half[::-1].conj()]) * complex(right, down) * side
        # A small cell has no number, so its arrow can be longer.
        outline *= 1 if cell >= LARGEST_CELL // 2 else 1.6
        pen.polygon([(middle + z.real, middle + z.imag) for z in outline], 255)
    else:
        pen.circle((middle, middle), 0.07 * side, 255)
    return mask.reduce(SMOOTHING)


@functools.cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(str(font_manager.findfont("DejaVu Sans")), size)
