"""The exact values of given policies, and of those that a sweep has learned."""

from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxtd.core import Env
from jaxtd.core.fields import require_count, require_one_setting
from jaxtd.core.model import Model
from jaxtd.core.per_run import PerRun
from jaxtd.core.tracing import afresh, with_jax_arrays
from jaxtd.exact.chains import reached, state_values, values_within
from jaxtd.exact.dynamics import (
    Dynamics,
    epsilon_greedy,
    fraction,
    never_ends,
    normalized,
)
from jaxtd.exact.optimal import solve
from jaxtd.exact.solution import Solution
from jaxtd.policies import Fixed, Options, Policy, Uniform, as_policy
from jaxtd.schedules import Clock, schedules_in

if TYPE_CHECKING:
    import xarray as xr

ENTRIES_AT_ONCE = 1_000_000
"""Policies are solved side by side, in groups with about this many transitions."""


def evaluate(
    env: Env | Model,
    policy: Any = None,
    gamma: float = 1.0,
    *,
    q: Any = None,
    all_states: bool = False,
) -> Solution:
    """Return the values of a policy: a table, a `td.policies.Policy`, or uniform by default.

    A policy such as `EpsilonGreedy` also needs the action values `q` that it acts on. With
    gamma=1, raises `NeverEnds` if an episode from the start may go on for ever. `all_states` is
    as for `solve`.
    """
    gamma = fraction("gamma", gamma)
    return _evaluate(Dynamics(env, all_states), policy, gamma, q)


def _evaluate(dynamics: Dynamics, policy: Any, gamma: float, q: Any = None) -> Solution:
    table = policy_table(dynamics, policy, q)
    values, endless = state_values(dynamics.chain(table), gamma)
    if (endless := endless & (dynamics.start > 0)).any():
        raise never_ends("the policy", endless)
    return dynamics.solution(values, table, gamma)


def true_values(env: Env | Model, agent: Any) -> np.ndarray:
    """Return what `rms_error` compares an agent's table with, NaN where an entry does not count.

    That is q* for control. For prediction it is v of the evaluated policy, in the states
    that the agent can visit.
    """
    if hasattr(agent, "why_no_true_values"):
        raise TypeError(f"{type(agent).__name__} has no rms_error: {agent.why_no_true_values()}")
    for needed in ["gamma"] if agent.table == "q" else ["gamma", "evaluated_policy"]:
        if not hasattr(agent, needed):
            raise TypeError(f"{type(agent).__name__} needs `{needed}` to have true values")
    if agent.table == "q":
        values = solve(env, agent.gamma).q
        return np.where(np.isfinite(values), values, np.nan)
    dynamics = Dynamics(env)
    behaviour = getattr(agent, "behaviour", agent.evaluated_policy)()
    visited = dynamics.visited(policy_table(dynamics, behaviour, None))
    values = _evaluate(dynamics, agent.evaluated_policy(), fraction("gamma", agent.gamma)).v
    return np.where(visited & np.isfinite(values), values, np.nan)


