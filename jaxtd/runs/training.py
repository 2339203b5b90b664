"""`td.train`: one run as a pure JAX function."""

import functools
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxtd.core import Agent, Env
from jaxtd.core.grids import grids_in
from jaxtd.engines.xla.predication import call, while_loop
from jaxtd.runs import knowledge
from jaxtd.runs.blueprint import Blueprint, require_components, split
from jaxtd.runs.budget import parse_budget
from jaxtd.runs.faults import Fault, cause
from jaxtd.runs.outcome import conclude, fault_so_far
from jaxtd.runs.programs import Inputs, Shared, Traced, Tracer
from jaxtd.runs.record_argument import parse_record
from jaxtd.runs.world import require_sizes
from jaxtd.system.forks import require_xla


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
    def tree_unflatten(cls, names: tuple[str, ...], values: tuple[Array, ...]) -> Outcome:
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
    every: int | None = None,
) -> Outcome:
    """Run an agent once. The key and any float field may be traced by `jit` or `vmap`.

    With the key `jax.random.fold_in(jax.random.key(seed), r)`, this is run `r` of a sweep.
    The other arguments are those of `sweep`. Under a budget of steps with no `every`, per-episode
    variables have `steps` entries, which are NaN after the last episode that ended.
    """
    require_xla()
    require_components(env, agent)
    budget = parse_budget(episodes, steps, max_episode_steps)
    recorder = parse_record(record, [agent], budget, every)
    if grids_in((env, agent)):
        raise TypeError("train takes one setting: use td.sweep for td.vary, or jax.vmap over train")
    require_sizes(env, agent)
    with jax.ensure_compile_time_eval():
        if knowledge.has_gaps(agent) and knowledge.is_concrete(env):
            knowledge.require_harmless_gaps(env, agent)
        known = {
            name: make(env, agent)[None]
            for name, (fields, make) in knowledge.known_tables(recorder, env, agent).items()
            if name == "truth" or knowledge.is_concrete(fields)
        }
    layout, scalars, arrays = split(env, agent)
    time_limit, points = budget.time_limit(env), recorder.points(budget)
    shared = Shared(None, budget.limits(time_limit, recorder.every or 1), tuple(arrays), known)
    words = jax.random.key_data(_threefry(key))
    inputs = Inputs(words, tuple(scalars), (), dict.fromkeys(known, np.int32(0)))
    blueprint = Blueprint(layout, recorder.compiled_part(), time_limit is not None)
    slots = (points or budget.amount) if recorder.names else 1
    traced = Tracer().trace(blueprint, shared, inputs, slots, paged=False)
    messages = tuple(cause(fault, agent) for fault in Fault)
    return _train(traced, budget.unit, points is None, messages, shared, inputs)


@eqx.filter_jit
def _train(
    traced: Traced, unit: str, ragged: bool, messages: tuple[str, ...], *given: Any
) -> Outcome:
    program, limits = traced.program, given[0].limits
    run = while_loop(
        functools.partial(program.running, *given),
        functools.partial(program.step, *given),
        call(program.start, *given),
    )
    fault = fault_so_far(run, getattr(run.tally, unit) == getattr(limits, unit), jnp)
    variables, fault = conclude(run, call(program.finish, *given, run), fault, jnp)
    for name, kept in run.records.items():
        filled = (jnp.arange(len(kept)) < run.tally.episodes).reshape(-1, *[1] * (kept.ndim - 1))
        variables[name] = jnp.where(filled, kept, jnp.float32(np.nan)) if ragged else kept
    return eqx.branched_error_if(Outcome(variables), fault != 0, fault, list(messages))


def _threefry(key: Any) -> Array:
    if getattr(key, "dtype", None) == np.uint32 and key.shape == (2,):
        return jax.random.wrap_key_data(key, impl="threefry2x32")
    if not (isinstance(key, jax.Array) and str(key.dtype) == "key<fry>" and key.shape == ()):
        raise TypeError(f"key must be one Threefry key, such as jax.random.key(0), not {key!r}")
    return key
