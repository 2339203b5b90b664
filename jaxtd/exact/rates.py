"""The reward per step in the long run (section 10.3). An episode's end leads to the next start."""

from typing import Any

import numpy as np
from scipy import ndimage, sparse

from jaxtd.core import Env
from jaxtd.core.model import Model
from jaxtd.exact.chains import Chain, closed_classes, solve_chain, solve_linear
from jaxtd.exact.dynamics import Dynamics, epsilon_greedy, fraction
from jaxtd.exact.evaluation import policy_table
from jaxtd.exact.optimal import MOST_EVALUATIONS, TIE


def reward_rate(env: Env | Model, policy: Any = None, *, q: Any = None) -> float:
    """Return a policy's reward per step, from the start. It is given as for `evaluate`."""
    dynamics = Dynamics(env)
    return float(rates_of(dynamics, policy_table(dynamics, policy, q)[None])[0])


def rates_of(dynamics: Dynamics, policies: np.ndarray) -> np.ndarray:
    """Return the rate of each of a stack of policies."""
    return _rates_and_values(dynamics, policies)[0][-len(policies) :]


def best_reward_rate(env: Env | Model, epsilon: float = 0.0) -> float:
    """Return the highest reward per step of any policy, or with `epsilon` any ε-greedy one."""
    epsilon, dynamics = fraction("epsilon", epsilon), Dynamics(env)
    chosen = legal = dynamics.legal

    def ahead(values: np.ndarray) -> np.ndarray:
        return dynamics.expected(values[:-1]) + dynamics.ending * values[-1]

    # Policy iteration for several closed classes: a higher rate counts first, then a higher value.
    for _ in range(MOST_EVALUATIONS):
        rates, values = _rates_and_values(dynamics, epsilon_greedy(chosen, legal, epsilon))
        best = _highest(ahead(rates), legal, np.abs(dynamics.reward).max())
        if not (chosen & ~best).any():
            q = dynamics.reward + ahead(values)
            best = _highest(q, best, np.abs(q).max())
        worse = (chosen & ~best).any(-1, keepdims=True)
        if not worse.any():
            return float(rates[-1])
        chosen = np.where(worse, best, chosen)
    raise ValueError(f"the policy still changes after {MOST_EVALUATIONS:,} evaluations")


def _highest(scores: np.ndarray, among: np.ndarray, scale: float) -> np.ndarray:
    scores = np.where(among, scores, -np.inf)
    return among & (scores >= scores.max(-1, keepdims=True) - 10 * TIE * scale)


def _rates_and_values(dynamics: Dynamics, policies: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each state's rate and differential value, and last those of starting an episode.

    A stack of policies is solved side by side.
    """
    moves, ending, reward = dynamics.chain(policies)
    count = len(reward) // len(dynamics.start)
    # Ends meet in one more state, which takes no time. Joining each to each start would be dense.
    each = sparse.eye_array(count)
    ends = sparse.diags_array(ending) @ sparse.kron(each, np.ones((len(dynamics.start), 1)), "csr")
    starts = sparse.kron(each, sparse.csr_array(dynamics.start[None]), "csr")
    moves = sparse.block_array([[moves, ends], [starts, None]], format="csr")
    time = np.append(np.ones(len(reward)), np.zeros(count))
    chain = Chain(moves, np.zeros(len(time)), np.append(reward, np.zeros(count)))
    classes, (rates, values) = closed_classes(chain), np.zeros((2, len(time)))

    closed = classes >= 0
    rates[closed], values[closed] = _in_classes(chain.within(closed), classes[closed], time[closed])
    passing = chain.within(~closed)
    # A way out that is too rare for float64 must not give a rate beyond its policy's own.
    mixed = solve_chain(passing, 1.0, (moves @ rates)[None, ~closed])[0]
    policy = np.append(np.repeat(np.arange(count), len(dynamics.start)), np.arange(count))
    low, high, _, _ = ndimage.extrema(rates[closed], policy[closed], np.arange(count))
    rates[~closed] = mixed.clip(low[policy[~closed]], high[policy[~closed]])
    gains = chain.reward - rates * time + moves @ values
    values[~closed] = solve_chain(passing, 1.0, gains[None, ~closed])[0]
    return rates, values


def _in_classes(chain: Chain, classes: np.ndarray, time: np.ndarray) -> tuple[np.ndarray, ...]:
    """Solve v + rate × time = r + P v. A class's first v is 0, and its rate takes that place."""
    _, firsts, which = np.unique(classes, return_index=True, return_inverse=True)
    states, own_first = np.arange(len(classes)), firsts[which]
    free = states != own_first
    elsewhere = chain.moves - sparse.diags_array(chain.moves.diagonal())
    matrix = (sparse.diags_array(elsewhere.sum(axis=1)) - elsewhere).multiply(free[None])
    matrix += sparse.csr_array((time, (states, own_first)), shape=matrix.shape)
    solution = solve_linear(sparse.csr_array(matrix), chain.reward[None], elsewhere)[0]
    return solution[own_first], np.where(free, solution, 0)
