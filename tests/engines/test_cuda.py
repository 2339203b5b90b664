"""The CUDA engine through `td.sweep`, on cards that run its code on the host."""

import dataclasses
import shutil
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from host_card import HostCard, install, invite
from sweep_problems import SARSA, Corridor, assert_same_bits, ctrl_c_at, recut
from users_agents import SarsaLambda

import jaxtd as td
from jaxtd.engines import cuda
from jaxtd.engines.base import Program, Work
from jaxtd.engines.choose import choose
from jaxtd.kernel import Unsupported
from jaxtd.kernel.back.cuda.layout import THREADS
from jaxtd.kernel.middle.nodes import buffer_of
from scripts import check_gpu

pytestmark = pytest.mark.traced_once

INTEGER = jax.ShapeDtypeStruct((), np.int32)


@pytest.fixture
def card(monkeypatch):
    return install(monkeypatch, HostCard())


def assert_as_on_cpu(*arguments, **options):
    on_gpu = td.sweep(*arguments, device="gpu", engine="kernel", **options)
    assert_same_bits(on_gpu, td.sweep(*arguments, device="cpu", engine="kernel", **options))
    return on_gpu


def work(runs):
    return Work(runs, np.int32(3), np.int32)


def counting(step=lambda table, at: table.at[at].add(1)):
    """Run r starts a table of 8 as 100 r + i, and changes one entry a step, in turn."""
    return Program(
        lambda _, run: (jnp.int32(0), 100 * run + jnp.arange(8, dtype=jnp.int32)),
        lambda limit, _, state: state[0] < limit,
        lambda _, __, state: (state[0] + 1, step(state[1], state[0] % 8)),
        lambda _, __, state: state[1],
        INTEGER,
        INTEGER,
    )


@pytest.mark.routine("DynaQ|^SarsaLambda|softmax")
@pytest.mark.parametrize("number", range(len(check_gpu.AGENTS)), ids=list(check_gpu.AGENTS))
def test_every_agent_and_environment_gives_the_bits_of_the_cpu(number, card):
    agent, envs = list(check_gpu.AGENTS.values())[number], list(check_gpu.ENVIRONMENTS.values())
    assert check_gpu.differences(envs[number % len(envs)], agent, "gpu") == []
    assert card.most_threads > THREADS


@pytest.mark.parametrize("what", check_gpu.RECORDERS)
def test_every_recorder_gives_the_bits_of_the_cpu(what, card):
    env, agent = check_gpu.ENVIRONMENTS["GridWorld"], check_gpu.AGENTS["QLearning"]
    assert check_gpu.differences(env, agent, "gpu", **check_gpu.RECORDERS[what]) == []


@pytest.mark.exhaustive
def test_features_give_the_bits_of_the_cpu(card):
    assert check_gpu.differences(check_gpu.CAR, check_gpu.TILED, "gpu") == []


@pytest.mark.parametrize("shared_bytes", [0, 228 * 1024])
def test_loops_over_tables_in_either_memory(shared_bytes, monkeypatch):
    install(monkeypatch, HostCard(shared_bytes))
    record = ("q", "td_error", {"largest": lambda episode: episode.values.max()})
    assert_as_on_cpu(Corridor(), SarsaLambda(alpha=0.1), steps=500, runs=33, record=record)


def test_prepared_arrays_that_threads_share_and_that_are_their_own(card):
    def step(_, run, state):
        fixed = jax.random.bits(jax.random.key(0), (99,)).astype(jnp.int32)
        own = jnp.sort(fixed[:20] * run)
        return state[0] + 1, state[1].at[state[0] % 8].add(fixed[state[1][0] % 99] + own[state[0]])

    program, results = dataclasses.replace(counting(), step=step), []
    for device in ("cpu", "gpu"):
        engine = choose(program, work(1), engine="kernel", device=device)
        batch = engine.batch(np.int32(0), np.arange(70, dtype=np.int32))
        while batch.advance(np.int32(9)):
            pass
        results.append(np.asarray(batch.finish(np.int32(9))))
    assert {buffer_of(x).per_run for x in engine.loop.traced.preparation} == {False, True}
    np.testing.assert_array_equal(*results)


