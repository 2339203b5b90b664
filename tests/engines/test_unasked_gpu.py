"""Sweeps that name no device, on a machine with a card."""

import itertools
import types

import numpy as np
import pytest
from host_card import HostCard, HostStream, install, invite
from sweep_problems import SARSA, Conveyor, Corridor, assert_same_bits, output_of, python

import jaxtd as td
from jaxtd.engines import payoff
from jaxtd.engines.base import Work
from jaxtd.engines.cuda import CudaBatch
from jaxtd.kernel.back.cuda.rows import CardRows
from jaxtd.system.nvidia import may_have_card


@pytest.fixture
def card(monkeypatch):
    invite(monkeypatch)
    return install(monkeypatch, HostCard())


def assert_on(place, **options):
    call = {"env": Corridor(), "agent": SARSA, "episodes": 30, "runs": 50} | options
    ds = td.sweep(**call)
    assert ds.attrs["device"] == place
    assert_same_bits(ds, td.sweep(**call | {"device": "cpu", "checkpoint": None}))


def test_only_wide_sweeps_go_to_the_card(card):
    assert_on("cpu", runs=21)
    assert_on("cpu", device="cpu")
    assert not card.modules
    assert_on("Host card", runs=22)
    assert_on("Host card", engine="kernel")


def test_parts_from_several_devices_combine(card):
    parts = [td.sweep(Corridor(), SARSA, episodes=3, runs=x) for x in (range(2), range(2, 50))]
    assert td.combine(parts).attrs["device"] == "Host card+cpu"


def wrong_arithmetic(monkeypatch, card):
    load = card.load
    monkeypatch.setattr(card, "load", lambda text, size: load(text.replace("fsub", "fadd"), size))


def only_the_first_block(monkeypatch, card):
    launch = HostStream.launch
    monkeypatch.setattr(HostStream, "launch", lambda a, b, _, *rest: launch(a, b, 1, *rest))


def a_queue_that_is_ignored(monkeypatch, card):
    run = CardRows.run
    monkeypatch.setattr(CardRows, "run", lambda a, queue, b: run(a, np.arange(len(queue)), b))


@pytest.mark.parametrize("fault", [wrong_arithmetic, only_the_first_block, a_queue_that_is_ignored])
def test_a_card_that_differs_from_the_cpu_is_not_used(fault, card, monkeypatch):
    fault(monkeypatch, card)
    with pytest.warns(match="Keeping to the CPU.*where the CPU gives"):
        assert_on("cpu")


@pytest.mark.exhaustive
def test_a_card_that_was_busy_is_tried_again(card, monkeypatch):
    def busy(*_):
        raise RuntimeError("CUDA_ERROR_OUT_OF_MEMORY")

    with monkeypatch.context() as patch:
        patch.setattr(card, "load", busy)
        with pytest.warns(match="Keeping to the CPU.*OUT_OF_MEMORY"):
            assert_on("cpu", env=td.envs.RandomWalk())
    assert_on("Host card", env=td.envs.RandomWalk())


def test_a_machine_whose_jax_lacks_cuda_is_told_what_to_install(monkeypatch):
    def no_gpu(backend):
        raise RuntimeError("Unknown backend")

    invite(monkeypatch)
    monkeypatch.setattr("jax.local_devices", no_gpu)
    with pytest.warns(match=r"Keeping to the CPU.*jaxtd\[cuda13\]"):
        assert_on("cpu")


def fail_on_a_later_page(monkeypatch):
    advance = CudaBatch.advance

    def failing(batch, shared):
        if shared.limits.first_point:
            raise RuntimeError("CUDA_ERROR_ECC_UNCORRECTABLE")
        return advance(batch, shared)

    monkeypatch.setattr(CudaBatch, "advance", failing)


@pytest.mark.routine("steps")
@pytest.mark.parametrize("changes", [{}, {"reduce": True}, {"episodes": None, "steps": 9_000}])
def test_the_cpu_finishes_what_a_failing_card_began(changes, card, monkeypatch, tmp_path):
    fail_on_a_later_page(monkeypatch)
    call = {"episodes": 8_100, "checkpoint": tmp_path / "checkpoint"} | changes
    with pytest.warns(match="Finishing on the CPU.*ECC"):
        assert_on("Host card+cpu", **call)
    assert_on("Host card", **call)


