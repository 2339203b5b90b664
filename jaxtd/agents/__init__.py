"""The algorithms of chapter 6."""

from jaxtd.agents.control import ExpectedSarsa, Lookahead, QLearning, Sarsa, TDControl
from jaxtd.agents.double import DoubleExpectedSarsa, DoubleQLearning
from jaxtd.agents.monte_carlo import MonteCarlo
from jaxtd.agents.prediction import TD0, Prediction
from jaxtd.agents.tabular import TabularAgent

__all__ = [
    "TD0",
    "DoubleExpectedSarsa",
    "DoubleQLearning",
    "ExpectedSarsa",
    "Lookahead",
    "MonteCarlo",
    "Prediction",
    "QLearning",
    "Sarsa",
    "TDControl",
    "TabularAgent",
]
