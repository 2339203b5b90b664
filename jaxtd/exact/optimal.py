"""The best policy: value iteration, with an exact evaluation between its sweeps."""

import numpy as np
from scipy import sparse

from jaxtd.core import Env
from jaxtd.core.model import Model
from jaxtd.exact.chains import NeverEnds, distances, state_values
from jaxtd.exact.dynamics import (
    Dynamics,
    epsilon_greedy,
    fraction,
    never_ends,
    normalized,
)
from jaxtd.exact.solution import Solution

TIE = 1e-11
"""Actions this close, as a share of the largest value, are equally good."""

SWEEPS_PER_EVALUATION = 60
MOST_EVALUATIONS = 1_000


def solve(
    env: Env | Model, gamma: float = 1.0, epsilon: float = 0.0, *, all_states: bool = False
) -> Solution:
    """Return the optimal policy and its values, or with `epsilon` the best ε-greedy policy.

    Equally good actions share their probability. With gamma=1, raises `NeverEnds` if the
    best policy may go on for ever. `all_states` gives values to the states that cannot be reached
    from the start too, and 0 to terminal ones.
    """
    gamma, epsilon = fraction("gamma", gamma), fraction("epsilon", epsilon)
    dynamics = Dynamics(env, all_states)
    search = _Search(dynamics, gamma, epsilon)
    values = search.run()
    q = search.action_values(values)[:, :-1]
    best = dynamics.legal & (q >= q.max(-1, keepdims=True) - search.margin(values))
    if gamma == 1 and epsilon == 0:
        ending, _ = search.surely_ending(best, may_rest=np.zeros(len(best), bool))
        if (stuck := (dynamics.start > 0) & ~ending.any(-1)).any():
            raise never_ends("the best policy", stuck)
        best = np.where(ending.any(-1, keepdims=True), ending, best)
    policy = epsilon_greedy(best, dynamics.legal, epsilon)
    return dynamics.solution(np.where(search.doomed, -np.inf, values), policy, gamma)


