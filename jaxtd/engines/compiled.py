"""What the kernel engines share: tracing a program, pacing it, and auditing it."""

import abc
import contextlib
import functools
import time
import zlib
from collections.abc import Iterator
from typing import Any

import jax

from jaxtd.engines.audit.rehearsal import Audit, Leap
from jaxtd.engines.base import Engine, Program, leaf_names
from jaxtd.kernel import Miscompiled, Unsupported
from jaxtd.kernel.front.program import Lane, trace_loop, trace_map
from jaxtd.system.forks import Forked

FIRST_TICKS = 16
AUDIT_SECONDS = 0.1
"""New values may reach new parts of a program, so they are audited until this much is spent."""


class CompiledEngine(Engine):
    """A program as kernels. Making one raises `Unsupported` if they cannot take it."""

    name = "kernel"

    def __init__(self, program: Program) -> None:
        self.program, given = program, (program.shared, program.inputs)
        self.start_lane = trace_map(program.start, *given)
        self.state = self.start_lane.state[1]
        self.loop_lane = trace_loop(program.running, program.step, *given, self.state)
        self._audited: set[tuple[int, ...]] = set()
        self._audit_seconds = 0.0

    def remarks(self) -> list[str]:
        """Return what a user would want to know about the cost of a step."""
        names, shapes = leaf_names(self.state), jax.tree.leaves(self.state)
        return [
            f"The kernel copies all {shapes[leaf].size:,} entries of {names[leaf].lstrip('.')}"
            f"{f' at {where}' if where else ''}, since its old values are needed after it has "
            "changed. Unless you mean to keep them all, read those you need before you change it"
            for leaf, where in self.loop_lane.copied.items()
        ]

    def finish_lane(self) -> Lane:
        program = self.program
        own = program.inputs, self.state
        return trace_map(lambda shared, own: program.finish(shared, *own), program.shared, own)

    @functools.cached_property
    def audit(self) -> Audit:
        return Audit(self.program)

    @abc.abstractmethod
    def leap_for(self, runs: int) -> Leap:
        """Compile the code that a sweep of so many runs will begin with, and return its leap."""

    def verify(self, shared: Any, inputs: Any, runs: int) -> None:
        """Raise `Miscompiled` if the kernel is wrong on `inputs`, a sample of `runs` runs."""
        if self._audit_seconds > AUDIT_SECONDS:
            return
        values = tuple(zlib.crc32(x.tobytes()) for x in jax.tree.leaves((shared, inputs)))
        if values not in self._audited:
            leap, began = self.leap_for(runs), time.perf_counter()
            self.audit.check_runs(self, leap, shared, inputs)
            self._audit_seconds += time.perf_counter() - began
            self._audited.add(values)


@contextlib.contextmanager
def blaming_the_compiler() -> Iterator[None]:
    """A program has been traced before it is compiled, so no error in here is the user's."""
    try:
        yield
    except (Unsupported, Miscompiled, Forked, MemoryError):
        raise
    except Exception as error:
        raise Miscompiled(f"{type(error).__name__}: {error}") from error


def paced(ticks: int, took: float, wanted: float) -> int:
    """Return the ticks that should take `wanted` seconds, given what `ticks` of them `took`."""
    return max(1, int(ticks * min(8, wanted / took)))
