"""Exact answers by dynamic programming, for any environment that has a `model()`."""

from jaxtd.exact.chains import NeverEnds
from jaxtd.exact.evaluation import evaluate, learned_value, true_values
from jaxtd.exact.optimal import solve
from jaxtd.exact.rates import best_reward_rate, reward_rate
from jaxtd.exact.solution import Solution

__all__ = [
    "NeverEnds",
    "Solution",
    "best_reward_rate",
    "evaluate",
    "learned_value",
    "reward_rate",
    "solve",
    "true_values",
]
