"""The state of one run, and what it reports."""

import enum
from typing import Any, NamedTuple

from jax import Array

from jaxtd.runs.streams import Streams

MAX_STEPS = 2**31 - 1
"""The most steps that one run can take."""

EPISODE_GUARD = 10**7
"""With an episode budget and no time limit, an episode of this length is a fault."""


class Fault(enum.IntEnum):
    """Why a run stopped early."""

    NONE = 0
    ENDLESS_EPISODE = 1
    ILLEGAL_ACTION = 2
    NON_FINITE_VALUE = 3
    NO_LEGAL_ACTION = 4
    STATE_OUT_OF_RANGE = 5
    NON_FINITE_REWARD = 6


class Sum(NamedTuple):
    """A compensated float32 sum, worth `high + low`."""

    high: Array
    low: Array

    def add(self, term: Array) -> "Sum":
        term = term + self.low
        high = self.high + term
        return Sum(high, term - (high - self.high))


class Episode(NamedTuple):
    """An episode that has just ended, as a recording function sees it."""

    values: Array
    """The agent's Q or V."""
    total_reward: Array
    length: Array
    number: Array
    """Counted from 0."""
    terminated: Array
    """False if the time limit ended it."""
    final_state: Any
    td_error: Array
    """The mean over the episode's steps."""
    abs_td_error: Array
    memory: Any


class Moment(NamedTuple):
    """One step of a run, as a replay lists it."""

    episode: Array
    state: Array
    action: Array
    reward: Array
    next_state: Array
    terminated: Array
    truncated: Array
    target: Array
    td_error: Array
    new_value: Array


class Limits(NamedTuple):
    """Where to stop. These are int32 values, so changing them compiles nothing."""

    steps: Array
    episodes: Array
    episode_steps: Array
    """The time limit if the task has one, and the guard otherwise."""
    first_slot: Array
    """The number of the episode, or step, that goes first in the record buffers."""


class Run(NamedTuple):
    """All that changes during a run."""

    streams: Streams
    state: Any
    action: Array
    memory: Any
    steps: Array
    episodes: Array
    truncations: Array
    total_reward: Sum
    """Over the episodes that have ended."""
    episode_reward: Sum
    episode_length: Array
    episode_errors: tuple[Array, ...]
    """Sums of the TD error and of its size, if the task tracks them."""
    fault: Array
    records: Any
    """What the task records, each leaf with a leading axis of slots."""