def test_reduced_curves_and_replay(card):
    assert_as_on_cpu(Corridor(), SARSA, episodes=30, runs=50, reduce=True)
    run = td.sweep(Corridor(), SARSA, episodes=30).sel(alpha=0.5, run=0)
    assert td.replay(Corridor(), SARSA, run, device="gpu").equals(td.replay(Corridor(), SARSA, run))


def test_shared_memory_is_interleaved_by_thread(card):
    batch = choose(counting(), work(1), device="gpu").batch(np.int32(0), jnp.arange(THREADS))
    while batch.advance(np.int32(19)):
        pass
    expected = 100 * np.arange(THREADS)[:, None] + np.arange(8) + [3, 3, 3, 2, 2, 2, 2, 2]
    np.testing.assert_array_equal(card.last_shared_memory.view(np.int32), expected.T.ravel())
    np.testing.assert_array_equal(batch.finish(np.int32(19)), expected)


@pytest.mark.parametrize(("size", "table_bytes"), [(5, 20), (100, 400), (1001, 0)])
def test_only_tables_that_are_read_and_fit_are_in_shared_memory(size, table_bytes):
    card = HostCard()
    engine = check_gpu.engine_for(td.envs.RandomWalk(size=size), td.TD0(alpha=0.1), [card])
    assert engine.loop.on(card)[1] == THREADS * table_bytes


def test_an_rtx_card_holds_the_cliffs_table_in_shared_memory():
    card = HostCard(shared_bytes=100 * 1024)
    engine = check_gpu.engine_for(td.envs.CliffWalking(), SARSA, [card])
    assert engine.loop.on(card)[1] == THREADS * 48 * 4 * 4


def test_reduced_blocks_share_launches_that_fill_the_card(monkeypatch):
    card = install(monkeypatch, HostCard(processors=40))
    ds = assert_as_on_cpu(Corridor(), td.Sarsa(alpha=0.5), episodes=2, runs=24_000, reduce=True)
    assert card.most_threads > 2 * 2048 and ds.episode_return_count == 24_000


def test_a_slice_ends_and_leaves_the_tables_on_the_card(card):
    batch = choose(counting(), work(1), device="gpu").batch(np.int32(0), np.arange(1000))
    card.downloaded, card.launches = 0, 0
    assert batch.advance(np.int32(2**31 - 1))
    steps, table = batch.state()
    assert card.downloaded == 1000 * (card.launches + 4)
    np.testing.assert_array_equal(np.sum(table, 1), 800 * np.arange(1000) + 28 + steps)


@pytest.mark.parametrize(("runs", "lent"), [(300, True), (100, False)])
def test_the_cpu_steps_the_last_runs_of_a_crowd(runs, lent, card, monkeypatch):
    def running(limit, run, state):
        return state[0] < jnp.where(run % 97 == 1, limit + 8 * run, 8)

    engine = choose(dataclasses.replace(counting(), running=running), work(1), device="gpu")
    monkeypatch.setattr(cuda, "SLICE_SECONDS", 0.0)
    monkeypatch.setattr(cuda, "LENT_SECONDS", 0.0)
    monkeypatch.setattr(engine.spare, "batch", mock.Mock(wraps=engine.spare.batch))
    numbers = np.arange(runs)
    batch = engine.batch(np.int32(0), numbers)
    for limit in np.int32([80, 160]):
        while batch.advance(limit):
            pass
    turns = np.where(numbers % 97 == 1, 20 + numbers, 1)
    np.testing.assert_array_equal(
        batch.finish(limit), (100 * numbers + turns)[:, None] + np.arange(8)
    )
    assert engine.spare.batch.called == lent