class _Search:
    """A choice of action for each state, which only ever improves.

    With gamma=1 it starts from a policy that ends, so that every evaluation has an answer.
    One extra action, "rest", stands for looping for ever at no reward where that is possible.
    """

    def __init__(self, dynamics: Dynamics, gamma: float, epsilon: float) -> None:
        self.dynamics, self.gamma, self.epsilon = dynamics, gamma, epsilon
        self.rest = dynamics.legal.shape[1]
        self.uniform = normalized(dynamics.legal)
        self.sources = sparse.csr_array(dynamics.chain(self.uniform).moves.T)
        """Row s lists the states that lead to s."""
        usable, may_rest = dynamics.legal, np.zeros_like(dynamics.reachable)
        if gamma == 1 and epsilon == 0:
            free = usable & (dynamics.reward == 0) & (dynamics.ending == 0)
            may_rest = self._sustainable(free).any(-1)
            usable, distance = self.surely_ending(usable, may_rest)
        else:
            distance = self._steps_to_end(usable, may_rest)
            if gamma == 1 and (lost := dynamics.reachable & np.isinf(distance)).any():
                raise never_ends("every ε-greedy policy", lost)
        self.doomed = dynamics.reachable & ~usable.any(-1)
        """States where every policy risks an endless loop with rewards in it."""
        paid = (dynamics.reward > 0) & (dynamics.ending == 0)
        if (unclear := self.doomed & ((dynamics.start > 0) | paid.any(-1))).any():
            raise never_ends("every policy", unclear)
        self.usable = np.column_stack([usable, may_rest | ~usable.any(-1)])
        self.choice = np.where(self.usable[:, -1], self.rest, self._towards_end(distance))

    def run(self) -> np.ndarray:
        """Improve the choices until none can be, and return their values."""
        for _ in range(MOST_EVALUATIONS):
            chosen = self.choice[:, None] == np.arange(self.rest)
            policy = epsilon_greedy(chosen, self.dynamics.legal, self.epsilon)
            values, endless = state_values(self.dynamics.chain(policy), self.gamma)
            if endless.any():
                raise never_ends("the best policy", endless)
            if not self._improve(values.copy()):
                return values
        raise NeverEnds(f"the policy still changes after {MOST_EVALUATIONS:,} evaluations")

    def surely_ending(
        self, actions: np.ndarray, may_rest: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return those of `actions` that keep the end certain, and the fewest steps to it."""
        while True:
            distance = self._steps_to_end(actions, may_rest)
            lost = actions.any(-1) & np.isinf(distance)
            if not lost.any():
                return actions, distance
            actions = self._sustainable(actions & ~lost[:, None])

    def margin(self, values: np.ndarray) -> float:
        return TIE * np.abs(values).max()

    def action_values(self, values: np.ndarray, states: np.ndarray | None = None) -> np.ndarray:
        """Return Q for some states or all, with "rest" last and −infinity where unusable."""
        moves, rows = self.dynamics.moves, slice(None) if states is None else states
        if states is not None:
            moves = moves[(states[:, None] * self.rest + np.arange(self.rest)).ravel()]
        q = np.zeros(self.usable[rows].shape)
        q[:, :-1] = self.dynamics.reward[rows] + self.gamma * (moves @ values).reshape(len(q), -1)
        return np.where(self.usable[rows], q, -np.inf)

    def _improve(self, values: np.ndarray) -> bool:
        """Sweep while choices change, and return whether any did.

        A sweep covers only the states that lead to a changed value, so news can travel the
        whole length of a corridor for the cost of a few full sweeps.
        """
        margin, everywhere = self.margin(values), np.arange(len(values))
        states, budget, improved = everywhere, SWEEPS_PER_EVALUATION * len(values), False
        while budget > 0 and len(states):
            q = self.action_values(values, None if states is everywhere else states)
            rows, greedy = np.arange(len(q)), q.argmax(-1)
            better = q[rows, greedy] > q[rows, self.choice[states]] + margin
            if not better.any():
                break
            self.choice[states[better]] = greedy[better]
            backup = q[rows, self.choice[states]]
            if self.epsilon:
                explored = np.where(self.usable[states], q, 0)[:, :-1] * self.uniform[states]
                backup += self.epsilon * (explored.sum(-1) - backup)
            changed = states[backup > values[states] + margin]
            values[states], budget, improved = backup, budget - len(states), True
            few = len(changed) < len(values) / 8
            states = np.unique(self.sources[changed].indices) if few else everywhere
        return improved

    def _steps_to_end(self, usable: np.ndarray, may_rest: np.ndarray) -> np.ndarray:
        chain = self.dynamics.chain(normalized(usable))
        return 1 + distances(chain.moves.T, may_rest | usable.any(-1) & (chain.ending > 0))

    def _towards_end(self, distance: np.ndarray) -> np.ndarray:
        """Of the actions that may bring the end nearer, take the one that does so most."""
        moves = self.dynamics.moves.tocoo()
        nearer = self.dynamics.ending > 0
        nearer.flat[moves.row[distance[moves.col] < distance[moves.row // self.rest]]] = True
        nearer |= np.isinf(distance)[:, None]
        left = self.dynamics.expected(np.minimum(distance, len(distance)))
        return np.where(self.usable[:, :-1] & nearer, left, np.inf).argmin(-1)

    def _sustainable(self, actions: np.ndarray) -> np.ndarray:
        """Drop from a mask of actions those that may lead to a state with none left."""
        kept = actions & (self.dynamics.expected(~actions.any(-1)) == 0)
        emptied = np.flatnonzero(actions.any(-1) & ~kept.any(-1)).tolist()
        if not emptied:
            return kept
        # One state at a time, since a corridor would take as many array passes as it has states.
        into = self.dynamics.moves.tocsc()
        bounds, pairs = into.indptr.tolist(), into.indices.tolist()
        alive, left = kept.ravel().tolist(), kept.sum(-1).tolist()
        while emptied:
            state = emptied.pop()
            for pair in pairs[bounds[state] : bounds[state + 1]]:
                if alive[pair]:
                    alive[pair], source = False, pair // self.rest
                    left[source] -= 1
                    if not left[source]:
                        emptied.append(source)
        return np.reshape(alive, actions.shape)
