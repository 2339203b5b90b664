"""The state of one run, and what each of its steps shows to the recorder."""

from typing import Any, NamedTuple

from jax import Array

from jaxtd.core import Transition
from jaxtd.core.sums import Sum
from jaxtd.runs.streams import Streams


class Episode(NamedTuple):
    """An episode as a recording function sees it: just ended, or under way on a step clock."""

    values: Array
    """The agent's Q or V, or its weights."""
    total_reward: Array
    length: Array
    number: Array
    """Counted from 0."""
    terminated: Array
    """False if the time limit ended it, or it is under way."""
    final_state: Any
    td_error: Array
    """The mean over the episode's steps, or on a step clock over the window's."""
    abs_td_error: Array
    memory: Any


class Limits(NamedTuple):
    """Where to stop, and when to record. These are int32 values, so they compile nothing."""

    steps: Array
    episodes: Array
    episode_steps: Array
    """The time limit if the task has one, and the guard otherwise."""
    every: Array
    first_point: Array
    """The number of the point that goes first in the record buffers."""


class Tally(NamedTuple):
    """What every run counts."""

    steps: Array
    episodes: Array
    truncations: Array
    episode_length: Array
    reward: Sum
    ended_reward: Sum
    """What `reward` was when the latest episode ended."""


class Run(NamedTuple):
    """All that changes during a run."""

    streams: Streams
    state: Any
    row: Any
    """The state's index or features, unless the state is that itself."""
    action: Array
    memory: Any
    tally: Tally
    fault: Array
    notes: dict[str, Any]
    """What the recorder keeps between points."""
    records: dict[str, Array]
    """The recorded points, each with a leading axis of slots."""


class Moment(NamedTuple):
    """A step that has just been taken and learned from."""

    transition: Transition
    outcome: Any
    """The environment's state, before any reset."""
    memory: Any
    target: Array
    td_error: Array
    new_value: Array
    tally: Tally
    """This step included. `episode_length` has not gone back to 0."""
    streams: Streams

    @property
    def ended(self) -> Array:
        return self.transition.terminated | self.transition.truncated
