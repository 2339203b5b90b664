"""Exact answers by dynamic programming, for any environment that has a `model()`."""

from jaxtd.exact.chains import NeverEnds
from jaxtd.exact.evaluation import evaluate, true_values
from jaxtd.exact.learned import best_value, learned_rate, learned_value
from jaxtd.exact.optimal import solve
from jaxtd.exact.rates import best_reward_rate, reward_rate
from jaxtd.exact.solution import Solution

__all__ = [
    "NeverEnds",
    "Solution",
    "best_reward_rate",
    "best_value",
    "evaluate",
    "learned_rate",
    "learned_value",
    "reward_rate",
    "solve",
    "true_values",
]
