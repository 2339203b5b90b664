"""Gymnasium environments' action masks: where they are kept, and the forms that they take."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np


def mask_reader(env: Any, masks: bool) -> Callable[[Any, Any], Any]:
    """Return what copies a mask from where Gymnasium, RLlib or Stable-Baselines3 would look."""
    if not masks:
        return lambda observation, info: None
    method = env.get_wrapper_attr("action_masks") if env.has_wrapper_attr("action_masks") else None

    def read(observation: Any, info: Any) -> Any:
        mask = info.get("action_mask") if info else None
        if mask is None and isinstance(observation, dict):
            mask = observation.get("action_mask")
        if mask is None and method:
            mask = method()
        if mask is None:
            return None
        if isinstance(mask, tuple | list) and mask and not np.isscalar(mask[0]):
            return tuple(np.asarray(part).tolist() for part in mask)
        return np.asarray(mask).tolist()

    return read


def legal_flags(mask: Any, space: Any, count: int) -> list[bool]:
    """Return a flag for each of a space's `count` actions, or raise with what the mask needs."""
    if mask is None:
        return [True] * count
    flags, sizes = np.array(jax.tree.leaves(mask)), _sizes_of_parts(space)
    if not np.isin(flags, [0, 1]).all():
        raise ValueError("It must hold only 1 or True for legal actions, and 0 or False")
    if len(sizes) > 1 and len(flags) == sum(sizes) and _is_by_part(mask, sizes, count):
        parts = np.split(flags, np.cumsum(sizes[:-1]))
        flags = functools.reduce(np.multiply.outer, parts).ravel()
    if len(flags) != count or not flags.any():
        raise ValueError(f"It needs {count} flags, and one must be set until the episode ends")
    return flags.astype(bool).tolist()


def _is_by_part(mask: Any, sizes: list[int], count: int) -> bool:
    """Judge a mask that has a flag for each value of each part, and maybe so for each action."""
    if not np.isscalar(mask[0]):
        return isinstance(mask, tuple) and [*map(np.size, mask)] == sizes
    if sum(sizes) == count:
        raise ValueError(
            "That may be a flag for each action or for each value of each part. Give an array "
            f"shaped {tuple(sizes)} for the first, or a tuple of masks for the second"
        )
    return True


def _sizes_of_parts(space: Any) -> list[int]:
    from gymnasium import spaces

    if isinstance(space, spaces.MultiDiscrete):
        return space.nvec.ravel().tolist()
    if isinstance(space, spaces.Tuple) and all(isinstance(x, spaces.Discrete) for x in space):
        return [int(part.n) for part in space]
    return []
