"""Exact answers by dynamic programming, for any environment that has a `model()`."""

from jaxtd.exact.chains import NeverEnds
from jaxtd.exact.dynamics import Solution
from jaxtd.exact.evaluation import evaluate, learned_value, true_values
from jaxtd.exact.optimal import solve

__all__ = ["NeverEnds", "Solution", "evaluate", "learned_value", "solve", "true_values"]
