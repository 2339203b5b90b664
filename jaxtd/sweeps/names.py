"""Names for the states and actions of a replay."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import pandas as pd


def named_columns(env: Any, columns: dict[str, np.ndarray]) -> dict[str, Any]:
    """Return a grid's `cell`, `move` and `next_cell`, or an estimate's own observations."""
    if hasattr(env, "observations") and hasattr(env, "tries"):
        own = np.fromiter(env.observations, object)
        return {
            "observation": own[columns["state"]],
            "next_observation": own[columns["next_state"]],
        }
    if not hasattr(env, "walls"):
        return {}

    def cell(state: int) -> tuple[int, int]:
        return divmod(state, env.shape[1])

    return {
        "cell": _categories(columns["state"], cell),
        "move": _categories(columns["action"], lambda action: _direction(*env.moves[action])),
        "next_cell": _categories(columns["next_state"], cell),
    }


def _direction(down: int, right: int) -> str:
    words = {-1: "up", 1: "down"}.get(down), {-1: "left", 1: "right"}.get(right)
    return "-".join(filter(None, words)) or "stay"


def _categories(numbers: np.ndarray, name: Callable[[int], Any]) -> "pd.Categorical":
    """Name each number once, so that a long replay holds no object for each step."""
    import pandas as pd

    codes, distinct = pd.factorize(numbers, sort=True)
    names = pd.Index([name(number) for number in distinct.tolist()], tupleize_cols=False)
    return pd.Categorical.from_codes(codes, names)
