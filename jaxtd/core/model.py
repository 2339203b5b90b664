"""The exact dynamics of a finite problem, as the solvers take them."""

from typing import NamedTuple

import numpy as np


class Model(NamedTuple):
    """Outcome lists. The first four arrays are shaped (state, action, outcome).

    Short lists are padded with outcomes of probability 0. Two outcomes may share a next
    state. `next_state` means nothing where `terminated` is set.
    """

    probability: np.ndarray
    next_state: np.ndarray
    reward: np.ndarray
    """The mean, where the reward is random."""
    terminated: np.ndarray
    start: np.ndarray
    """The probability of starting in each state."""
    legal: np.ndarray
    """Booleans shaped (state, action)."""