@pytest.mark.exhaustive
def test_ctrl_c_inside_a_gang_of_reduced_blocks_loses_nothing(card, monkeypatch, tmp_path):
    call = {"episodes": 9_000, "runs": 100, "reduce": True, "record": "episode_return"}
    advance, press = cuda.CudaBatch.advance, ctrl_c_at(3)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(cuda, "SLICE_SECONDS", 0.0)
        patch.setattr(cuda.CudaBatch, "advance", lambda *given: press() or advance(*given))
        td.sweep(Corridor(), SARSA, device="gpu", checkpoint=tmp_path / "first", **call)
    shutil.copy(tmp_path / "first", tmp_path / "second")
    expected = td.sweep(Corridor(), SARSA, device="cpu", **call)
    for device, name in ("gpu", "first"), ("cpu", "second"):
        resumed = td.sweep(Corridor(), SARSA, device=device, checkpoint=tmp_path / name, **call)
        assert_same_bits(resumed, expected)


def test_ctrl_c_inside_a_run_loses_nothing(card, monkeypatch, tmp_path):
    call = {"episodes": 20_000, "runs": 12, "device": "gpu", "checkpoint": tmp_path / "checkpoint"}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(cuda, "SLICE_SECONDS", 0.0)
        recut(patch, batch_runs=40, on_advance=ctrl_c_at(3))
        td.sweep(Corridor(), SARSA, **call)
    saved, batch = [], cuda.CudaEngine.batch

    def watch(engine, shared, inputs, state=None):
        saved.append(state)
        return batch(engine, shared, inputs, state)

    monkeypatch.setattr(cuda.CudaEngine, "batch", watch)
    resumed = td.sweep(Corridor(), SARSA, **call)
    assert saved[-1].tally.steps.min() > 0
    assert_same_bits(resumed, td.sweep(Corridor(), SARSA, episodes=20_000, runs=12))


def test_cards_share_a_sweep(monkeypatch):
    cards = HostCard(), HostCard(shared_bytes=0, free_bytes=2**20)
    install(monkeypatch, *cards)
    assert_as_on_cpu(Corridor(), SARSA, episodes=200, runs=100)
    assert all(card.launches for card in cards)


def test_an_error_on_the_card_stops_the_sweep(card, monkeypatch):
    def fail(*_):
        raise RuntimeError("CUDA_ERROR_LAUNCH_FAILED")

    td.sweep(Corridor(), SARSA, episodes=1, device="gpu")
    monkeypatch.setattr("host_card.HostStream.launch", fail)
    with pytest.raises(td.SweepError, match="LAUNCH_FAILED"):
        td.sweep(Corridor(), SARSA, episodes=1, device="gpu")


def test_the_c_library_is_refused_even_inside_a_loop(card, monkeypatch):
    def root(_, x):
        return jnp.cbrt(x.astype(jnp.float32)).astype(jnp.int32)

    program = counting(lambda table, at: table.at[at].set(jax.lax.fori_loop(0, at, root, table[0])))
    with pytest.raises(Unsupported, match="cbrt for a GPU"):
        choose(program, work(1), engine="kernel", device="gpu")
    monkeypatch.setattr("jaxtd.engines.choose._xla", lambda _, device: f"XLA on {device}")
    with pytest.warns(UserWarning, match="XLA.*cbrt"):
        assert choose(program, work(1), device="gpu") == "XLA on gpu"
    invite(monkeypatch)
    assert type(choose(program, work(10**6))).__name__ == "KernelEngine"


def test_the_check_names_what_a_wrong_card_gets_wrong(card, monkeypatch):
    load = card.load
    monkeypatch.setattr(card, "load", lambda text, size: load(text.replace("fsub", "fadd"), size))
    (message,) = check_gpu.differences(Corridor(), SARSA, "gpu")
    assert "on the Host card" in message and "where the CPU gives" in message
