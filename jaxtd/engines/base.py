"""What a sweep asks of an engine: to advance many independent runs of one program."""

import abc
import dataclasses
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np


@dataclasses.dataclass(frozen=True, eq=False)
class Program:
    """Pure, unbatched JAX functions. Engines keep their compiled code with this object.

    `shared` is the same for all runs, `inputs` is a run's own and never changes, and `state`
    is a run's own and does. All three are pytrees of plain arrays.
    """

    start: Callable[[Any, Any], Any]
    """(shared, inputs) -> state"""
    running: Callable[[Any, Any, Any], Any]
    """(shared, inputs, state) -> bool"""
    step: Callable[[Any, Any, Any], Any]
    """(shared, inputs, state) -> state"""
    finish: Callable[[Any, Any, Any], Any]
    """(shared, inputs, state) -> outputs"""
    shared: Any
    """The `jax.ShapeDtypeStruct`s of `shared`."""
    inputs: Any
    """The `jax.ShapeDtypeStruct`s of one run's `inputs`."""
    milestones: Callable[[Any], Any] = lambda state: 0
    """A batch's state -> a count for each run. A kernel's audit seeks a step that raises it."""


class Work(NamedTuple):
    """The runs that an engine is wanted for. A kernel is checked on some of them."""

    runs: int
    shared: Any
    inputs: Callable[[np.ndarray], Any]
    """Gives the inputs of the runs with these numbers."""

    def sample(self, count: int) -> Any:
        """Return the inputs of `count` runs, evenly spread. They repeat if there are fewer."""
        return self.inputs(np.linspace(0, self.runs - 1, count).round().astype(int))


class Batch(Protocol):
    """Runs in progress, used by one thread. Arrays are NumPy, with a leading axis of runs."""

    def advance(self, shared: Any) -> bool:
        """Step the runs for a fraction of a second, and return whether any is still running.

        When it returns False, a call with other `shared` values may set them going again.
        """

    def state(self) -> Any:
        """Return the state of every run. It is valid until the next `advance`."""

    def finish(self, shared: Any) -> Any:
        """Return the outputs of every run."""


class Engine(abc.ABC):
    """A program compiled for one device. Safe to share between threads."""

    name: str
    """"kernel" or "xla"."""
    device: str
    """"cpu", or the model of the card."""
    spare: Engine | None = None
    """An engine that gives the same bits, and can take over if this one's device fails."""
    workers: int
    """How many batches are worth advancing at once, each on its own thread."""
    lanes: int
    """The fewest runs that fill one worker."""
    batch_runs: int
    """The most runs that are worth putting in one batch."""
    batch_bytes: int
    """The most memory to give one batch, unless `lanes` runs need more."""
    working_bytes = 0
    """What each run of a batch takes beside its state, for the arrays that it computes."""

    @abc.abstractmethod
    def batch(self, shared: Any, inputs: Any, state: Any | None = None) -> Batch:
        """Start a run for each row of `inputs`, or go on from a `state` saved earlier."""


def device_name(models: Iterable[str]) -> str:
    return "+".join(sorted(set(models)))


def size_in_bytes(shapes: Any) -> int:
    """Return the size of a pytree of arrays or their shapes."""
    return sum(x.size * np.dtype(x.dtype).itemsize for x in jax.tree.leaves(shapes))


def leaf_names(tree: Any) -> list[str]:
    """Return the path of each leaf, such as ".tally.steps"."""
    return [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(tree)]
