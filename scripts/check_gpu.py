"""Check the GPU kernel against the CPU's, bit for bit, for every built-in agent and environment.

With --compile-only it needs no GPU: it builds every kernel with ptxas, and reports on them.
"""

import argparse
import dataclasses
import functools
import importlib.metadata
import itertools
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import jax

import jaxtd as td
from jaxtd.cli.agents import built_in_agents
from jaxtd.engines.cpu import KernelEngine
from jaxtd.engines.cuda import CudaEngine
from jaxtd.kernel.back.cuda.ptx import ptx
from jaxtd.kernel.back.host import host_cpu
from jaxtd.policies import Softmax
from jaxtd.schedules import Inverse
from jaxtd.sweeps.plan.jobs import make_jobs
from jaxtd.sweeps.plan.request import parse_request
from jaxtd.system.nvidia import HOW_TO_INSTALL

ALPHA = td.vary([0.1, 0.7])
AGENTS = {
    **{kind.__name__: kind(alpha=ALPHA) for kind in built_in_agents().values()},
    "TDLambda": td.TDLambda(alpha=td.vary([0.02, 0.1])),  # It diverges with larger steps.
    "Sarsa, softmax, 1/n": td.Sarsa(alpha=Inverse(clock="visit"), policy=Softmax(1.0)),
}
ENVIRONMENTS = {
    "CliffWalking": td.envs.CliffWalking(),
    "WindyGridworld": td.envs.WindyGridworld(king_moves=True, stochastic_wind=True),
    "RandomWalk": td.envs.RandomWalk(),
    "MaximizationBias": td.envs.MaximizationBias(),
    "GridWorld": td.envs.GridWorld("S..#\n.H..\n...G", slip=0.2),
    "AccessControl": td.envs.AccessControl(),
    "Switching": td.envs.Switching(td.envs.DynaMaze(), td.envs.DynaMaze(slip=0.2), at_step=500),
    # Too large for shared memory.
    "TabularMDP": td.envs.TabularMDP(td.envs.RandomWalk(size=1001).model()),
}
CAR = td.envs.MountainCar()
TILED = td.SarsaLambda(alpha=0.05, features=td.features.TileCoding(CAR.low, CAR.high))
BUDGET = {"episodes": 1_100}
RUNS_ON_A_CARD = 1_000
"""With two step sizes, each of a card's four batches has 15 full warps and part of one."""
RECORDERS = {
    "every, on steps": {"steps": 900, "every": 7, "record": ["reward", "cumulative_reward"]},
    "greedy_return": {"episodes": 30, "every": 5, "record": ["greedy_return", "td_error"]},
    "rms_error, reduced": {"episodes": 30, "record": "rms_error", "reduce": True},
    "a function, marked": {
        "episodes": 30,
        "record": {"largest": lambda episode: episode.values.max()},
        "on_failure": "mark",
    },
}
SHARED_BYTES = {75: 64 * 1024, 86: 100 * 1024, 90: 228 * 1024, 120: 100 * 1024}
"""On each multiprocessor of a T4, an RTX 30, an H100 and an RTX 50."""


@dataclasses.dataclass
class Build:
    """What ptxas says of a kernel."""

    ptx: str
    registers: int
    spilled_bytes: int
    stack_bytes: int


class Assembler:
    """Stands in for a card, to build kernels that are not to be run."""

    model, processors, free_bytes = "ptxas", 1, 2**30

    def __init__(self, architecture):
        self.architecture, self.shared_bytes = architecture, SHARED_BYTES[architecture]

    def load(self, text, block_bytes):
        wheel = importlib.metadata.distribution("nvidia-cuda-nvcc-cu12")
        ptxas = wheel.locate_file("nvidia/cuda_nvcc/bin/ptxas")
        code = ptx(text, self.architecture)
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "kernel.ptx").write_text(code)
            command = [ptxas, "--verbose", f"--gpu-name=sm_{self.architecture}", "kernel.ptx"]
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(done.stderr)
        patterns = r"(\d+) registers", r"(\d+) bytes spill stores", r"(\d+) bytes stack frame"
        return Build(code, *(int(re.search(pattern, done.stderr)[1]) for pattern in patterns))


def engine_for(env, agent, cards, **options):
    """Return the engine of a sweep with a time limit, and by default the default recording."""
    (job,) = make_jobs(parse_request(env, agent, max_episode_steps=1, **options or BUDGET))
    return CudaEngine(KernelEngine(job.traced.program, host_cpu()), cards)


def cases():
    """Yield a title and the arguments of a sweep, for everything that is built in."""
    for (where, env), (who, agent) in itertools.product(ENVIRONMENTS.items(), AGENTS.items()):
        yield f"{where}, {who}", env, agent, {}
    yield "MountainCar, SarsaLambda with tiles", CAR, TILED, {}
    for what, options in RECORDERS.items():
        yield f"Recording {what}", ENVIRONMENTS["GridWorld"], AGENTS["QLearning"], options


def compile_all():
    cards = [Assembler(architecture) for architecture in SHARED_BYTES]
    print("Of the loop: registers, spilled bytes and bytes of shared memory for each block")
    print(f"{'':40}" + "".join(f"{f'sm_{card.architecture}':>20}" for card in cards))
    for title, env, agent, options in cases():
        engine, line = engine_for(env, agent, cards, **options), f"{title:40}"
        for card in cards:
            engine.start.on(card)
            engine.finish.on(card)
            build, block_bytes = engine.loop.on(card)
            line += f"{build.registers:8}{build.spilled_bytes:4}{block_bytes:8}"
        print(line, flush=True)


def differences(env, agent, gpus, runs=70, **options):
    """Return the variables that are not the same bits on the GPU and the CPU, or its error."""
    call = {"runs": runs, "max_episode_steps": 40} | (options or BUDGET)
    sweep = functools.partial(td.sweep, env, agent, engine="kernel", progress=False, **call)
    theirs = sweep(device="cpu")
    try:
        ours = sweep(device=gpus)
    except RuntimeError as error:
        return [str(error)]
    return [name for name in theirs if _bits(ours[name].values) != _bits(theirs[name].values)]


def _bits(array):
    return array.tolist() if array.dtype == object else array.tobytes()


def check_all():
    try:
        gpus = jax.local_devices(backend="gpu")
    except RuntimeError:
        sys.exit(f"JAX finds no GPU. {HOW_TO_INSTALL}, or use --compile-only.")
    failures = 0
    for gpu in {gpu.device_kind: gpu for gpu in gpus}.values():
        for title, env, agent, options in cases():
            wrong = differences(env, agent, gpu, runs=RUNS_ON_A_CARD, **options)
            print(f"{gpu.device_kind}: {title:40}", wrong or "same bits", flush=True)
            failures += bool(wrong)
    if failures:
        sys.exit(f"FAILED in {failures} cases.")
    print("Passed.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--compile-only", action="store_true")
    compile_all() if parser.parse_args().compile_only else check_all()
