"""What the kernel engines share: pacing their slices, and rationing their checks."""

import abc
import contextlib
import time
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import jax

from jaxtd.engines.base import Engine, Work
from jaxtd.kernel import Miscompiled, Unsupported
from jaxtd.system.forks import Forked

FIRST_TICKS = 16
AUDIT_SECONDS = 0.1
"""New values may reach new parts of a program, so they are audited until this much is spent."""


class CompiledEngine(Engine):
    """A program as kernels. Making one raises `Unsupported` if they cannot take it."""

    name = "kernel"

    def __init__(self) -> None:
        self._audited: set[tuple[int, ...]] = set()
        self._audit_seconds = 0.0

    @abc.abstractmethod
    def sample(self, work: Work) -> Any:
        """Return the inputs of the runs to check."""

    @abc.abstractmethod
    def check_for(self, runs: int) -> Callable[[Any, Any], None]:
        """Compile what so many runs will begin with, and return its check of (shared, inputs)."""

    def verify(self, work: Work) -> None:
        """Raise `Miscompiled` if the kernel is wrong on a sample of the runs."""
        if self._audit_seconds > AUDIT_SECONDS:
            return
        given = work.shared, self.sample(work)
        values = tuple(zlib.crc32(x.tobytes()) for x in jax.tree.leaves(given))
        if values not in self._audited:
            check, began = self.check_for(work.runs), time.perf_counter()
            check(*given)
            self._audit_seconds += time.perf_counter() - began
            self._audited.add(values)


@contextlib.contextmanager
def blaming_the_compiler() -> Iterator[None]:
    """A program has been traced before it is compiled, so no error in here is the user's."""
    try:
        yield
    except Unsupported, Miscompiled, Forked, MemoryError:
        raise
    except Exception as error:
        raise Miscompiled(f"{type(error).__name__}: {error}") from error


def paced(ticks: int, took: float, wanted: float) -> int:
    """Return the ticks that should take `wanted` seconds, given what `ticks` of them `took`."""
    return max(1, int(ticks * min(8, wanted / took)))