def learned_value(
    env: Env | Model | PerRun,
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
    With a `per_run`, each run's tables act in that run's environment.
    """
    import xarray as xr

    if isinstance(env, PerRun):
        options = {"epsilon": epsilon, "gamma": gamma, "max_episode_steps": max_episode_steps}
        return _in_own_environments(env, q, options)
    gamma, epsilon = fraction("gamma", gamma), fraction("epsilon", epsilon)
    dynamics, limit = Dynamics(env), max_episode_steps
    if limit is None and isinstance(env, Env):
        limit = env.time_limit()
    if limit is not None:
        limit = require_count("max_episode_steps", limit)
    if not isinstance(q, xr.DataArray):
        q = xr.DataArray(_action_values(dynamics, q))
        q = q.rename(dict(zip(q.dims[::-1], ["action", "state", "run"], strict=False)))
    if not {"state", "action"} <= set(q.dims):
        raise ValueError(f"q needs the dimensions state and action, but has {q.dims}")
    q = q.transpose(..., "state", "action")
    tables = _action_values(dynamics, q).reshape(-1, *dynamics.legal.shape)
    values, endless = np.empty(len(tables)), np.empty(len(tables), bool)
    group = max(ENTRIES_AT_ONCE // max(dynamics.moves.nnz, dynamics.legal.size), 1)
    for first in range(0, len(tables), group):
        part = slice(first, first + group)
        values[part], endless[part] = _start_values(dynamics, tables[part], epsilon, gamma, limit)
    runs = q.isel(state=0, action=0, drop=True)
    result = xr.DataArray(values.reshape(runs.shape), runs.coords, runs.dims, "learned_value")
    return result.assign_coords(never_ends=(runs.dims, endless.reshape(runs.shape)))


def _in_own_environments(envs: PerRun, q: Any, options: dict[str, Any]) -> "xr.DataArray":
    import xarray as xr

    if "run" not in getattr(q, "coords", ()):
        raise ValueError("with per_run, q needs the coordinate run, as a sweep's ds.q has")
    if "run" not in q.dims:
        return learned_value(envs.make_once(q.run.item()), q, **options)
    each = [_in_own_environments(envs, one, options) for one in q.transpose("run", ...)]
    joined = xr.concat(each, "run", coords=["never_ends"], compat="override")
    return joined.transpose(*(dim for dim in q.dims if dim in joined.dims))


def _start_values(
    dynamics: Dynamics, tables: np.ndarray, epsilon: float, gamma: float, limit: int | None
) -> tuple[np.ndarray, np.ndarray]:
    tables = np.where(dynamics.legal, tables, -np.inf)
    best = dynamics.legal & (tables == tables.max(-1, keepdims=True))
    chain = dynamics.chain(epsilon_greedy(best, dynamics.legal, epsilon))
    starts = dynamics.start > 0
    visited = reached(chain.moves, np.tile(starts, len(tables))).reshape(len(tables), -1)
    values, endless = np.zeros(visited.shape), np.zeros(visited.shape, bool)
    chain = chain.within(visited.ravel())
    if limit is None:
        values[visited], endless[visited] = state_values(chain, gamma)
    else:
        values[visited] = values_within(chain, gamma, limit, int(visited.sum(-1).max()))
    with np.errstate(invalid="ignore"):
        means = values[:, starts] @ dynamics.start[starts]
    return np.where(np.isnan(tables).any((1, 2)), np.nan, means), endless.any(-1)


def _action_values(dynamics: Dynamics, q: Any) -> np.ndarray:
    q = np.asarray(q)
    if q.shape[-2:] != dynamics.legal.shape or q.dtype.kind not in "iuf":
        raise ValueError(
            f"q must hold numbers in tables of shape {dynamics.legal.shape}, "
            f"not {q.dtype} of shape {q.shape}"
        )
    return q


def policy_table(dynamics: Dynamics, given: Any, q: Any) -> np.ndarray:
    """Return π(a | s) as a float64 table."""
    if given is None and q is not None:
        raise ValueError("q needs a policy that acts on it, such as td.policies.Greedy()")
    policy, (states, actions) = as_policy(given) or Uniform(), dynamics.legal.shape
    require_one_setting("policy", policy)
    policy.check_shape(states, actions)
    if type(policy) is Uniform:
        weights = np.ones(actions)
    elif type(policy) is Fixed:
        # A bare table keeps its float64 digits.
        weights = np.asarray(policy.table if given is policy else given)
        if policy.table.dtype.kind == "i":
            weights = weights[:, None] == np.arange(actions)
    else:
        weights = _tabulate(dynamics, policy, q)
    table = normalized(np.where(dynamics.legal, weights, 0))
    valid = (table >= 0).all(-1) & table.any(-1)
    for state in np.flatnonzero(dynamics.reachable & ~valid)[:1]:
        raise ValueError(f"policy gives no distribution over the legal actions of state {state}")
    return table


def _tabulate(dynamics: Dynamics, policy: Policy, q: Any) -> np.ndarray:
    name = type(policy).__name__
    if schedules_in(policy):
        raise ValueError(f"policy: this {name} follows a schedule, so it has no one value")
    if q is None and policy.needs_values:
        raise ValueError(f"policy: {name} acts on action values. Give them as q=")
    q = np.zeros(dynamics.legal.shape) if q is None else _action_values(dynamics, q)
    if q.ndim != 2:
        raise ValueError("q must be one table. For the returns of many, use td.exact.learned_value")

    def row(state: jax.Array, values: jax.Array, legal: jax.Array) -> jax.Array:
        start = Clock(jnp.int32(0), jnp.int32(0), None)
        return indexable.distribution(Options(state, values, legal, start))

    states = np.arange(len(q), dtype=np.int32)
    with afresh(policy):
        indexable = with_jax_arrays(policy)
        return np.asarray(jax.jit(jax.vmap(row))(states, q.astype(np.float32), dynamics.legal))
