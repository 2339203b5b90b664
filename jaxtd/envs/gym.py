"""Gymnasium's tabular environments, read from their transition tables."""

import contextlib
import random
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from jaxtd.envs.tabular import TabularMDP

START_SAMPLES = 50_000
"""The resets that stand in for `initial_state_distrib` where a wrapper's table comes without."""

_REMEDY = "Use td.envs.estimate(env), which makes a table by stepping it"


class NoTable(ValueError):
    """The environment has no transition table that is sure to describe it."""


def from_gymnasium(env: Any, **options: Any) -> TabularMDP:
    """Return the same problem as FrozenLake, CliffWalking or Taxi, time limit included.

    `env` is a Gymnasium environment, or an id to give to `gymnasium.make` with `options`.
    A wrapper with a table `P` of its own is taken at its word. Anything that the table does not
    describe is refused.
    """
    env = made("from_gymnasium", env, options)
    owner = _owner_of_table(env)
    return TabularMDP.from_outcomes(
        owner.P, start=_start(owner), max_episode_steps=wrapped_time_limit(env)
    )


def made(caller: str, env: Any, options: dict[str, Any]) -> Any:
    """Return the Gymnasium environment that was given, or the one with that id."""
    try:
        import gymnasium
    except ImportError as error:
        raise ImportError(f"{caller} needs Gymnasium: pip install gymnasium") from error

    if isinstance(env, str):
        try:
            return gymnasium.make(env, **options)
        except gymnasium.error.Error as error:
            raise ValueError(f"Gymnasium cannot make {env!r}: {error}") from error
    if not isinstance(env, gymnasium.Env):
        raise TypeError(f"{caller} takes one instance of gymnasium.Env, or an id, not {env!r}")
    if options:
        raise TypeError(f"{', '.join(options)}: options go with an id, not a made environment")
    return env


def wrapped_time_limit(env: Any) -> int | None:
    """Return the shortest limit of any TimeLimit wrapper."""
    from gymnasium.wrappers import TimeLimit

    # `env.spec` would miss an inner limit, and is None for an environment made by hand.
    limits = [layer._max_episode_steps for layer in _layers(env) if isinstance(layer, TimeLimit)]
    return min(limits, default=None)


@contextlib.contextmanager
def seeded(env: Any, seed: int) -> Iterator[Callable[[], Any]]:
    """Seed what an environment is likely to draw from, and restore the global generators.

    It yields a reset after which the draws go on, even if the environment's own reset seeds them
    again. Every episode would else meet the same chances.
    """
    python, numpy = random.getstate(), np.random.get_state()
    base, own = env.unwrapped, np.random.default_rng([seed, 1])

    def seed_globals(number: int) -> None:
        random.seed(number)
        np.random.seed(number)

    def draws_after_reset(number: int) -> np.ndarray:
        seed_globals(number)
        env.reset(seed=None)
        return np.array([random.random(), np.random.random()])

    def reset() -> Any:
        answer = env.reset(seed=None)
        base.np_random = own
        if reseeds_globals:
            seed_globals(int(own.integers(2**32)))
        return answer

    try:
        first, again, other = map(draws_after_reset, (0, 0, 1))
        reseeds_globals = ((first != again) | (first == other)).any()
        seeds = own.integers(2**32, size=3).tolist()
        seed_globals(seeds[0])
        base.action_space.seed(seeds[1])
        base.observation_space.seed(seeds[2])
        base.np_random = own  # Its reset may drop the seed.
        env.reset(seed=seed)
        base.np_random = own
        yield reset
    finally:
        random.setstate(python)
        np.random.set_state(numpy)


def _layers(env: Any) -> list[Any]:
    """Return the wrappers from the outermost in, and then the environment."""
    return [env] if env is env.unwrapped else [env, *_layers(env.env)]


def _owner_of_table(env: Any) -> Any:
    """Return the layer whose `P` describes `env`, or raise."""
    for wrapper in _layers(env)[:-1]:
        inner = [getattr(layer, "P", None) for layer in _layers(wrapper.env)]
        if hasattr(wrapper, "P") and all(wrapper.P is not table for table in inner):
            _require_onlookers(_layers(env)[: -len(inner) - 1])
            return wrapper
    base, name = env.unwrapped, type(env.unwrapped).__name__
    if not hasattr(base, "P"):
        raise NoTable(f"{name} has no transition table P. {_REMEDY}")
    if getattr(base, "fickle_passenger", False):
        # Nor could an estimate, since the observation does not say if the change is still to come.
        raise ValueError(f"{name}: the table does not describe fickle_passenger=True")
    for method in ("step", "reset"):
        if not _is_toy_text(base, method):
            raise NoTable(
                f"{name} has a {method} of its own, which the table may not describe. {_REMEDY}, "
                "or if it does, td.envs.TabularMDP.from_outcomes(env.unwrapped.P, start=...)"
            )
    _require_onlookers(_layers(env)[:-1])
    return base


def _start(owner: Any) -> np.ndarray:
    """Return the chance of each first state: as it is declared, or else as resets show it."""
    for layer in _layers(owner):
        declared = layer is owner or _is_toy_text(layer, "reset")
        if declared and hasattr(layer, "initial_state_distrib"):
            return layer.initial_state_distrib
        if not _only_looks(layer, "reset"):
            break
    with seeded(owner, 0) as reset:
        firsts = [reset()[0] for _ in range(START_SAMPLES)]
    states = len(owner.P)
    for first in firsts:
        if not (isinstance(first, int | np.integer) and 0 <= first < states):
            name = type(owner).__name__
            raise NoTable(f"{name} starts at {first!r}, which is no row of its P. {_REMEDY}")
    return np.bincount(firsts, minlength=states) / START_SAMPLES


def _is_toy_text(env: Any, method: str) -> bool:
    return getattr(env, method).__module__.startswith("gymnasium.envs.toy_text")


def _require_onlookers(wrappers: list[Any]) -> None:
    for wrapper in wrappers:
        if not (_only_looks(wrapper, "step") and _only_looks(wrapper, "reset")):
            name = type(wrapper).__name__
            raise NoTable(f"the table does not describe the wrapper {name}. {_REMEDY}")


def _only_looks(layer: Any, method: str) -> bool:
    """Return whether a layer passes on this method's states, rewards and terminations unchanged."""
    from gymnasium import Wrapper, wrappers

    onlookers = (
        Wrapper,
        wrappers.HumanRendering,
        wrappers.OrderEnforcing,
        wrappers.PassiveEnvChecker,
        wrappers.RecordEpisodeStatistics,
        wrappers.RecordVideo,
        wrappers.RenderCollection,
        wrappers.TimeLimit,
    )
    return getattr(type(layer), method) in [getattr(kind, method) for kind in onlookers]
