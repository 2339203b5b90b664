"""The three estimates. Each reduces the episodes to mean targets, then solves for V."""

from typing import Any

import numpy as np
import xarray as xr
from scipy import sparse

from jaxtd.batch.experience import END, Experience, read
from jaxtd.batch.iteration import Targets, converge
from jaxtd.core.fields import require_between
from jaxtd.exact.chains import Chain, NeverEnds, state_values
from jaxtd.exact.dynamics import fraction, require_one_setting

MOST_ENTRIES = 10**8


def td0(
    episodes: Any,
    *,
    gamma: float = 1.0,
    initial_value: float = 0.0,
    prefixes: bool = False,
    optimizer: Any = None,
    tolerance: float = 1e-9,
    max_iterations: int = 100_000,
) -> xr.DataArray:
    """Return V by state name after batch TD(0) has converged, NaN for states never left.

    `episodes` is a list of lists such as ["A", 0, "B", 1], or a DataFrame with the columns
    episode, state and reward. A `run` column gives one answer per run, and `prefixes` one
    after each episode. The optax `optimizer` is given minus each state's mean error as the
    gradient. Raises `NotConverged` unless all errors fall to `tolerance` × the reward scale.
    """
    steps, gamma = _checked(episodes, gamma, initial_value)
    targets = _mean_targets(steps, np.full(len(steps.state), gamma), prefixes)
    values = converge(targets, initial_value, optimizer, tolerance, max_iterations)
    return _labelled(steps, targets, values, prefixes)


def monte_carlo(
    episodes: Any,
    *,
    gamma: float = 1.0,
    first_visit: bool = False,
    initial_value: float = 0.0,
    prefixes: bool = False,
    optimizer: Any = None,
    tolerance: float = 1e-9,
    max_iterations: int = 100_000,
) -> xr.DataArray:
    """Return V after batch Monte Carlo has converged: the mean return from each state.

    The arguments are those of `td0`. Where an episode was cut short, V of its final state
    stands in for the rest of the return.
    """
    steps, gamma = _checked(episodes, gamma, initial_value)
    number = np.cumsum(steps.last) - steps.last
    final = np.flatnonzero(steps.last)[number]
    left = final - np.arange(len(final)) + 1
    steps = steps._replace(
        reward=_returns(steps.reward, left, gamma), next_state=steps.next_state[final]
    )
    counted: Any = slice(None)
    if first_visit:
        _, counted = np.unique(number * len(steps.state_names) + steps.state, return_index=True)
    targets = _mean_targets(steps, gamma**left, prefixes, counted)
    values = converge(targets, initial_value, optimizer, tolerance, max_iterations)
    return _labelled(steps, targets, values, prefixes)


def certainty_equivalence(
    episodes: Any, *, gamma: float = 1.0, initial_value: float = 0.0, prefixes: bool = False
) -> xr.DataArray:
    """Return the exact V of the maximum-likelihood model of the episodes, solved directly.

    The arguments are those of `td0`, which converges to the same answer.
    """
    steps, gamma = _checked(episodes, gamma, initial_value)
    targets = _mean_targets(steps, np.ones(len(steps.state)), prefixes)
    index = np.arange(targets.reward.size).reshape(targets.reward.shape)
    edges = index[targets.source].ravel(), index[targets.target].ravel()
    moves = sparse.csr_array((targets.weight.ravel(), edges), shape=(index.size, index.size))
    ending = 1 - moves.sum(axis=1)
    ending[ending < 1e-12] = 0  # Shares that sum to 1 but for rounding.
    reward = np.where(targets.visited, targets.reward, initial_value).ravel()
    values, endless = state_values(Chain(moves, ending, reward), gamma)
    for state, batch in np.argwhere(endless[index])[:1]:
        run, last = divmod(batch, len(index[0]) // (steps.run.max() + 1))
        whose = "" if steps.run_names is None else f" of run {steps.run_names[run]}"
        raise NeverEnds(
            f"the model of {f'the first {last + 1}' if prefixes else 'the'} episodes{whose} never "
            f"ends from state {steps.state_names[state]!r}. "
            "Give episodes that terminate, or gamma < 1"
        )
    return _labelled(steps, targets, values[index], prefixes)


def _checked(episodes: Any, gamma: float, initial_value: float) -> tuple[Experience, float]:
    require_one_setting("initial_value", initial_value)
    require_between("initial_value", initial_value)
    return read(episodes), fraction("gamma", gamma)


def _returns(reward: np.ndarray, left: np.ndarray, gamma: float) -> np.ndarray:
    """Return Gₜ for every step. Each pass doubles the number of rewards summed."""
    returns, span = reward, 1
    while span < left.max():
        returns = returns + np.where(left > span, gamma**span * np.roll(returns, -span), 0)
        span *= 2
    return returns


def _mean_targets(
    steps: Experience, discount: np.ndarray, prefixes: bool, counted: Any = slice(None)
) -> Targets:
    """Average reward + discount × V[next_state] by state, over the `counted` steps."""
    states, runs = len(steps.state_names), steps.run.max() + 1
    stages = steps.episode.max() + 1 if prefixes else 1
    batch = (steps.run * stages + steps.episode * bool(prefixes))[counted]
    state, next_state = steps.state[counted], steps.next_state[counted]
    goes_on = next_state != END
    edges, edge = np.unique((state * states + next_state)[goes_on], return_inverse=True)
    if (entries := max(states, len(edges)) * runs * stages) > MOST_ENTRIES:
        raise ValueError(
            f"episodes: {runs * stages:,} batches need tables of {entries:,} entries, and the "
            f"limit is {MOST_ENTRIES:,}. Pass fewer runs at a time, or prefixes=False"
        )

    def total(rows: int, row: np.ndarray, batch: np.ndarray, amount: Any) -> np.ndarray:
        sums = np.bincount(row * runs * stages + batch, amount, rows * runs * stages)
        return sums.reshape(rows, runs, stages).cumsum(-1).reshape(rows, runs * stages)

    visits = total(states, state, batch, None)
    reward = total(states, state, batch, steps.reward[counted])
    weight = total(len(edges), edge, batch[goes_on], discount[counted][goes_on])
    source, target = np.divmod(edges, states)
    divisor = np.maximum(visits, 1)
    return Targets(visits > 0, reward / divisor, weight / divisor[source], source, target)


def _labelled(
    steps: Experience, targets: Targets, values: np.ndarray, prefixes: bool
) -> xr.DataArray:
    names, runs = steps.state_names, steps.run.max() + 1
    values = np.where(targets.visited, values, np.nan).T.reshape(runs, -1, len(names))
    lengths = np.bincount(steps.run[steps.last])
    episode = np.arange(1, values.shape[1] + 1)
    values[episode > lengths[:, None]] = np.nan
    coords = {"episode": episode, "state": ("state", names.infer_objects().to_numpy())}
    result = xr.DataArray(values, coords, ("run", "episode", "state"), "v")
    if not prefixes:
        result = result.squeeze("episode", drop=True)
    if steps.run_names is None:
        return result.squeeze("run")
    return result.assign_coords(run=steps.run_names.to_numpy())
