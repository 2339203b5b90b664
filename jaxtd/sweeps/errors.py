"""How a sweep ends early, with the runs that had finished, or cannot begin."""

import functools
from collections.abc import Sequence
from typing import Any


class _Stopped(BaseException):
    def __init__(self, message: str, results: Any = None) -> None:
        """`results` may be a function: filling gigabytes with NaN must not hold up Ctrl-C."""
        super().__init__(message)
        self._results = results

    @functools.cached_property
    def results(self) -> Any:
        """The dataset so far. Unfinished runs are NaN, and False in its `finished`."""
        return self._results() if callable(self._results) else self._results

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (*self.args, self.results)


class SweepError(_Stopped, RuntimeError):
    """A run, the checkpoint or another host failed. `.results` is the dataset so far."""


class SweepInterrupted(_Stopped, KeyboardInterrupt):
    """Ctrl-C stopped a sweep. `.results` is the dataset so far."""


class OutdatedCheckpoint(SweepError, ValueError):
    """This code cannot go on from a checkpoint. `.results` has the runs that it holds."""


class ForeignCheckpoint(ValueError):
    """A checkpoint belongs to a different sweep. `.differences` names the parts that differ."""

    def __init__(self, message: str, differences: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.differences = tuple(differences)
