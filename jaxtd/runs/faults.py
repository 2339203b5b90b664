"""Why a run stops before its time, and how to say so."""

import enum
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxtd.features.base import features_of
from jaxtd.runs.budget import EPISODE_GUARD, MAX_STEPS
from jaxtd.schedules import may_leave_range


class Fault(enum.IntEnum):
    """The numbers are part of the checkpoint format."""

    NONE = 0
    ENDLESS_EPISODE = 1
    ILLEGAL_ACTION = 2
    NON_FINITE_VALUE = 3
    NO_LEGAL_ACTION = 4
    STATE_OUT_OF_RANGE = 5
    NON_FINITE_REWARD = 6
    REWARD_OVERFLOW = 7
    OUT_OF_STEPS = 8

    @property
    def label(self) -> str:
        """The cause as a result's `failure` gives it."""
        return self.name.lower().replace("non_", "non-").replace("_", " ") if self else ""


_CAUSES = {
    Fault.NONE: "",
    Fault.ENDLESS_EPISODE: (
        f"an episode reached {EPISODE_GUARD:,} steps without ending. "
        "Set max_episode_steps, or give a budget of steps"
    ),
    Fault.ILLEGAL_ACTION: "the agent chose an action that is illegal or out of range",
    Fault.NON_FINITE_VALUE: "a value in the agent's table is not finite",
    Fault.NO_LEGAL_ACTION: "a state that is not terminal has no legal action",
    Fault.STATE_OUT_OF_RANGE: (
        "a state's index is out of range: it must be below num_states (or a FiniteEnv's start "
        "probabilities are negative or do not sum to 1)"
    ),
    Fault.NON_FINITE_REWARD: (
        "the environment gave a reward that is not finite (or a FiniteEnv's probabilities are "
        "negative or do not sum to 1)"
    ),
    Fault.REWARD_OVERFLOW: "a sum of rewards overflowed, and is not finite. Scale the rewards down",
    Fault.OUT_OF_STEPS: (
        f"the run reached {MAX_STEPS:,} steps, the most one can take, with episodes to go"
    ),
}


def cause(fault: int, agent: Any, observe: Callable[[], Any] = lambda: None) -> str:
    """Return what went wrong, in words. `observe` gives the run's last observation, if it can."""
    if fault in (Fault.ILLEGAL_ACTION, Fault.NON_FINITE_VALUE) and may_leave_range(agent):
        return f"{_CAUSES[Fault(fault)]}, or a schedule left its range, which for α and ε is 0 to 1"
    if fault == Fault.STATE_OUT_OF_RANGE and (features := features_of(agent)):
        why = features._why_outside(observe())
        return (
            f"an observation is outside the range of the {type(features).__name__}"
            f"{f' ({why})' if why else ''}, or a row is past num_states. Widen that range, or "
            "clip in the environment's observe"
        )
    if fault == Fault.NON_FINITE_VALUE and features_of(agent):
        return "a weight is not finite. Divide α by the number of active features, such as tilings"
    return _CAUSES[Fault(fault)]


def first_of(faults: dict[Fault, Any]) -> Array:
    """Return the code of the first fault that is found, or 0."""
    code = jnp.int32(Fault.NONE)
    for fault, found in reversed(faults.items()):
        code = jnp.where(found, int(fault), code)
    return code
