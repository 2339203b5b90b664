"""Tables changed in place, step after step, against XLA."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from kernel_harness import ROWS, assert_loop_matches_xla, generate, shaped_like

from jaxtd.kernel.back.cpu.source import source
from jaxtd.kernel.back.host import optimized
from jaxtd.kernel.middle.nodes import walk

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


def tables(rows):
    return generate("int32", rows, 4), generate("int32", rows, 4, seed=1)


@pytest.mark.parametrize("rows", [3, 30])
@pytest.mark.parametrize(
    "step",
    [
        *(sparse, branched, looped, looped_in_a_branch, loops_in_both_branches, many_writes),
        *(old_values_after_a_loop, old_values_inside_a_loop, loop_on_a_copy_in_a_loop),
        *(loop_on_a_copy_of_what_is_kept, loop_on_a_copy_of_what_is_unchanged),
        loop_that_writes_one_place,
        *(dense, dense_and_shifted, swapped, dense_in_a_branch),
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


@pytest.mark.parametrize(
    ("triple", "name", "lanes", "register"),
    [
        ("x86_64-unknown-linux-gnu", "znver4", 16, "zmm"),
        ("x86_64-unknown-linux-gnu", "skylake-avx512", 16, "zmm"),
        ("aarch64-unknown-linux-gnu", "neoverse-n1", 4, ".4s"),
    ],
)
def test_code_builds_for_other_processors(triple, name, lanes, register):
    def step(i, state):
        key = jax.random.fold_in(jax.random.key(0), state[0][i, 0])
        return looped(jax.random.randint(key, (), 0, 9), *state)

    traced = assert_loop_matches_xla(step, tables(30), TRIPS)
    cpu = dataclasses.replace(
        shaped_like(lanes, lanes == 16), triple=triple, name=name, features=""
    )
    machine = cpu.machine()
    assert register in machine.emit_assembly(optimized(source(traced, cpu, 2 * lanes), machine))
