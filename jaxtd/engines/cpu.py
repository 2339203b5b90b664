"""The kernel engine on a CPU: one run per SIMD lane, one batch per core."""

import collections
import functools
import time
from typing import Any

import jax
import numpy as np

from jaxtd.engines.base import Batch, Engine, Program
from jaxtd.kernel.back.cpu.rows import Rows, map_rows, with_spare_row
from jaxtd.kernel.back.cpu.source import CpuKernel
from jaxtd.kernel.back.host import host_cpu
from jaxtd.kernel.front.program import trace_loop, trace_map
from jaxtd.system.cores import usable_cores

SLICE_SECONDS = 0.02
WORTH_COMPILING_SECONDS = 0.05
"""A width is compiled once others have stood in for it this long, which is what that takes."""


class KernelEngine(Engine):
    """A program as machine code. Raises `Unsupported` if the kernel cannot take it."""

    name = "kernel"
    batch_runs = 8192
    batch_bytes = 2**23

    def __init__(self, program: Program) -> None:
        self.program, cpu = program, host_cpu()
        shared, inputs = program.shared, program.inputs
        self.start = CpuKernel(trace_map(program.start, shared, inputs), cpu)
        self.state = self.start.traced.state[1]
        self.loop = CpuKernel(
            trace_loop(program.running, program.step, shared, inputs, self.state), cpu
        )
        self.lanes = self.loop.widths[-1]
        self.ticks_per_slice = 16
        self.misfit_seconds: dict[int, float] = collections.defaultdict(float)

        # Outputs that are simply parts of the state need no code and no copy.
        finish = jax.jit(program.finish).trace(shared, inputs, self.state)
        jaxpr = finish.jaxpr.jaxpr
        parts = {id(x): k for k, x in enumerate(jaxpr.invars[-len(jax.tree.leaves(self.state)) :])}
        self.parts = [parts.get(id(x)) for x in jaxpr.outvars]
        self.outputs = jax.tree.structure(finish.out_info)
        if None in self.parts:
            traced = trace_map(lambda s, own: program.finish(s, *own), shared, (inputs, self.state))
            self.finish = CpuKernel(traced, cpu)

    @property
    def workers(self) -> int:  # type: ignore[override]
        return usable_cores()

    def batch(self, shared: Any, inputs: Any, state: Any | None = None) -> Batch:
        own = with_spare_row(inputs, self.program.inputs)
        if state is None:
            leaves = map_rows(self.start, shared, own).leaves[1:]
        else:
            leaves = with_spare_row(state, self.state)
        return KernelBatch(self, Rows(self.loop, len(own[0]) - 1, own, leaves))


class KernelBatch:
    """Runs that take turns in the lanes."""

    def __init__(self, engine: KernelEngine, rows: Rows) -> None:
        self._engine, self._rows = engine, rows
        self._queue = np.arange(0)

    def advance(self, shared: Any) -> bool:
        engine = self._engine
        if not len(self._queue):
            self._queue = np.arange(self._rows.count)
        best, width = self._widths()
        engine.loop.code(width)
        ticks, began = engine.ticks_per_slice, time.perf_counter()
        self._queue = self._rows.run(shared, self._queue, ticks, width)
        elapsed = time.perf_counter() - began
        engine.misfit_seconds[best] += elapsed * (width != best)
        if len(self._queue) or elapsed > SLICE_SECONDS:
            engine.ticks_per_slice = max(1, int(ticks * min(8, SLICE_SECONDS / elapsed)))
        return bool(len(self._queue))

    def _widths(self) -> tuple[int, int]:
        """Return the best width for the runs that are left, and the one to use."""
        loop, runs = self._engine.loop, len(self._queue)
        best = next((width for width in loop.widths if width >= runs), loop.widths[-1])
        if not loop.compiled or self._engine.misfit_seconds[best] > WORTH_COMPILING_SECONDS:
            return best, best
        return best, min(list(loop.compiled), key=functools.partial(_distance, best))

    def state(self) -> Any:
        return self._rows.state()

    def finish(self, shared: Any) -> Any:
        engine, rows = self._engine, self._rows
        if None in engine.parts:
            return map_rows(engine.finish, shared, [*rows.inputs, *rows.leaves]).state()[1]
        return jax.tree.unflatten(
            engine.outputs, [rows.leaves[k][:-1] for k in engine.parts if k is not None]
        )


def _distance(a: int, b: int) -> float:
    return max(a / b, b / a)
