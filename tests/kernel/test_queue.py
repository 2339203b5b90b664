"""How runs wait for the lanes of a CPU."""

import numpy as np
import pytest
from kernel_harness import shapes_of

from jaxtd.kernel.back.cpu.kernel import CpuKernel
from jaxtd.kernel.back.cpu.rows import Rows, with_spare_row
from jaxtd.kernel.back.host import host_cpu
from jaxtd.kernel.front.program import trace_loop

WIDTH, BINS = 4, 50


def counted(_, limit, state):
    steps, bins = state
    return steps + 1, bins.at[steps % BINS].add(1)


def blank(runs):
    return np.zeros(runs, np.int32), np.zeros((runs, BINS), np.int32)


@pytest.fixture(scope="module")
def kernel():
    shapes = shapes_of(blank(1))
    traced = trace_loop(lambda _, limit, state: state[0] < limit, counted, (), shapes[0], shapes)
    return CpuKernel(traced, host_cpu())


def rows_of(kernel, limits):
    trees = np.int32(limits), blank(len(limits))
    return Rows(kernel, len(limits), *(with_spare_row(x, shapes_of(x)) for x in trees))


def test_the_last_runs_take_turns(kernel):
    # One after another, the ninth would end at tick 60,000. With no lane idle, all end at 45,000.
    rows = rows_of(kernel, [20_000] * 9)
    assert len(rows.run((), np.arange(9), 47_000, WIDTH)) == 0
    assert (rows.state()[1] == 400).all()


def test_runs_that_waited_go_first(kernel):
    rows = rows_of(kernel, [3, 100, 100, 100, 100, 100, 100])
    assert rows.run((), np.arange(7), 10, WIDTH).tolist() == [5, 6, 4, 1, 2, 3]
    assert rows.state()[0].tolist() == [3, 10, 10, 10, 7, 0, 0]


@pytest.mark.parametrize("ticks", [1, 1_074, 5_000, 10**6])
@pytest.mark.parametrize("runs", [1, 5, 7, 8, 13])
def test_no_run_is_lost_or_stepped_twice(kernel, runs, ticks):
    limits = np.random.default_rng(runs).integers(0, min(8 * ticks, 200), runs) * BINS
    rows, queue = rows_of(kernel, limits), np.arange(runs)
    while len(queue):
        queue = rows.run((), queue, ticks, WIDTH)
        assert len(set(queue)) == len(queue)
    steps, bins = rows.state()
    assert (steps == limits).all() and (bins == limits[:, None] // BINS).all()
