"""The XLA engine, and the choice of engine."""

import os
import re
import subprocess
import sys
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxtd as td
from jaxtd.engines.base import Program, Work
from jaxtd.engines.choose import choose
from jaxtd.engines.xla import engine as xla
from jaxtd.system.cores import usable_cores

pytestmark = [pytest.mark.optimized_xla, pytest.mark.traced_once]

INTEGER = jax.ShapeDtypeStruct((), np.int32)


def collatz():
    """Follow 3n + 1 from a run's own n, for at most the shared number of steps."""

    def step(limit, first, state):
        n, steps, digits = state
        return jnp.where(n % 2, 3 * n + 1, n // 2), steps + 1, digits.at[n % 10].add(1)

    return Program(
        start=lambda limit, first: (first, jnp.int32(0), jnp.zeros(10, jnp.int32)),
        running=lambda limit, first, state: (state[0] != 1) & (state[1] < limit),
        step=step,
        finish=lambda limit, first, state: state[2],
        shared=INTEGER,
        inputs=INTEGER,
    )


def last_digits(n, limit):
    counts = [0] * 10
    while n != 1 and sum(counts) < limit:
        counts[n % 10] += 1
        n = 3 * n + 1 if n % 2 else n // 2
    return counts


def complete(batch, limit):
    while batch.advance(np.int32(limit)):
        pass
    return batch.finish(np.int32(limit)).tolist()


GPU_SHAPED = xla.GPU._replace(widths=(8, 64), trips=32)


@pytest.mark.parametrize("tuning", [xla.CPU, GPU_SHAPED], ids=["cpu", "gpu-shaped"])
def test_lanes_are_refilled_narrowed_paused_and_restored(tuning, monkeypatch):
    monkeypatch.setattr(xla, "REFILL_COST", 10)
    monkeypatch.setattr(xla, "COMPILE_COST", 0)
    engine = xla.XlaEngine(collatz(), jax.devices("cpu")[:1], tuning)
    firsts = np.arange(1, 1000, dtype=np.int32)
    batch = engine.batch(np.int32(20), firsts)
    assert complete(batch, 20) == [last_digits(n, 20) for n in firsts.tolist()]
    restored = engine.batch(np.int32(20), firsts, batch.state())
    whole = [last_digits(n, 999) for n in firsts.tolist()]
    assert complete(batch, 999) == whole
    assert complete(restored, 999) == whole


AGENTS = {
    "sarsa": td.Sarsa(alpha=0.3, gamma=0.97),
    "expected, softmax": td.ExpectedSarsa(alpha=0.3, gamma=0.9, policy=td.policies.Softmax(0.7)),
    "double, schedule": td.DoubleExpectedSarsa(alpha=td.schedules.Inverse(power=0.6), gamma=0.9),
    "monte carlo": td.MonteCarlo(alpha=0.1, gamma=0.9),
}


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["expected, softmax", "monte carlo"])
def test_bits_do_not_depend_on_the_number_of_lanes(name):
    def sweep(runs):
        agent = AGENTS[name]
        sums = {"spread": lambda e: e.values.std(), "norm": lambda e: jnp.vdot(e.values, e.values)}
        record = sums, "episode_return", "abs_td_error", agent.table
        env = td.envs.WindyGridworld(stochastic_wind=True)
        options = {"episodes": 8, "max_episode_steps": 60, "engine": "xla", "record": record}
        return td.sweep(env, agent, runs=runs, **options)

    few, many = sweep([3, 50, 69]), sweep(70)
    for variable in few:
        np.testing.assert_array_equal(few[variable], many[variable].sel(run=few.run))


@pytest.mark.routine("monte carlo")
@pytest.mark.parametrize("name", AGENTS)
def test_a_step_computes_nothing_the_size_of_a_table(name, monkeypatch):
    programs = []
    original = xla._advance

    def spy(*arguments):
        programs.append(arguments)
        return original(*arguments)

    monkeypatch.setattr(xla, "_advance", spy)
    td.sweep(td.envs.RandomWalk(size=1237), AGENTS[name], steps=1, engine="xla")
    static, traced = programs[0][:3], programs[0][3:]
    shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), traced)
    advance = jax.jit(lambda *arguments: original(*static, *arguments), donate_argnums=2)
    text = advance.lower(*shapes).compile(xla.CPU.compiler_options).as_text()
    operations = set(re.findall(r"= \w+\[4,(?:1237|1000)\b\S* ([\w-]+)\(", text))
    assert "scatter" in operations
    assert operations <= {"scatter", "fusion", "parameter", "get-tuple-element", "bitcast"}


