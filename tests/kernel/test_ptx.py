"""The GPU's code, built by NVIDIA's assembler."""

import re
import sys
from itertools import cycle, product

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jaxtd as td
from jaxtd.kernel import Unsupported
from jaxtd.kernel.back.cuda.ptx import ARCHITECTURES, ptx
from jaxtd.kernel.back.cuda.rows import GpuKernel
from jaxtd.kernel.front.program import trace_map
from scripts.check_gpu import AGENTS, CAR, ENVIRONMENTS, SHARED_BYTES, Assembler, cases, engine_for

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="ptxas is installed only on Linux")

EMPTY = "define ptx_kernel void @kernel() {\nret void\n}"
INEXACT = re.compile(r"\b(?:add|sub|mul|mad|div|sqrt|rcp)\.f(?:32|64)|\.(?:approx|full|ftz)\b")
"""Without a rounding mode, the driver may fuse a multiplication with an addition."""


def build(function, dtype, architecture=90):
    scalar = jax.ShapeDtypeStruct((), dtype)
    traced = trace_map(lambda _, pair: function(*pair), (), (scalar, scalar))
    return GpuKernel(traced).on(Assembler(architecture))[0].ptx


CASES = {
    **{who: (env, AGENTS[who], {}) for who, env in zip(AGENTS, cycle(ENVIRONMENTS.values()))},
    **{title: case for title, *case in cases() if title.startswith(("MountainCar", "Recording"))},
}


@pytest.mark.routine("DynaQ|softmax|tiles")
@pytest.mark.parametrize("case", CASES)
def test_every_agent_environment_and_recorder_builds_without_spills(case):
    env, agent, options = CASES[case]
    cards = [Assembler(architecture) for architecture in SHARED_BYTES]
    engine = engine_for(env, agent, cards, **options)
    # Starts and finishes are much alike, so the cards take turns at them.
    turn = cards[list(CASES).index(case) % len(cards)]
    ends = (engine.start, turn), (engine.finish, turn)
    for kernel, card in (*ends, *product([engine.loop], cards)):
        built = kernel.on(card)[0]
        assert f".target sm_{card.architecture}" in built.ptx
        # Traces on eight tilings take all 255 registers, and on some cards a few words more.
        assert max(built.spilled_bytes, built.stack_bytes) <= 32 * (env is CAR)
        assert not INEXACT.search(built.ptx)


def test_every_access_names_its_memory():
    card = Assembler(90)
    code = engine_for(td.envs.CliffWalking(), AGENTS["Sarsa"], [card]).loop.on(card)[0].ptx
    assert set(re.findall(r"\b(?:ld|st)\.(\w+)", code)) == {"param", "global", "shared"}


@pytest.mark.parametrize("bits", [32, 64])
def test_arithmetic_is_ieee_and_not_fused(bits):
    with jax.enable_x64():
        code = build(lambda a, b: (a * b + a, a - a * a, a / b, 1 / b, jnp.sqrt(a)), f"float{bits}")
    assert all(f"{name}.rn.f{bits}" in code for name in ("mul", "add", "sub", "div", "sqrt"))
    assert "fma" not in code and not INEXACT.search(code)


def test_all_float32_functions_build():
    def everything(a, b):
        unary = jnp.floor, jnp.ceil, jnp.round, lax.round, jnp.sign, jnp.exp, jnp.expm1, jnp.log
        unary += jnp.log1p, jnp.sin, jnp.tan, jnp.tanh, lax.rsqrt, lax.logistic, lax.erf_inv
        whole = [a.astype(dtype) for dtype in (bool, np.int8, np.uint16, np.int32, np.uint32)]
        return [f(a) for f in unary], a**b, jnp.maximum(a, b), whole

    assert not INEXACT.search(build(everything, np.float32, 75))


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "uint64"])
def test_all_integer_functions_build(dtype):
    def everything(a, b):
        return a // b, a % b, a << b, a >> b, lax.clz(a), lax.population_count(a), a.astype("f4")

    with jax.enable_x64():
        assert ".entry kernel" in build(everything, dtype, 75)


def test_a_card_gets_its_own_architecture_or_the_last_before_it(capfd):
    for card, target in [*zip(ARCHITECTURES, ARCHITECTURES, strict=True), (103, 100), (990, 120)]:
        assert f".target sm_{target}\n" in ptx(EMPTY, card)
    assert capfd.readouterr().err == ""
    with pytest.raises(Unsupported, match="sm_35"):
        ptx(EMPTY, 35)
