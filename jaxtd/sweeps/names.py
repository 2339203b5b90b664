"""Names for the states and actions of a replay."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxtd.core import Env


def named_columns(env: Env, columns: dict[str, np.ndarray]) -> dict[str, Any]:
    """Return a grid's `cell`, `move` and `next_cell`, or an estimate's own observations."""
    return {title: _named(columns[source], name) for title, source, name in env._namers()}


def _named(numbers: np.ndarray, name: Callable[[int], Any]) -> np.ndarray:
    """Name each number once, so that a long replay holds no object for each step."""
    distinct, codes = np.unique(numbers, return_inverse=True)
    return np.fromiter(map(name, distinct.tolist()), object)[codes]
