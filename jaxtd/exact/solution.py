"""What `solve` and `evaluate` return, and how it displays."""

from typing import NamedTuple

import numpy as np

from jaxtd.core.display import aligned, counted, holds_numbers, likeliest, report

MOST_STATES_SHOWN = 12
MOST_ACTIONS_SHOWN = 8


class _Tables(NamedTuple):
    v: np.ndarray
    q: np.ndarray
    policy: np.ndarray
    """Probabilities shaped (state, action)."""
    start_value: float
    """The expected return of an episode."""


class Solution(_Tables):
    """A policy and its values, which are NaN for unreachable states and illegal actions.

    It is the named tuple (v, q, policy, start_value).
    """

    _arrows: str | None = None
    """The policy on its problem's map, if there is one."""

    def __repr__(self) -> str:
        if not (holds_numbers(self.v, self.policy) and self.policy.ndim == 2):
            return super().__repr__()
        states, actions = self.policy.shape
        heading = (
            f"Solution: start value {self.start_value:.6g}, with v, q and policy for "
            f"{counted(states, 'state')} and {counted(actions, 'action')}"
        )
        return report(heading, [self._arrows] if self._arrows else self._first_states())

    def _first_states(self) -> list[str]:
        valued = np.flatnonzero(~np.isnan(self.v))
        rows = [("state", "value", "likeliest actions")]
        for state in valued[:MOST_STATES_SHOWN]:
            best = list(map(str, likeliest(self.policy[state])))
            if len(best) > MOST_ACTIONS_SHOWN:
                best[MOST_ACTIONS_SHOWN:] = ["…"]
            acts = not np.isnan(self.q[state]).all()
            rows.append((str(state), f"{self.v[state]:.6g}", ", ".join(best) if acts else "none"))
        left = len(valued) - MOST_STATES_SHOWN
        return [aligned(rows, "  "), *[f"… and {counted(left, 'more state')}"] * (left > 0)]
