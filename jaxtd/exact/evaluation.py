"""The exact values of given policies."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxtd.core import Env
from jaxtd.core.fields import in_table_order, require_one_setting
from jaxtd.core.model import Model
from jaxtd.core.tracing import afresh, with_jax_arrays
from jaxtd.exact.chains import state_values
from jaxtd.exact.dynamics import (
    Dynamics,
    fraction,
    never_ends,
    normalized,
)
from jaxtd.exact.optimal import solve
from jaxtd.exact.solution import Solution
from jaxtd.policies import Fixed, Options, Policy, Uniform, as_policy
from jaxtd.schedules import Clock, schedules_in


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


def action_values(dynamics: Dynamics, q: Any) -> np.ndarray:
    """Return tables for this problem, less the NaN with which a sweep pads the smaller ones."""
    q, (states, actions) = in_table_order(q), dynamics.legal.shape
    if q.ndim > 1 and q.dtype.kind == "f":
        padding = q[..., states:, :], q[..., actions:]
        q = q[..., :states, :actions] if all(np.isnan(x).all() for x in padding) else q
    if q.shape[-2:] != (states, actions) or q.dtype.kind not in "iuf":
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
        weights = in_table_order(policy.table if given is policy else given)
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
    q = np.zeros(dynamics.legal.shape) if q is None else action_values(dynamics, q)
    if q.ndim != 2:
        raise ValueError("q must be one table. For many, use learned_value or learned_rate")

    def row(state: jax.Array, values: jax.Array, legal: jax.Array) -> jax.Array:
        start = Clock(jnp.int32(0), jnp.int32(0), None)
        return indexable.distribution(Options(state, values, legal, start))

    states = np.arange(len(q), dtype=np.int32)
    with afresh(policy):
        indexable = with_jax_arrays(policy)
        return np.asarray(jax.jit(jax.vmap(row))(states, q.astype(np.float32), dynamics.legal))
