"""The values of a Markov reward process, by sparse linear algebra."""

import functools
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph, linalg

LONGEST_HORIZON = 1e12
"""Past this many expected steps, float64 cannot tell an episode from an endless one."""

NARROW = 700
"""LU stays sparse enough on a chain whose `_width` is at most this."""


class NeverEnds(ValueError):
    """With gamma=1, a policy has some chance of going on for ever."""


class Chain(NamedTuple):
    """What one step does from each state. A row of `moves` and its `ending` sum to 1."""

    moves: sparse.csr_array
    ending: np.ndarray
    reward: np.ndarray

    def within(self, states: np.ndarray) -> Chain:
        """Return the chain on a mask of states. To leave them is to end."""
        rows = self.moves[states]
        return Chain(rows[:, states], self.ending[states] + rows @ ~states, self.reward[states])


def distances(graph: sparse.csr_array, sources: np.ndarray) -> np.ndarray:
    """Return the fewest edges to each node from any in the mask `sources`, or infinity."""
    if not sources.any():
        return np.full(len(sources), np.inf)
    edges = sparse.csr_array(graph > 0)
    edges.indices, edges.indptr = sparse.safely_cast_index_arrays(edges)
    starts = np.flatnonzero(sources)
    return csgraph.dijkstra(edges, indices=starts, unweighted=True, min_only=True)


def reached(graph: sparse.csr_array, sources: np.ndarray) -> np.ndarray:
    """Return a mask of the nodes that can be reached from `sources`, themselves included."""
    return np.isfinite(distances(graph, sources))


def state_values(chain: Chain, gamma: float) -> tuple[np.ndarray, np.ndarray]:
    """Return each state's value, and a mask of those where gamma=1 and episodes may not end.

    An endless loop is worth 0 if it pays nothing, ±infinity if its rewards have one sign, and
    NaN if they have both.
    """
    if gamma < 1:
        return solve_chain(chain, gamma, chain.reward[None])[0], np.zeros(len(chain.reward), bool)
    looping = closed_classes(chain) >= 0
    values, steps = np.zeros((2, len(looping)))
    passing = chain.within(~looping)
    per_step = np.stack([passing.reward, np.ones_like(passing.reward)])
    values[~looping], steps[~looping] = solve_chain(passing, 1.0, per_step)
    too_long = ~(np.abs(steps) < LONGEST_HORIZON)
    backwards = chain.moves.T
    gains = reached(backwards, looping & (chain.reward > 0))
    loses = reached(backwards, looping & (chain.reward < 0))
    values = np.select([too_long | gains & loses, gains, loses], [np.nan, np.inf, -np.inf], values)
    return values, too_long | reached(backwards, looping)


def values_within(chain: Chain, gamma: float, steps: int, widest: int) -> np.ndarray:
    """Return the return that each state expects in so many steps.

    No state leads to more than `widest` others, in any number of steps.
    """
    moves, reward = gamma * chain.moves, chain.reward
    values, surviving = np.zeros_like(reward), np.ones_like(reward)
    # Squaring halves the steps, and at worst fills in each state's row.
    while steps * max(moves.nnz, 2_000) > 4 * len(reward) * widest**2 and steps > 1:
        if steps % 2:
            values = reward + moves @ values
        moves, reward, steps = moves @ moves, reward + moves @ reward, steps // 2
    for _ in range(steps):
        values, surviving = reward + moves @ values, moves @ surviving
        if surviving.max() < 1e-17:
            break
    return values


def closed_classes(chain: Chain) -> np.ndarray:
    """Return the number of each state's class if that is never left, and else −1."""
    edges = chain.moves > 0
    _, group = csgraph.connected_components(edges, connection="strong")
    source, target = (group[nodes] for nodes in edges.nonzero())
    left = np.union1d(source[source != target], group[chain.ending > 0])
    return np.where(np.isin(group, left), -1, group)


def solve_chain(chain: Chain, gamma: float, rewards: np.ndarray) -> np.ndarray:
    """Solve v = r + γ P v for each row r of `rewards`."""
    if not rewards.size:
        return rewards
    elsewhere = chain.moves - sparse.diags_array(chain.moves.diagonal())
    # Summing the ways out keeps the digits that 1 − P(stay) would cancel.
    leaving = 1 - gamma + gamma * (chain.ending + elsewhere.sum(axis=1))
    matrix = sparse.eye_array(len(leaving)) - sparse.diags_array(gamma / leaving) @ elsewhere
    return solve_linear(matrix, rewards / leaving, elsewhere)


def solve_linear(
    matrix: sparse.csr_array, rewards: np.ndarray, moves: sparse.csr_array
) -> np.ndarray:
    """Solve a chain's equations for each row of `rewards`.

    Chains that mix fast suit iteration and fill LU in; corridors and grids are the reverse.
    On a wide chain iteration goes first, as it soon shows whether it is getting anywhere.
    """
    if _width(moves) > NARROW:
        solutions = []
        for reward in rewards:
            if (solution := _iterate(matrix, reward)) is None:
                break
            solutions.append(solution)
        else:
            return np.stack(solutions)
    try:
        factors = linalg.splu(matrix.tocsc())
    except RuntimeError:
        # Singular by rounding. The nudge leaves those states past LONGEST_HORIZON.
        factors = linalg.splu((matrix + 1e-15 * sparse.eye_array(matrix.shape[0])).tocsc())
    return factors.solve(rewards.T).T


def _width(graph: sparse.csr_array) -> int:
    """Return the most nodes at one distance from the first node of their component."""
    both_ways = (graph + graph.T) > 0
    _, component = csgraph.connected_components(both_ways)
    firsts = np.zeros(len(component), bool)
    firsts[np.unique(component, return_index=True)[1]] = True
    layer = component * float(len(component)) + distances(both_ways, firsts)
    return int(np.unique(layer, return_counts=True)[1].max())


def _iterate(matrix: sparse.csr_array, reward: np.ndarray) -> np.ndarray | None:
    """Return the solution to rounding error, or None as soon as progress is slow."""
    values, residual = np.zeros_like(reward), reward
    while (size := np.abs(residual).max()) > 1e-14 * np.abs(values).max():
        with np.errstate(all="ignore"):
            values = values + size * _bicgstab(matrix, residual / size)
            residual = reward - matrix @ values
        if not np.abs(residual).max() < size / 2:
            return None
    return values


def _bicgstab(matrix: sparse.csr_array, residual: np.ndarray) -> np.ndarray:
    """One round of BiCGSTAB, for a right-hand side of size 1.

    SciPy's takes its dot products through threaded BLAS, which crawls when the cores are busy.
    """
    dot = functools.partial(np.einsum, "i,i")
    # The usual shadow, the residual itself, breaks down when few states have a reward.
    shadow = np.random.default_rng(0).random(len(residual))
    solution, direction, rho = np.zeros_like(residual), residual, dot(shadow, residual)
    for _ in range(60):
        moved = matrix @ direction
        alpha = rho / dot(shadow, moved)
        solution, residual = solution + alpha * direction, residual - alpha * moved
        if np.abs(residual).max() < 1e-8:
            break
        smoothed = matrix @ residual
        omega = dot(smoothed, residual) / dot(smoothed, smoothed)
        solution, residual = solution + omega * residual, residual - omega * smoothed
        if np.abs(residual).max() < 1e-8:
            break
        previous, rho = rho, dot(shadow, residual)
        direction = residual + rho / previous * alpha / omega * (direction - omega * moved)
    return solution
