"""The ways of spending vectors. Each is shown to be in use, and to give the same results."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from kernel_harness import (
    ROWS,
    assert_loop_matches_xla,
    assert_matches_xla,
    assert_same,
    generate,
    shaped_like,
)

import jaxtd as td
from jaxtd.engines.cpu import KernelEngine
from jaxtd.kernel.back.cpu.backlog import can_wait
from jaxtd.kernel.back.host import host_cpu
from jaxtd.kernel.back.plan import Plan
from jaxtd.kernel.middle.nodes import MEMORY
from jaxtd.kernel.middle.schedule import Branch
from jaxtd.sweeps.plan.jobs import make_jobs
from jaxtd.sweeps.plan.request import parse_request
from scripts.benchmarks import workloads
from scripts.fuzzing.processors import PROCESSORS, assembly

TRIPS = np.random.default_rng(0).integers(0, 12, ROWS, np.int32)


def plan_of(traced):
    return Plan(16, 2, 16, avx512=True).fitted_to([traced.test, traced.step])


def loops_of(traced):
    return [node.detail for node in traced.step.nodes if node.op == "loop"]


@pytest.mark.parametrize("dtype", ["float32", "int8", "bool"])
@pytest.mark.parametrize("size", [255, 512])
def test_a_fill_runs_along_its_table_to_the_last_element(dtype, size):
    def step(i, x):
        return jnp.where(jnp.arange(size) % 7 == i, x[i], x)

    traced = assert_loop_matches_xla(step, generate(dtype, size), TRIPS)
    assert all(map(plan_of(traced).runs_along, loops_of(traced)))


@pytest.mark.parametrize("cpu", [None, shaped_like(4, False)])
def test_a_table_that_is_searched_is_interleaved(cpu):
    def step(i, state):
        searched, indexed = state
        return searched.at[searched.argmax()].set(i), indexed.at[i].add(indexed[i + 1])

    state = generate("float32", 90), generate("int32", 50, 4)
    traced = assert_loop_matches_xla(step, state, TRIPS, cpu)
    assert [buffer.shape for buffer in plan_of(traced).interleaved] == [(90,)]


@pytest.mark.parametrize("one_in", [1, 2, 40])
def test_a_loop_that_writes_serves_many_lanes_or_few(one_in):
    def step(i, table):
        def turn(k, table):
            word = jax.random.bits(jax.random.fold_in(jax.random.key(1), table[k]))
            return table.at[word % 60].add(k + 1)

        turns = jnp.where(table[i] % one_in == 0, table[1] % 5 + 1, 0)
        return lax.fori_loop(0, turns, turn, table)

    traced = assert_loop_matches_xla(step, generate("int32", 60), TRIPS)
    assert 2 < plan_of(traced).loop_crowd(*loops_of(traced)) < 16


@pytest.mark.parametrize("dtype", ["float32", "int16", "bool"])
@pytest.mark.parametrize("length", [9, 33, 192, 700])
def test_shared_tables_are_looked_up_at_every_position(dtype, length):
    table = jnp.asarray(generate(dtype, 8).ravel()[: 2 * length])
    positions = np.arange(ROWS, dtype=np.int32) * 7 % (length + 9) - 2
    assert_matches_xla(lambda i: (table[:length][i], table.reshape(-1, 2)[i]), positions)


def test_a_lookup_needs_only_what_leaves_an_earlier_branch():
    shared = jnp.arange(160).reshape(40, 4)

    def step(i, state):
        table, y, z = state
        row = (jax.random.bits(jax.random.fold_in(jax.random.key(0), y)) % 40).astype(jnp.int32)
        seldom = table[i, 0] % 3 == 0
        y = jnp.where(seldom, table[row].max(), y)
        table = table.at[i, 1].add(7)
        return table, y, jnp.where(seldom, shared[row, 1], z)

    assert_loop_matches_xla(step, (generate("int32", 40, 4), *[generate("int32")] * 2), TRIPS)


@pytest.mark.parametrize("dtype", ["int8", "int32"])
@pytest.mark.parametrize("n", [2, 40, 118])  # JAX 0.11 needs the size to fit the index's type.
def test_a_remainder_is_an_index_that_needs_no_check(dtype, n):
    def step(i, state):
        table, x = state
        return table.at[x % n].set(i), x * 7 - 3

    traced = assert_loop_matches_xla(step, (generate("int32", n + 9), generate(dtype)), TRIPS)
    assert [node.args[1].is_(True) for node in traced.step.nodes if node.op == "store"] == [True]


@pytest.mark.parametrize("cpu", [None, shaped_like(4, False)])
def test_values_that_change_on_a_branchs_condition_change_together(cpu):
    def step(i, state):
        table, x, a, b, c, d, _ = state
        seldom, odd = x % 11 == 0, x % 2 == 1
        table = lax.cond(seldom, lambda: table.at[i].set(a), lambda: table)
        table = lax.cond(odd, lambda: table.at[i + 9].set(b), lambda: table)
        a, b, c = jnp.where(seldom, b, a), jnp.where(seldom, a, b), jnp.where(odd, a, c)
        twice = jnp.where(seldom, x, d)
        return table, x * 5 + 3, a, b, c, twice, twice

    state = generate("int32", 40), *(generate("int32", seed=k) for k in range(6))
    traced = assert_loop_matches_xla(step, state, TRIPS, cpu)
    assert len(traced.step.latches(traced.changes)) == 3


@pytest.mark.parametrize("kept", [True, False])
def test_a_loop_reads_a_write_from_before_it_even_one_that_is_dropped(kept):
    def step(i, state):
        table, total = state
        written = table.at[i].set(total)
        total = lax.fori_loop(0, i % 7, lambda k, total: total * 3 + written[k], total)
        return written if kept else table, total

    traced = assert_loop_matches_xla(step, (generate("int32", 90), generate("int32")), TRIPS)
    tables = [x.op for loop in loops_of(traced) for x in loop.outside if x.dtype == MEMORY]
    assert tables == ["store" if kept else "memory"]


def test_a_read_after_a_search_costs_no_other_loop_its_place():
    def step(i, state):
        searched, other = state
        searched = searched.at[i].set(other[0])
        found = lax.while_loop(lambda k: (k < 89) & (searched[k] % 5 > 0), lambda k: k + 1, 0)
        gain = searched[found]
        return searched, lax.fori_loop(0, 8, lambda k, x: x.at[x[k] % 80].add(gain), other)

    traced = assert_loop_matches_xla(step, (generate("int32", 90), generate("int32", 80)), TRIPS)
    assert (len(loops_of(traced)), traced.copied) == (2, {})


def test_two_tables_may_each_become_the_other_turned_over():
    def step(i, tables):
        a, b = tables
        return b[::-1] + a.max(), a[::-1] + b.max()

    tables = generate("int32", 48, 3), generate("int32", 48, 3, seed=1)
    assert_loop_matches_xla(step, tables, TRIPS)


def job_and_engine(env, agent, **options):
    job, *_ = make_jobs(parse_request(env, agent, runs=70, **options))
    return job, KernelEngine(job.traced.program, host_cpu())


def test_records_are_queued_and_the_last_row_is_kept():
    _, engine = job_and_engine(td.envs.CliffWalking(), td.QLearning(alpha=0.5), episodes=50)
    traced = engine.loop.traced
    branches = [step for step in traced.step.steps if isinstance(step, Branch)]
    assert [can_wait(branch, traced, plan_of(traced)) for branch in branches] == [True]
    assert len(traced.forwarded) == 1


@pytest.mark.routine("8")
@pytest.mark.parametrize("lanes", [4, 8, 16])
def test_records_of_every_type_are_queued_at_every_width(lanes):
    kinds = "bool", "int8", "uint16", "int32", "float32"

    def step(i, state):
        records, x = state
        made = [x % 7 > 2, *((x // 3).astype(kind) for kind in kinds[1:4]), x * np.float32(0.5)]
        made = lax.optimization_barrier(made)
        written = [table.at[i].set(y) for table, y in zip(records, made, strict=True)]
        x = sum(y.astype(np.int32) % 99 for y in made) + x * 5 % 1009
        return lax.cond(x % 3 == 0, lambda: written, lambda: records), x

    state = [generate(kind, 40) for kind in kinds], generate("int32") % 999
    traced = assert_loop_matches_xla(step, state, TRIPS, shaped_like(lanes, True))
    for name in ("skylake-avx512", "emeraldrapids"):
        assert "compress" in assembly(traced, PROCESSORS[name], lanes)


def many_starts():
    model = td.envs.RandomMDP(500, 3).model()
    start = np.arange(500) % 5 < 3
    return td.envs.TabularMDP(model._replace(start=start / start.sum()))


@pytest.mark.routine("Dyna|Spread")
@pytest.mark.parametrize(
    ("env", "agent"),
    [
        (many_starts, workloads.Traces()),
        (td.envs.CliffWalking, workloads.Dyna()),
        (td.envs.CliffWalking, workloads.Prioritized()),
        (workloads.Spread, td.Sarsa(alpha=0.5)),
    ],
    ids=["Traces", "Dyna", "Prioritized", "Spread"],
)
def test_every_width_gives_the_same_bits(env, agent):
    job, engine = job_and_engine(env(), agent, episodes=6, max_episode_steps=9)
    inputs = job.inputs(np.arange(70))
    first, *others = (
        engine._leap(width, job.shared, inputs, None, 99) for width in engine.loop.widths
    )
    assert (first.tally.episodes == 6).all()
    for state in others:
        assert_same(state, first)


@pytest.mark.parametrize("cpu", [None, shaped_like(4, False), shaped_like(16, True)])
@pytest.mark.parametrize("length", [68, 71])
def test_a_loop_along_each_lanes_row_loads_four_turns_at_once(length, cpu):
    def step(i, state):
        table, total = state
        table = table.at[total % 3, i].set(total)
        row = table[(total + i) % 3]
        return table, lax.cond(i % 3 > 0, lambda: jnp.cumsum(row)[total % 80], lambda: row.max())

    state = generate("int32", 3, length), generate("int32")
    traced = assert_loop_matches_xla(step, state, TRIPS, cpu)
    assert [len(plan_of(traced).walking_loads(loop)) for loop in loops_of(traced)] == [1, 1]
