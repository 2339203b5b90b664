"""How far each action is from those that exploring should try next."""

import numpy as np
from scipy import sparse

from jaxtd.envs.estimation.tally import Tally
from jaxtd.exact.chains import distances

SWEEPS = 100
"""Of value iteration, which turns the fewest steps into steps to be expected."""


def routes(
    tally: Tally, starts: np.ndarray, tries: np.ndarray, enough: int
) -> tuple[np.ndarray, float]:
    """Return the expected steps to an action tried fewer than `enough` times.

    The first answer is for each state and action, and the second for a reset. Such an action
    itself costs under one step, and an illegal one, whose `tries` are infinite, costs infinity.
    """
    states, actions = tries.shape
    wanted = tries < enough
    fixed, own_cost = wanted | np.isinf(tries), tries / enough
    on = tally.only(~tally.terminated)
    # By (action, state), since NumPy is slow to reduce a short last axis.
    entries = on.times / tries[on.state, on.action], (on.action * states + on.state, on.after)
    moves = sparse.csr_array(entries, shape=(actions * states, states))
    ending = 1 - moves.sum(1)
    start = starts / starts.sum()

    left = distances(tally.links(states).T, wanted.any(-1))
    left = np.minimum(left, left[np.isfinite(left)].max() + 1)
    for _ in range(SWEEPS):
        restart = 1 + start @ left
        onward = 1 + moves @ left + ending * restart
        costs = np.where(fixed.T, own_cost.T, onward.reshape(actions, states))
        before, left = left, np.minimum(np.ascontiguousarray(costs).min(0), restart)
        if abs(left - before).max() < 0.5:
            break
    return costs.T, float(restart)
