"""How a sweep ends early. Both exceptions carry the runs that had finished."""

from typing import Any


class SweepError(RuntimeError):
    """A run, the checkpoint or another host failed.

    `results` is the dataset so far: unfinished runs are NaN, and False in its `finished`.
    """

    def __init__(self, message: str, results: Any = None) -> None:
        super().__init__(message)
        self.results = results


class SweepInterrupted(KeyboardInterrupt):
    """Ctrl-C stopped a sweep. `results` is as for `SweepError`."""

    def __init__(self, message: str, results: Any = None) -> None:
        super().__init__(message)
        self.results = results
