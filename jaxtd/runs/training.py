"""`td.train`: one run as a pure JAX function."""

import functools
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxtd.core import Agent, Env
from jaxtd.core.fields import is_swept
from jaxtd.engines.xla.predication import call, while_loop
from jaxtd.runs.blueprint import Blueprint, require_components, split
from jaxtd.runs.budget import CAUSES, OUT_OF_STEPS, parse_budget
from jaxtd.runs.recorder import parse_record
from jaxtd.runs.state import Fault, Limits


@jax.tree_util.register_pytree_node_class
class Outcome(dict[str, Array]):
    """A run's variables, named as in a sweep's dataset. A pytree; `x.q` is `x["q"]`."""

    def __getattr__(self, name: str) -> Array:
        if name not in self:
            raise AttributeError(f"{name!r} was not recorded; there are {', '.join(self)}")
        return self[name]

    def tree_flatten(self) -> tuple[tuple[Array, ...], tuple[str, ...]]:
        return tuple(self.values()), tuple(self)

    @classmethod
    def tree_unflatten(cls, names: tuple[str, ...], values: tuple[Array, ...]) -> "Outcome":
        return cls(zip(names, values, strict=True))


def train(
    env: Env,
    agent: Agent,
    key: Array,
    *,
    episodes: int | None = None,
    steps: int | None = None,
    max_episode_steps: int | None = None,
    record: Any = None,
) -> Outcome:
    """Run an agent once. The key and any float field may be traced by `jit` or `vmap`.

    With the key `jax.random.fold_in(jax.random.key(seed), r)`, this is run `r` of a sweep.
    The other arguments are those of `sweep`. Under a budget of steps, per-episode variables
    have `steps` entries, which are NaN after the last episode that ended.
    """
    require_components(env, agent)
    budget = parse_budget(episodes, steps, max_episode_steps)
    recording = parse_record(record, [agent])
    layout, scalars, arrays = split(env, agent)
    if is_swept(scalars):
        raise TypeError("train takes one setting: use td.sweep for td.vary, or jax.vmap over train")
    truth = None
    if recording.needs_truth:
        from jaxtd.exact import true_values

        with jax.ensure_compile_time_eval():
            truth = np.asarray(true_values(env, agent), np.float32)
    time_limit = budget.time_limit(env)
    blueprint = Blueprint(layout, recording, time_limit is not None)
    slots = budget.amount if recording.names else 1
    data = _threefry(key), budget.limits(time_limit), scalars, arrays, truth
    return _train(blueprint, budget.unit, slots, data)


@eqx.filter_jit
def _train(
    blueprint: Blueprint, unit: str, slots: int, data: tuple[Any, Limits, Any, Any, Any]
) -> Outcome:
    key, limits, scalars, arrays, truth = data
    task = blueprint.task(scalars, arrays, truth, slots)
    run = while_loop(
        functools.partial(task.running, limits=limits),
        functools.partial(task.step, limits=limits),
        call(task.start, key),
    )
    ended = run.total_reward.high.astype(float) + run.total_reward.low
    outcome = Outcome(
        mean_return=ended / jnp.where(run.episodes > 0, run.episodes, jnp.nan),
        steps=run.steps,
        episodes=run.episodes,
        truncations=run.truncations,
        total_reward=ended + run.episode_reward.high + run.episode_reward.low,
    )
    for name, kept in (run.records or {}).items():
        filled = (jnp.arange(slots) < run.episodes).reshape(-1, *[1] * (kept.ndim - 1))
        outcome[name] = kept if unit == "episodes" else jnp.where(filled, kept, jnp.float32(np.nan))

    fault = run.fault
    tables = call(functools.partial(blueprint.recording.table, task.agent), run.memory)
    for name, table in tables.items():
        outcome[name] = table
        broken = (fault == 0) & ~jnp.isfinite(table).all()
        fault = jnp.where(broken, int(Fault.NON_FINITE_VALUE), fault)
    # With no fault, a run that is short of its budget has run out of steps.
    messages = [CAUSES.get(code, OUT_OF_STEPS) for code in Fault]
    failed = (fault != 0) | (getattr(run, unit) < getattr(limits, unit))
    return eqx.branched_error_if(outcome, failed, fault, messages)


def _threefry(key: Any) -> Array:
    if getattr(key, "dtype", None) == np.uint32 and key.shape == (2,):
        return jax.random.wrap_key_data(key, impl="threefry2x32")
    if not (isinstance(key, jax.Array) and str(key.dtype) == "key<fry>" and key.shape == ()):
        raise TypeError(f"key must be one Threefry key, such as jax.random.key(0), not {key!r}")
    return key
