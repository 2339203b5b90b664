"""Legends beside the axes, where no later line or change of limits can run under them."""

from matplotlib.axes import Axes

from jaxtd.plot.common import wrapped
from jaxtd.plot.gaps import MISSING

BESIDE = "jaxtd-legend"
MOST_IN_FULL_SIZE, MOST_IN_A_COLUMN = 10, 30
WIDE, WIDEST = 0.35, 0.7
"""Past these shares of the axes' room, a legend is set in smaller type, and then wrapped."""
LINE_LETTERS = (60, 45, 32, 20, 12)
"""A legend is wrapped at the first of these that lets it fit."""


def legend_beside(ax: Axes) -> None:
    """Put the legend to the right, and narrow the axes if no layout engine will."""
    entries = zip(*ax.get_legend_handles_labels(), strict=True)
    if not (ordered := sorted(entries, key=lambda entry: entry[1] == MISSING)):
        return
    handles, labels = map(list, zip(*ordered, strict=True))
    earlier = ax.get_legend()
    room = ax.bbox.width + (_overhang(ax) if earlier and earlier.get_gid() == BESIDE else 0)
    forms = [
        (labels, None, WIDE),
        (labels, "small", WIDE),
        (labels, "x-small", WIDEST),
        *(([wrapped(x, letters) for x in labels], "x-small", WIDEST) for letters in LINE_LETTERS),
    ]
    for texts, size, share in forms if len(labels) <= MOST_IN_FULL_SIZE else forms[2:]:
        legend = ax.legend(
            handles, texts, frameon=False, fontsize=size, loc="upper left", bbox_to_anchor=(1, 1),
            ncols=-(-len(labels) // MOST_IN_A_COLUMN),
            handlelength=4 if len(labels) > MOST_IN_FULL_SIZE else None,  # To show the dashes.
        )  # fmt: skip
        if _overhang(ax) <= share * room:
            break
    figure = ax.get_figure(root=True)
    if figure is not None and figure.get_layout_engine() is None:
        left, bottom, width, height = ax.get_position().bounds
        left_over = max(room - _overhang(ax), (1 - WIDEST) * room)
        ax.set_position((left, bottom, width * left_over / ax.bbox.width, height))
        ax.set_in_layout(True)  # `set_position` took it out, but `tight_layout` may yet be called.
        legend.set_gid(BESIDE)


def _overhang(ax: Axes) -> float:
    legend = ax.get_legend()
    return legend.get_window_extent().x1 - ax.bbox.x1 if legend else 0
