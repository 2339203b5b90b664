"""Run a generated program on the engines, and in a plain loop with no `vmap`."""

import dataclasses
import random
import traceback
from unittest import mock

import jax
import numpy as np

import jaxtd as td
from jaxtd.engines.cpu import KernelEngine
from jaxtd.engines.xla import engine as xla
from jaxtd.kernel import Unsupported
from jaxtd.kernel.back.cpu.rows import Rows, map_rows, with_spare_row
from jaxtd.kernel.back.cpu.widths import widths_for
from jaxtd.kernel.back.host import host_cpu
from jaxtd.runs.programs import _trace_ours
from jaxtd.sweeps.plan.jobs import make_jobs
from jaxtd.sweeps.plan.request import parse_request

from .processors import PROCESSORS, assembly

RUNS = 53
"""More than the widest kernel's lanes, so that lanes are refilled and some end idle."""
REGISTERS = ((4, False), (8, False), (16, True))
"""The lanes of NEON, AVX2 and AVX-512, and whether they have mask registers."""
XLA_WIDTHS = (1, 4, 16, 64)
QUICK_TO_COMPILE = {"xla_backend_optimization_level": 0}
TOO_LARGE = "too large for the kernel"


def job_of(source):
    """Return the job of a short sweep of the program, and its runs' inputs."""
    module = {"__name__": __name__}
    exec(compile(source, "generated.py", "exec"), module)
    env = td.per_run(lambda run: module["World"](-1.5, np.arange(20, dtype=np.int32) * run % 9))
    agent = module["Learner"](rate=td.vary([0.25, 2.0]))
    options = {"runs": RUNS, "max_episode_steps": 7, "record": ["episode_return", "td_error", "q"]}
    # Each clock of the recorder has its own code.
    options |= {"steps": 14, "every": 3} if len(source) % 3 == 0 else {"episodes": 3}
    # These programs read nothing from outside, so the checks for that would only take time.
    with mock.patch("jaxtd.runs.programs._trace_users", _trace_ours.__wrapped__):
        job, *_ = make_jobs(parse_request(env, agent, **options))
    return job, job.inputs(np.arange(RUNS))


def plainly(program, shared, inputs):
    """Return the first and the last state of each run."""

    def one_run(own):
        first = program.start(shared, own)
        return first, jax.lax.while_loop(
            lambda run: program.running(shared, own, run),
            lambda run: program.step(shared, own, run),
            first,
        )

    # XLA's simplifier can merge a slice of a slice, and forget to clamp the inner one.
    options = QUICK_TO_COMPILE | {"xla_disable_hlo_passes": "algsimp"}
    run = jax.jit(one_run, compiler_options=options)
    runs = [run(jax.tree.map(lambda x, k=k: x[k], inputs)) for k in range(RUNS)]
    return jax.tree.map(lambda *leaves: np.stack(leaves), *runs)


def on_kernel(program, shared, inputs, first, rng):
    """Yield the final states at two of the widths of some processor, and build for another."""
    lanes, masks = rng.choice(REGISTERS)
    cpu = dataclasses.replace(host_cpu(), lanes=lanes, mask_registers=masks)
    engine, own = KernelEngine(program, cpu), with_spare_row(inputs, program.inputs)
    *narrower, widest = engine.loop.widths
    for width in (rng.choice(narrower), widest):
        rows = Rows(engine.loop, RUNS, own, map_rows(engine.start, shared, own).leaves[1:])
        queue = np.arange(RUNS)
        while len(queue):
            queue = rows.run(shared, queue, 11, width)
        yield f"the kernel, {width} wide in registers of {lanes}", rows.state()
    # The kernel is right, so any alarm is false.
    engine.check_for(width * engine.workers)(shared, inputs)
    other, traced = rng.choice(list(PROCESSORS.values())), engine.loop.traced
    assembly(traced, other, rng.choice(widths_for(traced, other)))


def on_xla(program, shared, inputs, first, rng):
    width, options = rng.choice(XLA_WIDTHS), xla.CPU.compiler_options | QUICK_TO_COMPILE
    tuning = xla.CPU._replace(widths=(width,), compiler_options=options)
    batch = xla.XlaEngine(program, jax.devices("cpu"), tuning).batch(shared, inputs, first)
    while batch.advance(shared):
        pass
    yield f"XLA, {width} wide", batch.state()


ENGINES = {"kernel": on_kernel, "xla": on_xla}


def find_fault(source, seed, engines=tuple(ENGINES)):
    """Return what goes wrong with a program, or None. `seed` picks the widths."""
    job, inputs = job_of(source)
    arguments = job.traced.program, job.shared, inputs
    first, last = plainly(*arguments)
    expected = jax.tree.leaves_with_path(last)
    for engine in engines:
        try:
            for where, state in ENGINES[engine](*arguments, first, random.Random(seed)):
                for (path, theirs), ours in zip(expected, jax.tree.leaves(state), strict=True):
                    if not np.array_equal(ours, theirs, equal_nan=True):
                        return f"{engine}: {jax.tree_util.keystr(path)} is wrong on {where}"
        except Exception as error:
            if isinstance(error, Unsupported) and "scalar operations" in str(error):
                return TOO_LARGE
            return f"{engine}: {traceback.format_exc(-3)}"
    return None


def shrink(program, fails):
    """Return a program that still `fails`, but would not with any statement less."""
    while smaller := next(filter(fails, program.smaller()), None):
        program = smaller
    return program
