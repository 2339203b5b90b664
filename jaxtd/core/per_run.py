"""An environment for each run."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

from jaxtd.core.interface import Env


@dataclasses.dataclass(frozen=True)
class PerRun:
    """Made by `per_run`."""

    make: Callable[[int], Env]

    @functools.cached_property
    def make_once(self) -> Callable[[int], Env]:
        """Every agent must meet the same environment, even if `make` draws it at random."""
        return functools.cache(self.make)


def per_run(make: Callable[[int], Env]) -> Any:
    """Put the run with id r in the environment `make(r)`.

    Intervals over runs then cover the choice of environment too, and agents stay paired.
    """
    if not callable(make):
        raise TypeError(f"per_run takes a function from a run's id to a td.Env, not {make!r}")
    return PerRun(make)
