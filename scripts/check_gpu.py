"""Check the GPU kernel against the CPU's, bit for bit, and time it beside XLA on the same card.

Once this has passed, sweeps that name no device may use that model of card.
With --compile-only it needs no GPU: it builds every kernel with ptxas, and reports on them.
"""

import argparse
import dataclasses
import functools
import importlib.metadata
import itertools
import math
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import jax
import numpy as np

import jaxtd as td
from jaxtd.cli.agents import built_in_agents
from jaxtd.cli.interrupts import on_ctrl_c
from jaxtd.engines.approval import approve
from jaxtd.engines.cuda import CudaEngine
from jaxtd.figures import figure_6_3
from jaxtd.kernel.back.cuda.ptx import ptx
from jaxtd.policies import Softmax
from jaxtd.schedules import Inverse
from jaxtd.sweeps.plan.jobs import make_jobs
from jaxtd.sweeps.plan.request import parse_request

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
# More episodes than a page of records holds, and a last warp that is not full.
COMPARED = {"episodes": 1_100, "max_episode_steps": 40, "runs": 35}
SHARED_BYTES = {80: 163 * 1024, 90: 227 * 1024}
"""The most that a block may have, on an A100 and an H100."""
WIDTHS = (10**2, 10**3, 10**4, 10**5, 10**6)
PATIENCE_SECONDS = 10


@dataclasses.dataclass
class Build:
    """What ptxas says of a kernel."""

    ptx: str
    registers: int
    spilled_bytes: int
    stack_bytes: int


class Assembler:
    """Stands in for a card, to build kernels that are not to be run."""

    processors, free_bytes = 1, 2**30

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


def engine_for(env, agent, cards):
    """Return the engine of a sweep with a time limit and the default recording."""
    (job,) = make_jobs(parse_request(env, agent, episodes=1, max_episode_steps=1))
    return CudaEngine(job.traced.program, cards)


def compile_all():
    cards = [Assembler(architecture) for architecture in SHARED_BYTES]
    print("Of the loop: registers, spilled bytes and bytes of shared memory for each block")
    print(f"{'':40}" + "".join(f"{f'sm_{card.architecture}':>20}" for card in cards))
    for (where, env), (who, agent) in itertools.product(ENVIRONMENTS.items(), AGENTS.items()):
        engine, line = engine_for(env, agent, cards), f"{where:18}{who:22}"
        for card in cards:
            engine.start.on(card)
            engine.finish.on(card)
            build, block_bytes = engine.loop.on(card)
            line += f"{build.registers:8}{build.spilled_bytes:4}{block_bytes:8}"
        print(line, flush=True)


def differences(env, agent, gpus):
    """Return the variables that are not the same bits on the GPU and the CPU, or its error."""
    sweep = functools.partial(td.sweep, env, agent, engine="kernel", progress=False, **COMPARED)
    theirs = sweep(device="cpu")
    try:
        ours = sweep(device=gpus)
    except RuntimeError as error:
        return [str(error)]
    return [name for name in theirs if ours[name].values.tobytes() != theirs[name].values.tobytes()]


def compare_all(gpus):
    """Print a line for each environment, and return whether all agreed."""
    passed = True
    problems = [(where, env, AGENTS) for where, env in ENVIRONMENTS.items()]
    for where, env, agents in [*problems, ("MountainCar", CAR, {"SarsaLambda, tiles": TILED})]:
        found = {who: differences(env, agent, gpus) for who, agent in agents.items()}
        wrong = {who: names for who, names in found.items() if names}
        print(f"{where:18}", f"DIFFERS: {wrong}" if wrong else "same bits", flush=True)
        passed &= not wrong
    return passed


def seconds(work):
    """Return how long `work` takes, or infinity if it had to be interrupted."""
    timer = threading.Timer(PATIENCE_SECONDS, signal.raise_signal, [signal.SIGINT])
    began = time.perf_counter()
    try:
        # A background job starts with the signal ignored.
        with on_ctrl_c(signal.default_int_handler):
            timer.start()
            work()
    except KeyboardInterrupt:
        if time.perf_counter() - began < PATIENCE_SECONDS:
            raise
        return math.inf
    finally:
        timer.cancel()
    return time.perf_counter() - began


def time_row(title, agents, episodes, runs, contenders):
    """Print and return each contender's seconds, once it has compiled."""
    times, steps = {}, []
    for name, options in contenders.items():

        def sweep(episodes=episodes, options=options):
            budget = {"episodes": episodes, "runs": runs, "record": (), "progress": False}
            steps.append(
                int(td.sweep(td.envs.CliffWalking(), agents, **budget, **options).steps.sum())
            )

        seconds(functools.partial(sweep, 1))
        times[name] = seconds(sweep)
        if times[name] < 1:  # XLA compiles narrower loops as it comes to want them.
            times[name] = min(times[name], seconds(sweep))
    cells = [
        f"{took:.3f} s, {max(steps) / took:.1e}" if took < math.inf else f"> {PATIENCE_SECONDS} s"
        for took in times.values()
    ]
    print(f"{title:24}" + "".join(f"{cell:>22}" for cell in cells), flush=True)
    return times


def time_all(gpus):
    """Print the table, and return the fewest runs from which the GPU beat the CPU, if it did."""
    contenders = {
        "GPU kernel": {"engine": "kernel", "device": gpus},
        "GPU XLA": {"engine": "xla", "device": gpus},
        "CPU kernel": {"engine": "kernel", "device": "cpu"},
    }
    print(f"{'Time and steps/s':24}" + "".join(f"{name:>22}" for name in contenders))
    fewest = None
    for runs in WIDTHS:
        times = time_row(f"{runs:,} runs", td.ExpectedSarsa(alpha=0.5), 100, runs, contenders)
        fewest = (fewest or runs) if times["GPU kernel"] < times["CPU kernel"] else None
    alpha = td.vary(np.linspace(0.1, 1, 19))
    agents = {name: method(alpha=alpha) for name, (method, *_) in figure_6_3.METHODS.items()}
    for phase, episodes in figure_6_3.EPISODES.items():
        time_row(f"Figure 6.3, {phase}", agents, episodes, figure_6_3.RUNS[phase], contenders)
    return fewest


def gpus_by_model():
    try:
        gpus = jax.local_devices(backend="gpu")
    except RuntimeError:
        sys.exit("JAX finds no GPU. Install jaxtd[cuda] where there is one, or use --compile-only.")
    return {a.device_kind: [b for b in gpus if b.device_kind == a.device_kind] for a in gpus}


def check_all():
    for model, gpus in gpus_by_model().items():
        print(model)
        approve(model, None)  # An earlier pass must not outlive a failure.
        if not compare_all(gpus):
            sys.exit("FAILED: do not use the kernel on this card.")
        fewest = time_all(gpus)
        marker = approve(model, fewest)
        use = f"from {fewest:,} runs" if fewest else "only when asked to: the CPU was faster"
        print(f"Passed. Sweeps will use this model {use}. That is noted in {marker}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--compile-only", action="store_true")
    compile_all() if parser.parse_args().compile_only else check_all()
