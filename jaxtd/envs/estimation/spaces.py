"""Gymnasium's observations as keys of a dict, and its actions as a list."""

import itertools
import math
import numbers
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

MOST_ACTIONS = 10_000
MOST_DECLARED_ROWS = 10**6
"""A larger `Discrete` space gets rows only for the observations that occur."""


def key_of(observation: Any) -> Hashable:
    """Return a snapshot that is equal for equal numbers, whatever their types and containers."""
    kind = type(observation)
    if kind is int:
        return observation
    if kind is np.ndarray and observation.ndim == 1:
        return tuple(observation.tolist())
    if isinstance(observation, tuple | list):
        return tuple([part if type(part) is int else key_of(part) for part in observation])
    if hasattr(observation, "tolist"):
        return key_of(observation.tolist())
    if isinstance(observation, Mapping):
        return tuple([key_of(observation[name]) for name in sorted(observation)])
    return observation


def is_discrete(key: Hashable) -> bool:
    """Return whether a key holds only words and whole numbers, of which 3.0 is one."""
    if isinstance(key, tuple):
        return all(map(is_discrete, key))
    return isinstance(key, int | str | None) or (isinstance(key, numbers.Real) and key % 1 == 0)


def in_row_order(keys: Sequence[Hashable], space: Any) -> list[Any]:
    """Return the values of a `Discrete` space, seen or not, and then the other keys, sorted."""
    from gymnasium import spaces

    declared = []
    if isinstance(space, spaces.Discrete) and space.n <= MOST_DECLARED_ROWS:
        declared = _values(space)
    known = set(declared)
    others = [key for key in keys if key not in known]
    others.sort(key=lambda key: [(isinstance(x, str), x) for x in jax.tree.leaves(key)])
    return declared + others


def actions_of(space: Any) -> list[Any]:
    """Return every action of a space, in the form that `step` takes."""
    from gymnasium import spaces

    if isinstance(space, spaces.Discrete):
        _require_few(int(space.n))
        return _values(space)
    if isinstance(space, spaces.Tuple):
        return _product([actions_of(part) for part in space])
    if isinstance(space, spaces.Dict):
        choices = _product([actions_of(part) for part in space.values()])
        return [dict(zip(space.keys(), choice, strict=True)) for choice in choices]
    if isinstance(space, spaces.MultiDiscrete):
        low, high = space.start, space.start + space.nvec - 1
    elif isinstance(space, spaces.MultiBinary):
        low, high = np.zeros(space.shape, int), np.ones(space.shape, int)
    elif isinstance(space, spaces.Box) and space.dtype.kind != "f" and space.is_bounded():
        low, high = space.low, space.high
    else:
        raise ValueError(
            f"estimate needs discrete actions, not {space}. Choose a few with a "
            "gymnasium.ActionWrapper, such as gymnasium.wrappers.DiscretizeAction"
        )
    ranges = [range(int(a), int(b) + 1) for a, b in zip(low.flat, high.flat, strict=True)]
    return [np.array(choice, space.dtype).reshape(low.shape) for choice in _product(ranges)]


def _values(space: Any) -> list[int]:
    return list(range(int(space.start), int(space.start) + int(space.n)))


def _product(parts: Sequence[Sequence[Any]]) -> list[tuple[Any, ...]]:
    _require_few(math.prod(map(len, parts)))
    return list(itertools.product(*parts))


def _require_few(count: int) -> None:
    if count > MOST_ACTIONS:
        raise ValueError(
            f"estimate takes up to {MOST_ACTIONS:,} actions, not {count:,}. Choose fewer with a "
            "gymnasium.ActionWrapper"
        )
