"""The exact dynamics of a finite problem, as the solvers take them, and their checks."""

from typing import Any, NamedTuple

import numpy as np

from jaxtd.core.fields import require_count

TOLERANCE = 1e-5
"""How far from 1 probabilities may sum. It allows for float32."""

MAX_OUTCOMES = 2**28
"""The most entries in a table shaped (state, action, outcome)."""


class Model(NamedTuple):
    """Outcome lists. The first four arrays are shaped (state, action, outcome).

    Short lists are padded with outcomes of probability 0. Two outcomes may share a next
    state. `next_state` means nothing where `terminated` is set.
    """

    probability: np.ndarray
    next_state: np.ndarray
    reward: np.ndarray
    """The mean, where the reward is random."""
    terminated: np.ndarray
    start: np.ndarray
    """The probability of starting in each state."""
    legal: np.ndarray
    """Booleans shaped (state, action)."""


def checked_model(model: Model) -> Model:
    """Return a copy with full shapes and standard dtypes, or raise if it is not an MDP.

    `start` may be one state, and `legal` None for every action that has an outcome.
    `next_state`, `reward` and `terminated` may have axes of length 1, or be one value.
    """
    probability = as_numbers("probability", model.probability)
    shape = probability.shape
    if len(shape) != 3 or 0 in shape:
        raise ValueError(f"probability must be shaped (state, action, outcome), not {shape}")
    next_state = _expanded("next_state", model.next_state, shape)
    reward = _expanded("reward", model.reward, shape)
    terminated = as_flags("terminated", model.terminated, shape)
    listed = (probability != 0).any(-1)
    legal = listed if model.legal is None else as_flags("legal", model.legal, shape[:2])

    probability = np.where(legal[..., None], probability, 0)
    _refuse(~(probability >= 0), "a probability is {}", probability)
    total = probability.sum(-1)
    _refuse(legal & (abs(total - 1) > TOLERANCE), "the probabilities sum to {}, not 1", total)
    possible = probability > 0
    _refuse(possible & ~(abs(reward) <= np.finfo(np.float32).max), "a reward is {}", reward)

    exists = (next_state >= 0) & (next_state < shape[0]) & (next_state == np.floor(next_state))
    goes_on = possible & ~terminated
    _refuse(goes_on & ~exists, f"next state {{}} is not one of 0 to {shape[0] - 1}", next_state)
    next_state = np.where(exists, next_state, 0).astype(np.int32)
    stuck = ~legal.any(-1)
    _refuse(
        goes_on & stuck[next_state],
        "next state {} has no legal action. Give it one, or end the episode on entering it",
        next_state,
    )
    start = start_probabilities(model.start, shape[0])
    for state in np.flatnonzero(stuck & (start > 0))[:1]:
        raise ValueError(f"start: state {state} has no legal action")
    probability /= np.where(legal, total, 1)[..., None]
    parts = probability, next_state, np.where(possible, reward, 0), terminated, start, legal
    return Model(*map(np.ascontiguousarray, parts))


def require_room(shape: tuple[int, ...]) -> None:
    if np.prod(shape, dtype=float) > MAX_OUTCOMES:
        raise ValueError(
            f"a table of {shape} states, actions and outcomes has over {MAX_OUTCOMES:,} entries. "
            "Each action takes the room of the one with the most outcomes"
        )


def as_numbers(name: str, values: Any) -> np.ndarray:
    """Return `values` in float64, or raise unless they are a regular array of numbers."""
    try:
        return np.asarray(values).astype(np.float64, casting="same_kind", copy=False)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must be a regular array of numbers") from error


def as_flags(name: str, values: Any, shape: tuple[int, ...]) -> np.ndarray:
    """Return `values` as booleans of this shape."""
    flags = _expanded(name, values, shape)
    if ((flags != 0) & (flags != 1)).any():
        raise ValueError(f"{name} must hold only True and False")
    return flags != 0


def _expanded(name: str, values: Any, shape: tuple[int, ...]) -> np.ndarray:
    given = as_numbers(name, values)
    # Missing axes are refused, since NumPy would take (state, action) for (action, outcome).
    fits = all(size in (1, full) for size, full in zip(given.shape, shape, strict=False))
    if given.ndim not in (0, len(shape)) or not fits:
        raise ValueError(f"{name} must be shaped {shape}, not {given.shape}")
    return np.broadcast_to(given, shape)


def start_probabilities(start: Any, num_states: int) -> np.ndarray:
    """Return one probability per state, from those or from one state."""
    given = as_numbers("start", start)
    if given.ndim == 0:
        state = require_count("start", np.asarray(start).item(), 0, num_states - 1)
        return (np.arange(num_states) == state).astype(np.float64)
    if given.shape != (num_states,) or not (given >= 0).all():
        raise ValueError(f"start must be one state, or {num_states} probabilities, one per state")
    if abs(given.sum() - 1) > TOLERANCE:
        raise ValueError(f"start: the probabilities sum to {given.sum():.10g}, not 1")
    return given / given.sum()


def _refuse(wrong: np.ndarray, message: str, values: np.ndarray) -> None:
    if wrong.any():
        where = np.unravel_index(wrong.argmax(), wrong.shape)
        found = message.format(f"{values[where]:.10g}")
        raise ValueError(f"state {where[0]}, action {where[1]}: {found}")
