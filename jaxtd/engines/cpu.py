"""The kernel engine on a CPU: one run per SIMD lane, one batch per core."""

import collections
import functools
import threading
import time
import warnings
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxtd.engines.audit.rehearsal import Audit
from jaxtd.engines.base import Batch, Program, Work, leaf_names, size_in_bytes
from jaxtd.engines.compiled import FIRST_TICKS, CompiledEngine, blaming_the_compiler, paced
from jaxtd.kernel import Miscompiled
from jaxtd.kernel.back.cpu.kernel import CpuKernel
from jaxtd.kernel.back.cpu.rows import Rows, map_rows, with_spare_row
from jaxtd.kernel.back.host import Cpu
from jaxtd.kernel.front.program import Lane, trace_loop, trace_map
from jaxtd.system.cores import usable_cores

SLICE_SECONDS = 0.02
WORTH_COMPILING_SECONDS = 0.1
"""A width is compiled and audited once others, standing in, have lost as long as that takes."""


class KernelEngine(CompiledEngine):
    """A program as machine code for a processor."""

    device = "cpu"
    batch_runs = 8192
    batch_bytes = 2**23

    def __init__(self, program: Program, cpu: Cpu) -> None:
        super().__init__()
        self.program, given = program, (program.shared, program.inputs)
        self.start = CpuKernel(trace_map(program.start, *given), cpu)
        self.state = self.start.traced.state[1]
        self.loop = CpuKernel(trace_loop(program.running, program.step, *given, self.state), cpu)
        self.run_bytes = size_in_bytes((program.inputs, self.state))
        self.lanes = self.loop.widths[-1]
        self.working_bytes = max(x.traced.working_bytes() for x in (self.start, self.loop))
        self.ticks_per_slice = FIRST_TICKS
        self.misfit_seconds: dict[int, float] = collections.defaultdict(float)
        self._trusted: dict[int, bool] = {}
        """The widths that have been audited, and whether each passed."""
        self._lock = threading.Lock()

        # Outputs that are simply parts of the state need no code and no copy.
        finish = jax.jit(program.finish).trace(program.shared, program.inputs, self.state)
        jaxpr = finish.jaxpr.jaxpr
        parts = {id(x): k for k, x in enumerate(jaxpr.invars[-len(jax.tree.leaves(self.state)) :])}
        self.parts = [parts.get(id(x)) for x in jaxpr.outvars]
        self.outputs = jax.tree.structure(finish.out_info)
        if None in self.parts:
            self.finish = CpuKernel(self.finish_lane, cpu)

    @property
    def workers(self) -> int:  # type: ignore[override]
        return usable_cores()

    @functools.cached_property
    def finish_lane(self) -> Lane:
        program = self.program
        own = program.inputs, self.state
        return trace_map(lambda shared, own: program.finish(shared, *own), program.shared, own)

    @functools.cached_property
    def audit(self) -> Audit:
        return Audit(self.program)

    def remarks(self) -> list[str]:
        """Return what a user would want to know about the cost of a step."""
        names, shapes = leaf_names(self.state), jax.tree.leaves(self.state)
        return [
            f"The kernel copies all {shapes[leaf].size:,} entries of {names[leaf].lstrip('.')}"
            f"{f' at {where}' if where else ''}, since its old values are needed after it has "
            "changed. Unless you mean to keep them all, read those you need before you change it"
            for leaf, where in self.loop.traced.copied.items()
        ]

    def sample(self, work: Work) -> Any:
        return work.inputs(self.audit.sample(work.runs))

    def check_for(self, runs: int) -> Callable[[Any, Any], None]:
        width = self._best_width(-(-runs // self.workers))
        self.start.code(1)
        self.loop.code(width)
        self._trusted.setdefault(width, True)  # If it is not, the whole engine is dropped.
        return functools.partial(self.audit.check_runs, self, functools.partial(self._leap, width))

    def batch(self, shared: Any, inputs: Any, state: Any | None = None) -> Batch:
        return KernelBatch(self, self._rows(shared, inputs, state), inputs)

    def leap(self, shared: Any, inputs: Any, state: Any, steps: int) -> Any:
        """Return the state after each run has taken up to so many steps, at an audited width."""
        width = max(width for width, passed in list(self._trusted.items()) if passed)
        return self._leap(width, shared, inputs, state, steps)

    def widths_for(
        self, queue: np.ndarray, shared: Any, inputs: Any, rows: Rows
    ) -> tuple[int, int]:
        """Return the best width for the `queue` of runs left in `rows`, and the one to use."""
        best = self._best_width(len(queue))
        if best not in self._trusted and (
            not self._trusted or self.misfit_seconds[best] > WORTH_COMPILING_SECONDS
        ):
            with self._lock:
                if best not in self._trusted:
                    chosen = queue[self.audit.sample(len(queue))]
                    sample = jax.tree.map(lambda leaf: leaf[chosen], (inputs, rows.state()))
                    self._trusted[best] = self._passes(best, shared, *sample)
        usable = [width for width, passed in list(self._trusted.items()) if passed]
        return best, min(usable, key=lambda width: max(width / best, best / width))

    def _best_width(self, runs: int) -> int:
        """Runs take turns in the lanes, so a width below their number wastes nothing."""
        wait = 2 * self.loop.cpu.lanes  # A step's chain of waits, in the time of so many lanes.
        return min(self.loop.widths, key=lambda width: (width + wait) / min(width, max(runs, 1)))

    def _passes(self, width: int, shared: Any, inputs: Any, state: Any) -> bool:
        """Audit a width that is first wanted during a sweep, which can go on without it."""
        try:
            with blaming_the_compiler():
                self.loop.code(width)
                self.audit.check_steps(functools.partial(self._leap, width), shared, inputs, state)
        except Miscompiled as error:
            if not self._trusted:
                raise
            warnings.warn(f"Keeping to other widths: at {width}, {error}", stacklevel=1)
            return False
        return True

    def _rows(self, shared: Any, inputs: Any, state: Any | None) -> Rows:
        own = with_spare_row(inputs, self.program.inputs)
        if state is None:
            leaves = map_rows(self.start, shared, own).leaves[1:]
        else:
            leaves = with_spare_row(state, self.state)
        return Rows(self.loop, len(own[0]) - 1, own, leaves)

    def _leap(self, width: int, shared: Any, inputs: Any, state: Any, steps: int) -> Any:
        rows = self._rows(shared, inputs, state)
        for first in range(0, rows.count, width):
            rows.run(shared, np.arange(first, min(first + width, rows.count)), steps, width)
        return rows.state()


class KernelBatch:
    """Runs that take turns in the lanes."""

    def __init__(self, engine: KernelEngine, rows: Rows, inputs: Any) -> None:
        self._engine, self._rows, self._inputs = engine, rows, inputs
        self._queue = np.arange(0)

    def advance(self, shared: Any) -> bool:
        engine = self._engine
        if not len(self._queue):
            self._queue = np.arange(self._rows.count)
        best, width = engine.widths_for(self._queue, shared, self._inputs, self._rows)
        ticks, began = engine.ticks_per_slice, time.perf_counter()
        self._queue = self._rows.run(shared, self._queue, ticks, width)
        elapsed = time.perf_counter() - began
        engine.misfit_seconds[best] += elapsed * (1 - min(width / best, best / width)) / 2
        if len(self._queue) or elapsed > SLICE_SECONDS:
            engine.ticks_per_slice = paced(ticks, elapsed, SLICE_SECONDS)
        return bool(len(self._queue))

    def state(self) -> Any:
        return self._rows.state()

    def finish(self, shared: Any) -> Any:
        engine, rows = self._engine, self._rows
        if None in engine.parts:
            return map_rows(engine.finish, shared, [*rows.inputs, *rows.leaves]).state()[1]
        return jax.tree.unflatten(
            engine.outputs, [rows.leaves[k][:-1] for k in engine.parts if k is not None]
        )
