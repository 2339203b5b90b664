"""Work that no step can change is done before the first. Each case also gives XLA's results."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from kernel_harness import ROWS, assert_loop_matches_xla, generate, shapes_of

from jaxtd.kernel.back.cpu.kernel import CpuKernel
from jaxtd.kernel.back.cpu.rows import Rows, map_rows, with_spare_row
from jaxtd.kernel.back.host import host_cpu
from jaxtd.kernel.front.program import trace_loop, trace_map
from jaxtd.kernel.middle.nodes import everything

TRIPS = np.random.default_rng(0).integers(0, 12, ROWS, np.int32)
TABLE = np.arange(90, dtype=np.int32) * 37 % 23


def noise(seed, shape):
    return jax.random.bits(jax.random.key(seed), shape).astype(jnp.int32)


WORK = {
    "a running sum": jnp.cumsum,
    "a sort": jnp.argsort,
    "random numbers": lambda x: noise(x[0], (90,)),
    "a few random numbers": lambda x: noise(x[0], (3,)),
    "a loop": lambda x: lax.fori_loop(0, 30, lambda i, v: v.at[v[i] % 90].add(v.sum()), x),
    "a product": lambda x: (x[:, None] % (x % 5 + 7)) @ x,
    "a chain": lambda x: jnp.sort(noise(jnp.cumsum(x)[7], (90,)) + x.max()),
    "a sum of many": lambda x: jnp.tile(x, 20) - noise(x[1], (1800,)).sum(),
}


@pytest.mark.parametrize("per_run", [False, True])
@pytest.mark.parametrize("work", WORK)
def test_a_step_only_reads_what_is_prepared(work, per_run):
    def step(i, state):
        own, total = state
        return own, total + WORK[work](own if per_run else jnp.asarray(TABLE))[total % 97] + i

    traced = assert_loop_matches_xla(step, (generate("int32", 90), generate("int32")), TRIPS)
    assert not {"loop", "shl"} & {node.op for node in everything(traced.roots())}
    assert bool(traced.working_bytes()) == per_run
    assert traced.working_bytes() <= 90 * 4


def test_work_inside_a_branch_and_a_loop_is_prepared_too():
    def step(i, state):
        own, total = state

        def turn(_, x):
            return lax.cond(x % 3 == 0, lambda: jnp.sort(own)[x % 90], lambda: x * 5 + 1)

        return own, lax.fori_loop(0, i, turn, total)

    traced = assert_loop_matches_xla(step, (generate("int32", 90), generate("int32")), TRIPS)
    assert sum(node.op == "loop" for node in everything(traced.roots())) == 1


def test_a_prepared_table_that_a_step_goes_on_to_change_stays_whole():
    def step(i, state):
        own, board = state
        changed = lax.fori_loop(0, i, lambda k, x: x.at[k].add(board[k]), jnp.cumsum(own))
        return own, jnp.where(board[i] % 3 == 0, jnp.cumsum(own), changed)

    assert_loop_matches_xla(step, (generate("int32", 90), generate("int32", 90, seed=1)), TRIPS)


@pytest.mark.parametrize("guard", ["the state", "a field"])
def test_a_loop_that_no_run_enters_is_not_run_beforehand(guard):
    def step(i, state):
        own, total = state

        def endless():
            return lax.while_loop(lambda x: x < 100, lambda x: x + (own ^ own), jnp.int32(0))

        never = i < 0 if guard == "the state" else own * own % 4 == 3
        return own, lax.cond(never, endless, lambda: total + i)

    assert_loop_matches_xla(step, (generate("int32"), generate("int32")), TRIPS)


def test_other_shared_values_are_prepared_anew():
    def step(shared, own, state):
        sums = jnp.cumsum(shared[1])
        return state[0] + 1, state[1] + jnp.cumsum(sums * own)[state[0] + 5]

    own, state = np.int32([1, 2, 3]), (np.zeros(3, np.int32),) * 2
    like = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), (np.int32(0), TABLE))
    traced = trace_loop(
        lambda shared, _, state: state[0] < shared[0], step, like, shapes_of(own), shapes_of(state)
    )
    rows = Rows(CpuKernel(traced, host_cpu()), 3, with_spare_row(own, shapes_of(own)))
    for limit, table in enumerate([TABLE, TABLE, -3 * TABLE], 1):
        rows.run((np.int32(limit), table), np.arange(3), 99, 1)
    twice = TABLE.cumsum().cumsum()
    np.testing.assert_array_equal(rows.state()[1], own * (twice[5] + twice[6] - 3 * twice[7]))


def test_a_shared_table_that_is_changed_in_place_is_seen_by_the_next_batch():
    table, own = TABLE.copy(), np.int32([80])
    like = jax.ShapeDtypeStruct(table.shape, table.dtype)
    kernel = CpuKernel(trace_map(lambda x, i: jnp.cumsum(x)[i], like, shapes_of(own)), host_cpu())
    for change in (0, 0, 5):
        table[0] += change
        rows = map_rows(kernel, table, with_spare_row(own, shapes_of(own)))
        assert rows.state()[1] == [table[:81].sum()]
    assert kernel.traced.preparation
