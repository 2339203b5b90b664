"""Plots of sweeps and gridworlds. Each draws on `ax`, or on new axes, and returns the axes."""

from jaxtd.plot.grids import arrows, greedy_path, grid, path, values
from jaxtd.plot.results import bands, heat_map, learning_curves, sensitivity

__all__ = [
    "arrows",
    "bands",
    "greedy_path",
    "grid",
    "heat_map",
    "learning_curves",
    "path",
    "sensitivity",
    "values",
]
