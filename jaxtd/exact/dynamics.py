"""A model, checked and arranged as sparse matrices."""

from typing import Any

import numpy as np
from scipy import sparse

from jaxtd.core import Env
from jaxtd.core.fields import require_between, require_one_setting
from jaxtd.core.model import Model, checked_model
from jaxtd.exact.chains import Chain, NeverEnds, reached
from jaxtd.exact.solution import Solution


class Dynamics:
    """The legal actions of the reachable states. Row s × actions + a of `moves` is P(· | s, a).

    With `all_states`, every state where a step can be taken counts as reachable.
    """

    def __init__(self, problem: Env | Model, all_states: bool = False) -> None:
        model = _model_of(problem)
        self.env, self.all_states = problem if isinstance(problem, Env) else None, all_states
        states, actions, _ = model.probability.shape
        goes_on = (model.probability > 0) & ~model.terminated
        state, action, _ = np.nonzero(goes_on)
        target, chance = model.next_state[goes_on], model.probability[goes_on]
        edges = sparse.csr_array((np.ones(len(state)), (state, target)), shape=(states, states))
        sources = model.start > 0
        if all_states:
            idle = None if self.env is None else self.env._idle_states()
            sources |= model.legal.any(-1) & (True if idle is None else ~idle)
        self.start, self.reachable = model.start, reached(edges, sources)
        self.allowed = model.legal
        """The legal actions of every state, reachable or not."""
        self.legal = model.legal & self.reachable[:, None]
        self.ending = np.where(self.legal, (model.probability * model.terminated).sum(-1), 0)
        self.reward = np.where(self.legal, (model.probability * model.reward).sum(-1), 0)
        used = self.reachable[state]
        entries = chance[used], ((state * actions + action)[used], target[used])
        self.moves = sparse.csr_array(entries, shape=(states * actions, states))

    def chain(self, policies: np.ndarray) -> Chain:
        """Return the chain of a (state, action) table, or the chains of a stack side by side."""
        states, actions = self.legal.shape
        weights = np.where(self.legal, policies, 0).reshape(-1, actions)
        row, action = np.nonzero(weights)
        entries = weights[row, action], (row, row % states * actions + action)
        choices = sparse.csr_array(entries, shape=(len(weights), states * actions))
        moves = (choices @ self.moves).tocoo()
        entries = moves.data, (moves.row, moves.row // states * states + moves.col)
        return Chain(
            sparse.csr_array(entries, shape=(len(weights), len(weights))),
            np.where(weights.any(-1), choices @ self.ending.ravel(), 1),
            choices @ self.reward.ravel(),
        )

    def expected(self, values: np.ndarray) -> np.ndarray:
        """Return the mean of values[S′] for each state and action, with 0 for the end."""
        return (self.moves @ values).reshape(self.legal.shape)

    def visited(self, policy: np.ndarray) -> np.ndarray:
        """Return a mask of the states that a policy can reach from the start."""
        return reached(self.chain(policy).moves, self.start > 0)

    def solution(self, v: np.ndarray, policy: np.ndarray, gamma: float) -> Solution:
        """Complete the state values of a policy."""
        q = np.where(self.legal, self.reward + gamma * self.expected(v), np.nan)
        starts = self.start > 0
        # Even an unreachable state gets a distribution, so that an agent accepts the table.
        spare = normalized(self.allowed | ~self.allowed.any(-1, keepdims=True))
        policy = np.where(self.reachable[:, None] & policy.any(-1, keepdims=True), policy, spare)
        start_value = float(self.start[starts] @ v[starts])
        v = np.where(self.reachable, v, 0 if self.all_states else np.nan)
        solution = Solution(v, q, policy, start_value)
        if self.env is not None:
            solution._arrows = self.env._arrows(policy, self.reachable)
        return solution


def never_ends(subject: str, states: np.ndarray) -> NeverEnds:
    """Return the error for a mask of states from which episodes may not end."""
    return NeverEnds(
        f"{subject} never ends: from state {np.argmax(states)}, an episode may go on for ever, "
        "or too long to compute. Use gamma < 1"
    )


def normalized(weights: np.ndarray) -> np.ndarray:
    """Scale each row to sum to 1 in float64. Rows of zeros stay so."""
    weights = np.asarray(weights, np.float64)
    total = weights.sum(-1, keepdims=True)
    return weights / np.where(total > 0, total, 1)


def epsilon_greedy(best: np.ndarray, legal: np.ndarray, epsilon: float) -> np.ndarray:
    """Return the ε-greedy probabilities for a mask of best actions."""
    return epsilon * normalized(legal) + (1 - epsilon) * normalized(best)


def fraction(name: str, value: Any) -> float:
    """Return `value` as a float, or raise unless it is one number in [0, 1]."""
    require_one_setting(name, value)
    require_between(name, value, 0, 1)
    return float(value)


def _model_of(problem: Env | Model) -> Model:
    if isinstance(problem, Env):
        require_one_setting("env", problem)
        problem = problem._own_model()
    if not isinstance(problem, Model):
        raise TypeError(f"env must be a td.Env or a td.Model, not {problem!r}")
    return checked_model(problem)
