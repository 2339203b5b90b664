"""Tables changed in place, step after step, against XLA."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from kernel_harness import (
    ROWS,
    assert_loop_matches_xla,
    assert_same,
    generate,
    shaped_like,
    shapes_of,
)

from jaxtd.kernel.back.cpu.kernel import CpuKernel
from jaxtd.kernel.back.cpu.rows import map_rows, with_spare_row
from jaxtd.kernel.back.host import host_cpu
from jaxtd.kernel.front.program import trace_map
from jaxtd.kernel.middle.nodes import everything, walk
from scripts.fuzzing.processors import PROCESSORS, X86, assembly

TRIPS = np.random.default_rng(0).integers(0, 12, ROWS, np.int32)


def spread(k, table):
    return table.at[table[k, 0] % len(table), k % 4].add(table[k + 1].sum())


def sparse(i, a, b):
    a = spread(i, a)
    return a, b.at[a[i, 1] % 50].set(a[b[i, 2] % len(a)])


def branched(i, a, b):
    a = lax.switch(a[i, 0] % 3, [lambda: a, lambda: spread(i, a), lambda: a.at[i].set(b[i])])
    return a, jnp.where(a[i, 1] > 0, b.at[i, 1].add(3), b.at[i, 2].set(a[0, 0]))


def looped(i, a, b):
    a = lax.fori_loop(0, b[i, 0] % 4, spread, a.at[i, 0].add(1))
    return a, b.at[i].add(a[i])


def looped_in_a_branch(i, a, b):
    def work():
        return lax.fori_loop(0, i, spread, a.at[i, 3].add(5)).at[0, 0].add(1)

    return lax.cond(b[i, 0] > 0, work, lambda: a.at[1, 1].add(2)), b


def loops_in_both_branches(i, a, b):
    branches = [lambda k=k: lax.fori_loop(k, i, spread, a) for k in (0, 2)]
    return lax.cond(b[i, 0] > 0, *branches), b


def old_values_after_a_loop(i, a, b):
    new = lax.fori_loop(0, i, spread, a)
    return new, b.at[i].set(a[new[i, 0] % len(a)])


def old_values_inside_a_loop(i, a, b):
    return lax.fori_loop(0, i, lambda k, new: new.at[k + 1].set(a[k]), a), b


def loop_on_a_copy_in_a_loop(i, a, b):
    def inner(k, total):
        return total + lax.fori_loop(0, k, spread, a)[k].sum()

    return a, b.at[i, 0].set(lax.fori_loop(0, i, inner, 0))


def loop_on_a_copy_of_what_is_kept(i, a, b):
    a = a.at[i, 0].add(1)
    return a, b.at[i, 0].set(lax.fori_loop(0, 20, spread, a)[1, 1])


def loop_on_a_copy_of_what_is_unchanged(i, a, b):
    return a, b.at[i, 0].set(lax.fori_loop(0, i, spread, a)[1, 1])


def loop_that_writes_one_place(i, a, b):
    return lax.fori_loop(0, 20, lambda k, a: a.at[jnp.clip(i, 0, 2), 1].set(k), a), b


def dense(i, a, b):
    b = (b // 2).at[i, 1].add(9)
    return a + b * a[i, 0], b


def dense_and_shifted(i, a, b):
    return a[::-1] + 1, jnp.roll(b, i, 0)


def swapped(i, a, b):
    return b, a.at[i, 0].add(1)


def dense_in_a_branch(i, a, b):
    a = spread(i, a)
    return lax.cond(a[i, 0] > 0, lambda: a[::-1] - a.max(), lambda: a), b


def many_writes(i, a, b):
    return a.at[b.ravel() % len(a), i % 4].add(1), b


def each_reads_the_other(i, a, b):
    return a + b, a - 3 * b


def one_reads_the_other_shifted(i, a, b):
    return a + b[::-1], a - b


def cleared_then_written(i, a, b):
    return jnp.where(a[i, 0] > 0, 0, a).at[i, 1].add(b[i, 1]), b


def painted(i, a, b):
    def paint(x):
        return jnp.full_like(a, x).at[b[:6, 0] % len(a), x % 4].set(i)

    return lax.cond(b[i, 1] > 0, lambda: paint(i), lambda: paint(a[0, 0])), b + paint(3).sum(0)


def smoothed(i, a, b):
    for _ in range(6):
        a = (jnp.roll(a, 1, 0) + jnp.roll(a, -1, 1) * 3 + a[::-1]) % 1009
    return a, b - b.max(1, keepdims=True) + a.sum(0)


def seldom_read_whole(i, a, b):
    a = spread(i, a)
    return a, lax.cond(a[i, 0] % 5 == 0, lambda: b.at[i, 0].set((a * a).sum()), lambda: b)


def read_whole_and_dropped(i, a, b):
    tried = spread(i, a)
    b = lax.cond(a[i, 0] > 0, lambda: b.at[i, 0].set((tried * 3).sum()), lambda: b)
    return a.at[i, 2].add(1), b


def written_and_never_read(i, a, b):
    a = spread(i, a)
    return a, lax.cond(a[i, 0] % 3 == 0, lambda: b.at[a[i, 1] % 40, 2].set(i), lambda: b)


def entry_of_the_last_row(i, a, b):
    flat = a.reshape(-1, 2)
    return flat.at[i % len(flat), i % 2].add(flat[(i + 1) % len(flat)].sum()).reshape(a.shape), b


def tables(rows):
    return generate("int32", rows, 4), generate("int32", rows, 4, seed=1)


@pytest.mark.routine("30$")
@pytest.mark.parametrize("rows", [3, 30])
@pytest.mark.parametrize(
    "step",
    [
        *(sparse, branched, looped, looped_in_a_branch, loops_in_both_branches, many_writes),
        *(old_values_after_a_loop, old_values_inside_a_loop, loop_on_a_copy_in_a_loop),
        *(loop_on_a_copy_of_what_is_kept, loop_on_a_copy_of_what_is_unchanged),
        loop_that_writes_one_place,
        *(dense, dense_and_shifted, swapped, dense_in_a_branch),
        *(each_reads_the_other, one_reads_the_other_shifted, cleared_then_written, painted),
        *(seldom_read_whole, read_whole_and_dropped, written_and_never_read, entry_of_the_last_row),
    ],
)
def test_steps_match_xla(step, rows):
    assert_loop_matches_xla(lambda i, state: step(i, *state), tables(rows), TRIPS)


@pytest.mark.parametrize("cpu", [shaped_like(4, False), shaped_like(16, True)])
def test_other_shapes_of_code(cpu):
    def step(i, state):
        return looped(i, *branched(i, *sparse(i, *state)))

    assert_loop_matches_xla(step, tables(30), TRIPS, cpu)


@pytest.mark.parametrize("step", [sparse, branched, looped, looped_in_a_branch])
def test_sparse_steps_never_copy_a_table(step):
    traced = assert_loop_matches_xla(lambda i, state: step(i, *state), tables(500), TRIPS)
    assert len(traced.buffers) == traced.given
    assert sum(node.op == "loop" for node in walk(traced.roots())) <= 1


def row_from_rows(i, m):
    return m.at[i].add(m[i + 1] * 3 - m[i])


def window_from_a_row(i, m):
    return lax.dynamic_update_slice(m, m[i + 2][None, :70] + 1, (i, i))


def loop_that_reads_an_old_row(i, m):
    row = m[i] * 2
    return lax.fori_loop(0, i, lambda k, m: m.at[i, k + 1].add(row[k]), m)


@pytest.mark.parametrize("step", [row_from_rows, window_from_a_row, loop_that_reads_an_old_row])
def test_a_long_row_costs_only_the_row(step):
    traced = assert_loop_matches_xla(step, generate("int32", 20, 83), TRIPS)
    assert max(buffer.size for buffer in traced.buffers[traced.given :]) <= 83
    assert not traced.copied


def test_a_table_is_cleared_only_where_it_must_be():
    step = lambda i, state: cleared_then_written(i, *state)  # noqa: E731
    traced = assert_loop_matches_xla(step, tables(500), TRIPS)
    (fill,) = (node for node in walk(traced.roots()) if node.op == "loop")
    assert not fill.args[0].constant


def test_tables_of_one_size_are_rewritten_in_one_loop():
    step = lambda i, state: each_reads_the_other(i, *state)  # noqa: E731
    traced = assert_loop_matches_xla(step, tables(53), TRIPS)
    assert sum(node.op == "loop" for node in walk(traced.roots())) == 1
    assert len(traced.buffers) == traced.given


def test_what_loops_reread_is_computed_once():
    traced = assert_loop_matches_xla(lambda i, state: smoothed(i, *state), tables(30), TRIPS)
    # Computed anew for each reader, each of a row's four elements would take 3⁶ loads.
    assert sum(node.op == "load" for node in everything(traced.roots())) < 3**6


def test_equal_loops_are_one():
    def step(i, a):
        return a.at[i, 0].set(a.argmax() + jnp.argmax(a + 0) + a.ravel().argmax())

    traced = assert_loop_matches_xla(step, generate("int32", 30, 4), TRIPS)
    assert sum(node.op == "loop" for node in walk(traced.roots())) == 1


@pytest.mark.routine("znver5|apple")
@pytest.mark.parametrize("name", PROCESSORS)
def test_code_builds_for_other_processors(name):
    def step(i, state):
        key = jax.random.fold_in(jax.random.key(0), state[0][i, 0])
        return looped(jax.random.randint(key, (), 0, 9), *state)

    traced, cpu = assert_loop_matches_xla(step, tables(30), TRIPS), PROCESSORS[name]
    register = {16: "zmm", 8: "ymm", 4: "xmm" if cpu.triple == X86 else ".4s"}[cpu.lanes]
    assert register in assembly(traced, cpu, 2 * cpu.lanes)


def added_in_a_loop(i, own):
    return lax.fori_loop(0, i + 1, lambda k, own: own.at[k].add(1), own).sum()


def added_for_a_branch(i, own):
    own = own.at[i].add(1)
    return lax.cond(i % 2 == 0, own.sum, lambda: i)


@pytest.mark.parametrize("function", [added_in_a_loop, added_for_a_branch])
def test_a_runs_inputs_are_never_changed(function):
    batch = TRIPS, generate("int32", 40)
    kernel = CpuKernel(trace_map(lambda _, x: function(*x), (), shapes_of(batch)), host_cpu())
    inputs = with_spare_row(batch, shapes_of(batch))
    assert_same(map_rows(kernel, (), inputs).state()[1], jax.vmap(function)(*batch))
    np.testing.assert_array_equal(inputs[1][:-1], batch[1])
