"""How far sampling may have moved the optimal value of an estimated model."""

import numpy as np

from jaxtd.core.model import Model
from jaxtd.exact import solve
from jaxtd.exact.chains import Chain, solve_chain
from jaxtd.exact.dynamics import Dynamics


def standard_error(model: Model, tries: np.ndarray, resets: int, gamma: float) -> float:
    """The delta method: the noise in each mean target counts as often as the policy meets it."""
    solution, dynamics = solve(model, gamma), Dynamics(model)
    v = np.nan_to_num(solution.v, neginf=0)
    targets = model.reward + gamma * np.where(model.terminated, 0, v[model.next_state])
    noise = _variance(targets, model.probability) / np.maximum(tries, 1)
    met = dynamics.visited(solution.policy)
    chain = dynamics.chain(solution.policy).within(met)
    # The discounted visits solve d = start + γ Pᵀ d, which is a value with the moves reversed.
    backwards = Chain(chain.moves.T.tocsr(), 1 - chain.moves.sum(0), chain.reward)
    visits = solve_chain(backwards, gamma, model.start[met][None])[0]
    of_steps = ((visits[:, None] * solution.policy[met]) ** 2 * noise[met]).sum()
    return float(np.sqrt(of_steps + _variance(v, model.start) / resets))


def _variance(values: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    mean = (values * probabilities).sum(-1, keepdims=True)
    return ((values - mean) ** 2 * probabilities).sum(-1)
