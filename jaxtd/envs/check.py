"""Finding the usual mistakes in an environment before a sweep does."""

from typing import Any

import numpy as np

from jaxtd.agents.control import QLearning
from jaxtd.core import Env
from jaxtd.core.fields import overrides, require_count
from jaxtd.core.grids import grids_in, substitute
from jaxtd.core.model import Model
from jaxtd.core.tracing import afresh
from jaxtd.envs.explorer import BATCH, Explorer
from jaxtd.envs.finite import FiniteEnv
from jaxtd.envs.model_check import check_model
from jaxtd.features import Active, Features
from jaxtd.runs.blueprint import Blueprint, split
from jaxtd.runs.budget import Budget
from jaxtd.runs.programs import Inputs, Shared, Tracer
from jaxtd.runs.recorder import Recorder
from jaxtd.runs.world import require_sizes


class _Constant(Features):
    """Lets an agent run in a problem that has no rows."""

    num_features = 1

    def active(self, observation: Any) -> Active:
        return Active(0)


def check_env(env: Env, *, steps: int = 300_000, seed: int = 0) -> None:
    """Raise a TypeError or ValueError that says how to mend `env`, if anything is amiss.

    It traces the environment as a sweep does, takes about `steps` steps, mostly from the states
    tried least, and compares them with `model()` if there is one. A swept field is checked at
    its first and last values, and a world that changes as it is first and last.
    """
    if not isinstance(env, Env):
        raise TypeError(f"check_env takes an instance of a td.Env subclass, not {env!r}")
    rounds = -(-require_count("steps", steps) // BATCH)
    rng = np.random.default_rng(require_count("seed", seed, 0, 2**32 - 1))
    for end in (0, -1) if grids_in(env) else (0,):
        setting = substitute(env, lambda grid, end=end: grid.values[end])  # type: ignore[misc]
        require_sizes(setting)
        _check_tracing(setting)
        changes = overrides(setting, Env, "as_of")
        for step in (0, 2**31 - 1) if changes else (0,):
            _check_steps(setting.as_of(step), rng, rounds)


def _check_steps(env: Env, rng: np.random.Generator, rounds: int) -> None:
    with afresh():
        explorer = Explorer(env, rng)
        # A FiniteEnv's model names a wrong probability, which a step shows only as NaN.
        model = _model_in_use(env) if isinstance(env, FiniteEnv) else None
        samples = explorer.explore(rounds)
        if model := model or _model_in_use(env):
            check_model(model, explorer, samples)


def _model_in_use(env: Env) -> Model | None:
    try:
        return None if env._change_since_model() else env.model()
    except NotImplementedError:
        return None


def _check_tracing(env: Env) -> None:
    """Trace the real run loop, which refuses wrong shapes, changing dtypes and frozen draws."""
    agent = QLearning(alpha=1.0, features=_Constant() if env._rows() is None else None)
    layout, scalars, arrays = split(env, agent)
    budget = Budget("steps", 1, None)
    shared = Shared(np.uint32(0), budget.limits(budget.time_limit(env)), tuple(arrays), {})
    inputs = Inputs(np.int32(0), tuple(scalars), (), {})
    Tracer().trace(Blueprint(layout, Recorder(), False), shared, inputs, 1)
