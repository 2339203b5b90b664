"""Plots of sweeps and gridworlds. All but `watch` draw on `ax` or new axes, and return those."""

from jaxtd.plot.animation import Animation, watch
from jaxtd.plot.grids import arrows, greedy_path, grid, path, values
from jaxtd.plot.layouts import Layout, layout
from jaxtd.plot.results import bands, heat_map, learning_curves, sensitivity

__all__ = [
    "Animation",
    "Layout",
    "arrows",
    "bands",
    "greedy_path",
    "grid",
    "heat_map",
    "layout",
    "learning_curves",
    "path",
    "sensitivity",
    "values",
    "watch",
]
