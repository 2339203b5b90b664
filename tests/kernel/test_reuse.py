"""Work that the kernel must not repeat or unroll. Each case also gives XLA's results."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from kernel_harness import ROWS, assert_loop_matches_xla, generate

from jaxtd.kernel.middle.nodes import everything
from jaxtd.kernel.middle.schedule import schedule_of

TRIPS = np.random.default_rng(0).integers(0, 12, ROWS, np.int32)
ROTATIONS_IN_A_HASH = 20


def count(op, roots):
    return sum(node.op == op for node in everything(roots))


def hashing_loops(traced):
    loops = [node for node in traced.step.nodes if node.op == "loop"]
    return [x for x in loops if any(y.op == "shl" for y in schedule_of(x.detail).nodes)]


def noise(seed, shape):
    return jax.random.bits(jax.random.key(seed), shape).astype(jnp.int32)


@pytest.mark.parametrize("into", ["a table", "zeros"])
def test_a_long_scatter_does_not_compare_each_write_with_all_before_it(into):
    def step(i, state):
        table, places = state
        base = table if into == "a table" else jnp.zeros_like(table)
        return base.at[places % 99].add(table[places % 7] + i), places * 5 + 1

    traced = assert_loop_matches_xla(step, (generate("int32", 90), generate("int32", 50)), TRIPS)
    assert count("select", traced.roots()) < 50 * 49 / 4
    assert not traced.copied or into == "zeros"


def test_a_long_scatter_copies_no_table_whose_old_values_are_wanted():
    def step(i, state):
        table, places = state
        new = table.at[places % 500].add(i)
        return new, places + table[new[i] % 500]

    state = generate("int32", 500), generate("int32", 17)
    assert not assert_loop_matches_xla(step, state, TRIPS).copied


def test_a_choice_among_writes_under_vmap_touches_only_their_entries():
    def member(table, i):
        return jnp.where(table[i] % 2 == 0, table.at[i + 1].add(3), table.at[table[0] % 60].set(i))

    step = lambda i, tables: jax.vmap(member, (0, None))(tables, i)  # noqa: E731
    assert not count("loop", assert_loop_matches_xla(step, generate("int32", 3, 60), TRIPS).roots())


def test_random_numbers_with_several_readers_are_drawn_once():
    def step(i, x):
        drawn = noise(x[i], (100,))
        return x.at[i].set(drawn.sum() + drawn.argmax() + (drawn * x).min())

    traced = assert_loop_matches_xla(step, generate("int32", 100), TRIPS)
    assert count("shl", traced.roots()) == ROTATIONS_IN_A_HASH


def test_what_a_loop_needs_only_on_a_condition_is_made_only_then():
    def step(i, state):
        board, seed = state
        board = jnp.where(seed % 5 == 0, noise(seed, (100,)), board)
        return board, seed + board.sum()

    traced = assert_loop_matches_xla(step, (generate("int32", 100), generate("int32")), TRIPS)
    assert [bool(traced.step.guards[loop]) for loop in hashing_loops(traced)] == [True]


@pytest.mark.parametrize("sign", [1, -1])
def test_a_step_along_a_tables_gradient_touches_only_the_entries_read(sign):
    def step(i, state):
        table, rate = state
        slope = jax.grad(lambda x: x[i, 1] * x[i + 1].sum() + x[i + 1, 2])(table)
        return table + rate * slope if sign > 0 else table - rate * slope, rate

    table = np.random.default_rng(0).integers(-3, 4, (ROWS, 40, 4)).astype(np.float32)
    # An infinite rate times a slope of zero is NaN, in every entry.
    rate = np.resize(np.float32([1, 2, 0, np.inf, np.nan]), ROWS)
    traced = assert_loop_matches_xla(step, (table, rate), TRIPS % 3)
    assert not any(x.args[0].constant for x in traced.step.nodes if x.op == "loop")


@pytest.mark.parametrize("kept", [True, False])
def test_many_writes_in_a_row_are_not_each_compared_with_the_rest(kept):
    def step(i, state):
        written, place = state
        for _ in range(40):
            place = written[place % 70] + i
            written = written.at[place % 70].add(1)
        return written if kept else state[0], place

    traced = assert_loop_matches_xla(step, (generate("int32", 70), generate("int32")), TRIPS)
    assert (count("select", traced.roots()) < 40 * 39 / 4) == kept
    assert not traced.copied


def test_a_rolled_board_is_read_once_for_each_element():
    def step(i, state):
        board, total = state
        return board, total + (jnp.roll(board, 2, 1) ^ i).ravel().argmax()

    traced = assert_loop_matches_xla(step, (generate("int32", 9, 9), generate("int32")), TRIPS)
    assert count("load", traced.roots()) == 1


def test_a_chain_of_choices_keeps_each_write_once():
    def step(i, state):
        table, x = state
        change = jnp.zeros_like(table)
        for k in range(10):
            change = jnp.where(x >> k & 1, change.at[(x + k * i) % 50].add(k), change)
        return table + change, x * 5 + 1

    traced = assert_loop_matches_xla(step, (generate("int32", 50), generate("int32")), TRIPS)
    assert count("store", traced.roots()) == 10


def test_equal_searches_of_a_row_are_one_loop_and_a_constant_mask_needs_none():
    def step(i, state):
        table, total = state
        row = table[total % 3]
        return table.at[0, i].add(1), row.max() + (row + 0).max() + jnp.ones(70, bool).any()

    traced = assert_loop_matches_xla(step, (generate("int32", 3, 70), generate("int32")), TRIPS)
    assert count("loop", traced.roots()) == 1


def test_no_product_in_a_chain_is_computed_inside_the_next():
    def step(i, state):
        x, weights = state
        return (((x + i) @ weights % 7) @ weights % 5) @ weights, weights + 1

    def most_turns(schedule):
        loops = [x.detail for x in schedule.nodes if x.op == "loop"]
        return max((loop.count * most_turns(schedule_of(loop)) for loop in loops), default=1)

    state = generate("int32", 6, 66), generate("int32", 66, 66)
    assert most_turns(assert_loop_matches_xla(step, state, TRIPS % 2).step) == 6 * 66 * 66
