"""Gymnasium's tabular environments, read from their transition tables."""

from typing import Any

from jaxtd.envs.tabular import TabularMDP


def from_gymnasium(env: Any, **options: Any) -> TabularMDP:
    """Return the same problem as FrozenLake, CliffWalking or Taxi, time limit included.

    `env` is a Gymnasium environment, or an id to give to `gymnasium.make` with `options`.
    Anything that its table `P` does not describe is refused.
    """
    try:
        import gymnasium
    except ImportError as error:
        raise ImportError("from_gymnasium needs Gymnasium: pip install gymnasium") from error

    if isinstance(env, str):
        try:
            env = gymnasium.make(env, **options)
        except gymnasium.error.Error as error:
            raise ValueError(f"Gymnasium cannot make {env!r}: {error}") from error
    elif not isinstance(env, gymnasium.Env):
        raise TypeError(f"from_gymnasium takes one Gymnasium environment or its id, not {env!r}")
    elif options:
        raise TypeError(f"{', '.join(options)}: options go with an id, not a made environment")

    _require_table(env.unwrapped)
    return TabularMDP.from_outcomes(
        env.unwrapped.P,
        start=env.unwrapped.initial_state_distrib,
        max_episode_steps=min(_time_limits(env), default=None),
    )


def _require_table(env: Any) -> None:
    name = type(env).__name__
    if not hasattr(env, "P"):
        raise ValueError(f"{name} has no transition table P. Write it as a td.Env subclass")
    if getattr(env, "fickle_passenger", False):
        raise ValueError(f"{name}: the table does not describe fickle_passenger=True")
    for method in ("step", "reset"):
        if not getattr(env, method).__module__.startswith("gymnasium.envs.toy_text"):
            raise ValueError(
                f"{name} has a {method} of its own, which the table may not describe. "
                "If it does, use td.envs.TabularMDP.from_outcomes(env.unwrapped.P, start=...)"
            )


def _time_limits(env: Any) -> list[int]:
    """Return the limit of each TimeLimit wrapper, and refuse wrappers that may do more."""
    from gymnasium import wrappers

    onlookers = (
        wrappers.HumanRendering,
        wrappers.OrderEnforcing,
        wrappers.PassiveEnvChecker,
        wrappers.RecordEpisodeStatistics,
        wrappers.RecordVideo,
        wrappers.RenderCollection,
    )
    limits = []
    while env is not env.unwrapped:
        if type(env) is wrappers.TimeLimit:
            # `env.spec` would miss an inner limit, and is None for an environment made by hand.
            limits.append(env._max_episode_steps)
        elif type(env) not in onlookers:
            raise ValueError(f"the table does not describe the wrapper {type(env).__name__}")
        env = env.env
    return limits
