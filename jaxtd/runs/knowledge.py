"""What is worked out about a setting before it runs, from the environment's model."""

import contextlib
import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxtd.core import Agent, Env
from jaxtd.core.fields import overrides
from jaxtd.core.tracing import afresh, with_jax_arrays
from jaxtd.features.base import features_of
from jaxtd.runs import masks
from jaxtd.runs.recorder import Recorder
from jaxtd.runs.world import World

Maker = Callable[[Env, Agent], np.ndarray]
LEARNING = "alpha", "initial_value", "n", "lam"


def known_tables(recorder: Recorder, env: Env, agent: Agent) -> dict[str, tuple[Any, Maker]]:
    """Return the tables that a run needs: the fields that each depends on, and how to make it."""
    tables: dict[str, tuple[Any, Maker]] = {}
    if "truth" in recorder.needs:
        # How an agent learns changes no true value, and only γ changes q*.
        names = [field.name for field in dataclasses.fields(agent) if field.name not in LEARNING]
        if agent.table == "q" and "gamma" in names:
            names = ["gamma", *["features"] * bool(features_of(agent))]
        tables["truth"] = (env, [getattr(agent, name) for name in names]), _truth
    if recorder.watches_masks(env, agent) and overrides(env, Env, "model"):
        tables["legal"] = env, _legal
    return tables


def _truth(env: Env, agent: Agent) -> np.ndarray:
    from jaxtd.exact import true_values

    truth = np.asarray(true_values(env, agent), np.float32)
    if (world := World.of(env, agent)).features and is_concrete(world.features):
        with afresh(env, world.features):
            outside = np.asarray(World(*with_jax_arrays((env, world.features))).every_state()[1])
        for state in np.flatnonzero(outside & ~np.isnan(truth).reshape(len(truth), -1).all(1))[:1]:
            raise ValueError(
                f"record: rms_error counts state {state}, which the features' range leaves out"
            )
    return truth


def _legal(env: Env, agent: Agent) -> np.ndarray:
    shape = env.num_states, env.num_actions
    with contextlib.suppress(NotImplementedError):
        if not env._change_since_model() and np.shape(legal := env.model().legal) == shape:
            return np.asarray(legal, bool)
    return np.ones(shape, bool)


def has_gaps(agent: Agent) -> bool:
    """Return whether the agent starts from a table with NaN in it."""
    table = getattr(agent, "initial_value", None)
    return isinstance(table, np.ndarray) and bool(np.isnan(table).any())


def require_harmless_gaps(env: Env, agent: Any) -> None:
    """Raise if `initial_value` has NaN where, as far as can be known, a run could use it."""
    gaps = np.isnan(agent.initial_value)
    if features_of(agent):
        raise ValueError(
            "initial_value has NaN, and with features every weight must be a number. "
            'If a sweep padded these, use .dropna("feature")'
        )
    if gaps.shape != (env._rows(), env.num_actions)[: 1 + (agent.table == "q")]:
        return  # The agent itself says what is wrong with the shape.
    try:
        from jaxtd.exact.dynamics import Dynamics

        dynamics = Dynamics(env)
        used = dynamics.legal if agent.table == "q" else dynamics.reachable
    except NotImplementedError, TypeError:
        if masks.rows_hide_masks(env):
            return
        used = np.ones(gaps.shape, bool)
        if agent.table == "q" and env._masks_actions():
            used = masks.tabulated_masks(env)
    for entry in np.argwhere(gaps & used)[:1]:
        raise ValueError(
            f"initial_value is NaN at {tuple(entry.tolist())}, which a run can use. Only illegal "
            "actions and unreachable states may be NaN"
        )


def is_concrete(tree: Any) -> bool:
    return not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))