def test_a_run_that_fails_after_the_card_has_is_still_reported(card, monkeypatch):
    fail_on_a_later_page(monkeypatch)
    env = td.envs.Switching(Conveyor(length=1), Conveyor(length=1, reward=3e38), at_step=8_050)
    with pytest.warns(match="Finishing"), pytest.raises(td.SweepError, match="after 8,0"):
        td.sweep(env, td.TD0(alpha=0.5), episodes=8_100, runs=64)


def test_a_card_is_started_once_enough_work_has_come(monkeypatch):
    class Cpu:
        workers, run_bytes = 2, 1000

    def pays(cpu, seconds, runs=512):
        monkeypatch.setattr(payoff, "estimated_seconds", lambda *_, enough: seconds)
        return ledger.card_would_pay(cpu, Work(runs, None, None))

    monkeypatch.setattr(payoff, "may_have_card", lambda: True)
    ledger, first, second = payoff.Ledger(), Cpu(), Cpu()
    assert not pays(first, 100, runs=511)
    assert [pays(first, 1.0) for _ in range(4)] == [False, False, True, True]
    assert [pays(second, 0.4) for _ in range(3)] == [False, True, True]


@pytest.mark.parametrize(("slices", "expected"), [(2, 64), (10**9, 128)])
def test_the_estimate_scales_a_sample_and_stops_when_it_is_enough(slices, expected, monkeypatch):
    """A slice of 100 runs takes a second, and each of two cores has 3,200."""
    left, clock = itertools.count(slices - 1, -1), itertools.count()
    batch = types.SimpleNamespace(advance=lambda _: next(left) > 0)
    cpu = types.SimpleNamespace(
        workers=2, lanes=32, batch_runs=8192, batch_bytes=2**23, run_bytes=8
    )
    cpu.batch = lambda _, inputs: batch if len(inputs) == 100 else None
    monkeypatch.setattr(payoff, "time", types.SimpleNamespace(perf_counter=clock.__next__))
    assert payoff.estimated_seconds(cpu, Work(6_400, None, np.array), enough=100) == expected


@pytest.mark.parametrize(
    ("platforms", "visible", "expected"),
    [
        ("", "0", True),
        ("cuda,cpu", "1", True),
        ("cpu", "0", False),
        ("", "", False),
        ("", "-1", False),
    ],
)
def test_hidden_cards_are_not_looked_for(platforms, visible, expected, monkeypatch):
    config = types.SimpleNamespace(values={"jax_platforms": platforms})
    monkeypatch.setattr("jaxtd.system.nvidia.jax", types.SimpleNamespace(config=config))
    monkeypatch.setattr("ctypes.CDLL", lambda _: None)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert may_have_card() == expected


def test_a_narrow_sweep_starts_no_device_of_jax():
    code = """
import sys, jaxtd as td
from jax._src import xla_bridge
td.sweep(td.envs.RandomWalk(), td.TD0(alpha=0.1), episodes=3, runs=100, record="rms_error")
td.sweep(td.envs.CliffWalking(), td.Sarsa(alpha=0.1, policy=td.policies.Softmax(1.0)), steps=9)
print(xla_bridge._backends, [x for x in sys.modules if x in ("cuda.core", "jaxtd.engines.cuda")])
"""
    assert output_of(python(code)).strip() == "{} []"


@pytest.mark.exhaustive
def test_an_array_made_before_jax_has_started_works_after():
    code = """
import functools, jax, jax.numpy as jnp, jaxtd as td
from sweep_problems import paying

@functools.cache
def prizes():
    with jax.ensure_compile_time_eval():
        return jnp.arange(200.0)

env = paying(lambda key: prizes()[7 + jax.random.randint(key, (), 0, 1)])
for engine in ("kernel", "xla", "xla"):
    print(td.sweep(env, td.TD0(alpha=0.1), steps=2, engine=engine).total_reward.item())
print((prizes() + jnp.ones(200))[7])
"""
    assert output_of(python(code)).split() == ["14.0", "14.0", "14.0", "8.0"]
