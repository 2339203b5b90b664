"""What the tables that a sweep has learned would earn, and the most that any could."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxtd.core import Env
from jaxtd.core.fields import require_count
from jaxtd.core.model import Model
from jaxtd.exact.chains import reached, state_values, values_within
from jaxtd.exact.dynamics import Dynamics, epsilon_greedy, fraction
from jaxtd.exact.evaluation import action_values
from jaxtd.exact.optimal import solve
from jaxtd.exact.pairing import in_own_environments, varies
from jaxtd.exact.rates import rates_of

if TYPE_CHECKING:
    import xarray as xr

ENTRIES_AT_ONCE = 1_000_000
"""Policies are solved side by side, in groups with about this many transitions."""


def learned_value(
    env: Any,
    q: Any,
    epsilon: float = 0.0,
    gamma: float = 1.0,
    *,
    max_episode_steps: int | None = None,
) -> "xr.DataArray":
    """Return the expected return of acting ε-greedily on each (state, action) table of `q`.

    Ties break uniformly. Episodes end at `max_episode_steps`, or else at the environment's time
    limit. With neither and gamma=1, the coordinate `never_ends` marks the policies that may go
    on for ever; if their loop costs anything, their value is −infinity.
    Given a sweep's `per_run`, dict or varied environment, each table acts in its own.
    """
    if varies(env):
        options = {"epsilon": epsilon, "gamma": gamma, "max_episode_steps": max_episode_steps}
        return in_own_environments(learned_value, env, q, options)
    gamma, epsilon = fraction("gamma", gamma), fraction("epsilon", epsilon)
    dynamics, limit = Dynamics(env), _time_limit(env, max_episode_steps)
    tables, labelled = _tables(dynamics, q)
    values, endless = np.empty(len(tables)), np.empty(len(tables), bool)
    for part in _groups(dynamics, np.arange(len(tables))):
        policies = _policies(dynamics, tables[part], epsilon)
        values[part], endless[part] = _start_values(dynamics, policies, gamma, limit)
    values[_has_gaps(dynamics, tables)] = np.nan
    never_ends = labelled(endless).variable
    return labelled(values).rename("learned_value").assign_coords(never_ends=never_ends)


def learned_rate(env: Any, q: Any, epsilon: float = 0.0) -> "xr.DataArray":
    """Return the reward per step, in the long run, of acting ε-greedily on each table of `q`."""
    if varies(env):
        return in_own_environments(learned_rate, env, q, {"epsilon": epsilon})
    epsilon, dynamics = fraction("epsilon", epsilon), Dynamics(env)
    tables, labelled = _tables(dynamics, q)
    rates = np.full(len(tables), np.nan)
    for part in _groups(dynamics, np.flatnonzero(~_has_gaps(dynamics, tables))):
        rates[part] = rates_of(dynamics, _policies(dynamics, tables[part], epsilon))
    return labelled(rates).rename("learned_rate")


def best_value(
    env: Env | Model,
    epsilon: float = 0.0,
    gamma: float = 1.0,
    *,
    max_episode_steps: int | None = None,
) -> float:
    """Return the highest expected return of any policy, or with `epsilon` any ε-greedy one.

    Episodes end as for `learned_value`. Under a time limit, the policy may heed the time left.
    """
    gamma, epsilon = fraction("gamma", gamma), fraction("epsilon", epsilon)
    if (limit := _time_limit(env, max_episode_steps)) is None:
        return solve(env, gamma, epsilon).start_value
    dynamics = Dynamics(env)
    values = np.zeros(len(dynamics.start))
    for _ in range(limit):
        q = dynamics.reward + gamma * dynamics.expected(values)
        later, values = values, (_policies(dynamics, q, epsilon) * q).sum(-1)
        if np.abs(values - later).max() <= np.finfo(float).eps * np.abs(values).max():
            break
    return float(dynamics.start @ values)


def _time_limit(env: Env | Model, given: int | None) -> int | None:
    limit = env.time_limit() if given is None and isinstance(env, Env) else given
    return None if limit is None else require_count("max_episode_steps", limit)


def _tables(
    dynamics: Dynamics, q: Any
) -> tuple[np.ndarray, Callable[[np.ndarray], "xr.DataArray"]]:
    """Return a stack of the tables, and a function that gives a number for each their labels."""
    import xarray as xr

    if not isinstance(q, xr.DataArray):
        q = xr.DataArray(action_values(dynamics, q))
        q = q.rename(dict(zip(q.dims[::-1], ["action", "state", "run"], strict=False)))
    if not {"state", "action"} <= set(q.dims):
        raise ValueError(f"q needs the dimensions state and action, but has {q.dims}")
    tables = action_values(dynamics, q).reshape(-1, *dynamics.legal.shape)
    runs = q.isel(state=0, action=0, drop=True)
    return tables, lambda each: xr.DataArray(each.reshape(runs.shape), runs.coords, runs.dims)


def _groups(dynamics: Dynamics, numbers: np.ndarray) -> list[np.ndarray]:
    size = max(ENTRIES_AT_ONCE // max(dynamics.moves.nnz, dynamics.legal.size), 1)
    return [numbers[first : first + size] for first in range(0, len(numbers), size)]


def _has_gaps(dynamics: Dynamics, tables: np.ndarray) -> np.ndarray:
    return (np.isnan(tables) & dynamics.legal).any((1, 2))


def _policies(dynamics: Dynamics, tables: np.ndarray, epsilon: float) -> np.ndarray:
    tables = np.where(dynamics.legal, tables, -np.inf)
    best = dynamics.legal & (tables == tables.max(-1, keepdims=True))
    return epsilon_greedy(best, dynamics.legal, epsilon)


def _start_values(
    dynamics: Dynamics, policies: np.ndarray, gamma: float, limit: int | None
) -> tuple[np.ndarray, np.ndarray]:
    chain, starts = dynamics.chain(policies), dynamics.start > 0
    visited = reached(chain.moves, np.tile(starts, len(policies))).reshape(len(policies), -1)
    values, endless = np.zeros(visited.shape), np.zeros(visited.shape, bool)
    chain = chain.within(visited.ravel())
    if limit is None:
        values[visited], endless[visited] = state_values(chain, gamma)
    else:
        values[visited] = values_within(chain, gamma, limit, int(visited.sum(-1).max()))
    with np.errstate(invalid="ignore"):
        return values[:, starts] @ dynamics.start[starts], endless.any(-1)
