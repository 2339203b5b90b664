"""Legends beside the axes, where no later line or change of limits can run under them."""

import textwrap

from matplotlib.axes import Axes

BESIDE = "jaxtd-legend"
MOST_IN_FULL_SIZE, MOST_IN_A_COLUMN = 10, 30
WIDE = 0.35
"""A legend that takes more than this share of the axes' room is set in small type."""
LEAST_FOR_AXES, NARROW_LETTERS = 0.3, 12
"""One that would leave the axes less than this share is wrapped, too."""


def legend_beside(ax: Axes) -> None:
    """Put the legend to the right, and narrow the axes if no layout engine will."""
    handles, labels = ax.get_legend_handles_labels()
    if not labels:
        return
    earlier = ax.get_legend()
    room = ax.bbox.width + (_overhang(ax) if earlier and earlier.get_gid() == BESIDE else 0)
    wrapped = [textwrap.fill(label, NARROW_LETTERS, break_long_words=False) for label in labels]
    forms = [(labels, None), (labels, "x-small"), (wrapped, "x-small")]
    for texts, size in forms[len(labels) > MOST_IN_FULL_SIZE :]:
        legend = ax.legend(
            handles, texts, frameon=False, fontsize=size, loc="upper left", bbox_to_anchor=(1, 1),
            ncols=-(-len(labels) // MOST_IN_A_COLUMN),
        )  # fmt: skip
        if _overhang(ax) <= (WIDE if size is None else 1 - LEAST_FOR_AXES) * room:
            break
    figure = ax.get_figure(root=True)
    if figure is not None and figure.get_layout_engine() is None:
        left, bottom, width, height = ax.get_position().bounds
        left_over = max(room - _overhang(ax), LEAST_FOR_AXES * room)
        ax.set_position((left, bottom, width * left_over / ax.bbox.width, height))
        ax.set_in_layout(True)  # `set_position` took it out, but `tight_layout` may yet be called.
        legend.set_gid(BESIDE)


def _overhang(ax: Axes) -> float:
    legend = ax.get_legend()
    return legend.get_window_extent().x1 - ax.bbox.x1 if legend else 0