def python(code, **environment):
    command = [sys.executable, "-c", code]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.exhaustive
def test_several_devices_share_a_sweep():
    code = """
import jax, jaxtd as td
from jaxtd.engines.xla.engine import XlaBatch

used, state = set(), XlaBatch.state
def spy(batch):
    used.add(batch._device)
    return state(batch)
XlaBatch.state = spy

def sweep(device):
    env, agent = td.envs.CliffWalking(), td.Sarsa(alpha=0.5)
    return td.sweep(env, agent, episodes=5, runs=700, engine="xla", device=device)

alone = sweep(jax.devices()[2])
assert used == {jax.devices()[2]}
assert sweep(jax.devices()).equals(alone)
assert used == set(jax.devices())
"""
    python(code, JAX_NUM_CPU_DEVICES="3", JAX_PLATFORMS="cpu")


@pytest.mark.exhaustive
def test_the_kernel_has_xla_compile_nothing():
    code = """
import jax, jaxtd as td
events = []
jax.monitoring.register_event_duration_secs_listener(lambda name, *_, **__: events.append(name))
for engine, compiles in ("auto", False), ("xla", True):
    td.sweep(td.envs.CliffWalking(), td.Sarsa(alpha=0.5), episodes=2, device="cpu", engine=engine)
    assert any("backend_compile" in name for name in events) == compiles
"""
    python(code)


WORK = Work(9, np.int32(50), lambda runs: np.int32(runs + 1))


def test_auto_takes_the_kernel_and_engines_are_kept():
    program = collatz()
    assert choose(program, WORK).name == "kernel"
    assert choose(program, WORK) is choose(program, WORK, engine="kernel")
    assert choose(program, WORK, engine="xla") is choose(program, WORK, engine="xla")
    assert choose(program, WORK, engine="xla", device="cpu").workers == usable_cores()


@pytest.mark.parametrize(
    ("side", "step", "name"),
    [
        (96, lambda x: x @ x.T + 1, "xla"),
        (72, lambda x: x @ x.T + 1, "kernel"),
        (
            96,
            lambda x: x + jax.lax.fori_loop(0, 17, lambda _, m: m @ m, jnp.eye(96, dtype=int)),
            "kernel",
        ),
    ],
)
def test_auto_leaves_to_xla_a_large_product_of_matrices_at_each_step(side, step, name):
    program = Program(
        lambda _, first: jnp.full((side, side), first), lambda limit, _, x: x[0, 0] < limit,
        lambda _, __, x: step(x), lambda *x: x[2][0, 0], INTEGER, INTEGER,
    )  # fmt: skip
    assert choose(program, WORK).name == name
    assert choose(program, WORK, engine="kernel").name == "kernel"


def test_auto_falls_back_with_one_warning_and_kernel_raises():
    from jaxtd.kernel import Unsupported

    def step(limit, first, count):
        return count + jnp.fft.fft(jnp.full(4, count + 1.0, jnp.float32))[0].real

    program = Program(
        lambda *_: jnp.float32(0), lambda limit, _, x: x < limit, step, lambda *x: x[2],
        INTEGER, INTEGER,
    )  # fmt: skip
    with pytest.warns(UserWarning, match=r"(?s)XLA.*(fft|complex).*test_xla.py"):
        engine = choose(program, WORK)
    assert complete(engine.batch(np.int32(5), np.int32([0])), 5) == [24]
    with warnings.catch_warnings(action="error"):
        assert choose(program, WORK) is engine
    with pytest.raises(Unsupported, match="fft|complex"):
        choose(program, WORK, engine="kernel")


@pytest.mark.parametrize("bad", [{"engine": "numba"}, {"device": "abacus"}, {"device": []}])
def test_bad_names(bad):
    with pytest.raises(ValueError, match=f"{next(iter(bad))} must be"):
        choose(collatz(), WORK, **bad)
