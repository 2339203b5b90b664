"""Intervals, comparisons and the best setting, over the `run` dimension of a sweep."""

from jaxtd.stats.curves import curve
from jaxtd.stats.intervals import compare, mean_interval, tolerance_interval
from jaxtd.stats.selection import Best, best

__all__ = ["Best", "best", "compare", "curve", "mean_interval", "tolerance_interval"]
