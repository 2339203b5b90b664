"""The arrays of a batch of runs, as a CPU kernel needs them."""

from typing import Any

import jax
import numpy as np

from jaxtd.kernel.back.cpu.kernel import CpuKernel
from jaxtd.kernel.back.cpu.zeros import aligned_zeros


class Rows:
    """Memory for `count` runs of a kernel. Per-run arrays have one spare row for idle lanes."""

    def __init__(
        self, kernel: CpuKernel, count: int, inputs: list[np.ndarray], state: Any = None
    ) -> None:
        """`inputs` and any `state` are leaves from `with_spare_row`. No state means zeros."""
        self.kernel, self.count, self.inputs = kernel, count, inputs
        traced = kernel.traced
        shapes, self._structure = jax.tree.flatten(traced.state)
        self.leaves = state or [aligned_zeros((count + 1, *x.shape), x.dtype) for x in shapes]
        self._own = {
            x: aligned_zeros((count * x.per_run + 1, x.size), x.dtype) if x.data is None else x.data
            for x in traced.buffers[traced.given :]
        }
        self._renewed = kernel.preparation.for_runs(count, [*inputs, *self.leaves])

    def run(self, shared: Any, queue: np.ndarray, ticks: int, width: int) -> np.ndarray:
        """Step the queued rows, and return those that are left."""
        leaves = jax.tree.leaves(shared)
        for buffer, values in self._renewed(leaves).items():
            self._own[buffer][: -1 if buffer.per_run else None] = values
        typed = zip(leaves, self.kernel.traced.buffers, strict=False)
        arrays = [np.ascontiguousarray(leaf, buffer.dtype) for leaf, buffer in typed]
        arrays += [*self.inputs, *self.leaves, *self._own.values()]
        return self.kernel.run(arrays, self.count, queue, ticks, width)

    def state(self) -> Any:
        return jax.tree.unflatten(self._structure, [leaf[:-1] for leaf in self.leaves])


def with_spare_row(tree: Any, shapes: Any) -> list[np.ndarray]:
    """Copy the leaves of a batch, adding a row of zeros to each."""
    copies = []
    for leaf, shape in zip(jax.tree.leaves(tree), jax.tree.leaves(shapes), strict=True):
        copies.append(aligned_zeros((len(leaf) + 1, *shape.shape), shape.dtype))
        copies[-1][:-1] = leaf
    return copies


def map_rows(kernel: CpuKernel, shared: Any, inputs: list[np.ndarray], width: int = 1) -> Rows:
    """Apply a kernel from `trace_map` to every row. The state is then (done, outputs)."""
    rows = Rows(kernel, len(inputs[0]) - 1, inputs)
    rows.run(shared, np.arange(rows.count), 2**62, width)
    return rows
