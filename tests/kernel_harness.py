"""Run a JAX function on the kernel and on XLA, over generated inputs."""

import dataclasses

import jax
import numpy as np

from jaxtd.kernel.back.cpu.kernel import CpuKernel
from jaxtd.kernel.back.cpu.rows import Rows, map_rows, with_spare_row
from jaxtd.kernel.back.host import host_cpu
from jaxtd.kernel.front.program import trace_loop, trace_map

ROWS = 203


def shapes_of(batch):
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), batch)


def shaped_like(lanes, mask_registers):
    """The code of another CPU's shape, which LLVM then fits to this one."""
    return dataclasses.replace(host_cpu(), lanes=lanes, mask_registers=mask_registers)


def generate(dtype, *shape, seed=0):
    """Rows that mix edge values, small numbers and any bits. XLA flushes subnormals: none here."""
    rng, dtype, shape = np.random.default_rng(seed), np.dtype(dtype), (ROWS, *shape)
    if dtype.kind == "b":
        return rng.random(shape) < 0.5
    if dtype.kind == "f":
        edges = [
            0,
            -0.0,
            1,
            -1,
            0.5,
            -2.5,
            2,
            3,
            np.inf,
            -np.inf,
            np.nan,
            2.0**31,
            -(2.0**31),
            3e38,
        ]
        ordinary = rng.normal(0, 3, shape)
        wild = rng.normal(0, 1, shape) * 10 ** rng.uniform(-12, 12, shape)
    else:
        info = np.iinfo(dtype)
        edges = np.array([0, 1, info.bits - 1, info.bits, info.bits + 1, info.min, info.max], dtype)
        edges = np.append(edges, ~dtype.type(0))
        ordinary = rng.integers(-9, 10, shape).astype(dtype)
        wild = rng.integers(info.min, info.max, shape, dtype)
    kinds = [rng.choice(np.array(edges, dtype), shape), ordinary.astype(dtype), wild.astype(dtype)]
    return np.choose(rng.choice(3, shape, p=[0.45, 0.35, 0.2]), kinds)


def on_kernel(function, *batch, cpu=None):
    """Yield the function's results at one lane and at the full width."""
    traced = trace_map(lambda _, args: function(*args), (), shapes_of(batch))
    kernel = CpuKernel(traced, cpu or host_cpu())
    for width in (1, kernel.widths[-1]):
        yield map_rows(kernel, (), with_spare_row(batch, shapes_of(batch)), width).state()[1]


def assert_same(actual, expected, rtol=0.0):
    pairs = zip(jax.tree.leaves_with_path(actual), jax.tree.leaves(expected), strict=True)
    for (path, ours), theirs in pairs:
        assert ours.dtype == theirs.dtype
        if ours.dtype.kind == "f":
            subnormal = np.finfo(ours.dtype).tiny
            np.testing.assert_allclose(ours, theirs, rtol, subnormal, err_msg=str(path))
        else:
            np.testing.assert_array_equal(ours, theirs, err_msg=str(path))


def assert_matches_xla(function, *batch, rtol=0.0, cpu=None):
    expected = jax.jit(lambda *rows: jax.lax.map(lambda row: function(*row), rows))(*batch)
    for actual in on_kernel(function, *batch, cpu=cpu):
        assert_same(actual, expected, rtol)


def assert_loop_matches_xla(step, state, trips, cpu=None):
    """Apply `step(i, state)` a different number of times to each row, in place, in slices."""

    def reference(row):
        return jax.lax.fori_loop(np.int32(0), row[0], step, row[1])

    expected = jax.jit(lambda rows: jax.lax.map(reference, rows))((trips, state))
    counted = np.zeros_like(trips), state
    traced = trace_loop(
        lambda _, limit, now: now[0] < limit,
        lambda _, limit, now: (now[0] + 1, step(*now)),
        (),
        shapes_of(trips),
        shapes_of(counted),
    )
    kernel = CpuKernel(traced, cpu or host_cpu())
    for width in (1, kernel.widths[-1]):
        leaves = [with_spare_row(tree, shapes_of(tree)) for tree in (trips, counted)]
        rows, queue = Rows(kernel, len(trips), *leaves), np.arange(len(trips))
        while len(queue):
            queue = rows.run((), queue, 7, width)
        assert_same(rows.state()[1], expected)
    return traced
