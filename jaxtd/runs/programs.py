"""From a blueprint to the `Program` that an engine compiles."""

import dataclasses
import functools
import hashlib
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxtd.engines.base import Program
from jaxtd.runs.blueprint import Blueprint
from jaxtd.runs.budget import Budget
from jaxtd.runs.state import Limits, Run
from jaxtd.runs.step import Task
from jaxtd.runs.streams import run_key
from jaxtd.runs.tracing import explained
from jaxtd.system.jax_internals import lower

SLOTS = (100, 1000, 8000)
"""Lengths of a run's record buffers. Unused slots cost cache, and each refill costs Python."""
PAGE_BYTES = 2**16
"""The buffers are shorter if they would hold more than this."""


class Shared(NamedTuple):
    """The same for every run of a job."""

    seed: Any
    limits: Limits
    arrays: tuple[Any, ...]
    truths: Any
    """The tables that `rms_error` compares with, stacked."""


class Inputs(NamedTuple):
    """A run's own."""

    run: Any
    scalars: tuple[Any, ...]
    truth: Any
    """An index into `truths`."""


@dataclasses.dataclass(frozen=True, eq=False)
class Traced:
    """A program, and the shapes of what one run of it holds and gives."""

    program: Program
    state: Run
    slots: int
    entry: Any
    table: dict[str, Any]

    @functools.cached_property
    def digest(self) -> str:
        """A hash of the computation, which changes when the user edits their code."""
        program = self.program

        def whole(shared: Shared, inputs: Inputs, run: Run) -> Any:
            rest = program.step(shared, inputs, run), program.finish(shared, inputs, run)
            return program.start(shared, inputs), rest

        lowered, constants = lower(jax.jit(whole).trace(program.shared, program.inputs, self.state))
        digest = hashlib.sha256(lowered.as_text().encode())
        for constant in constants:
            digest.update(constant.tobytes())
        return digest.hexdigest()


def trace(blueprint: Blueprint, shared: Shared, inputs: Inputs, budget: Budget) -> Traced:
    """Return the program for data like this. `inputs` has a leading axis of runs."""
    known = budget.unit == "episodes" and blueprint.recording.names
    slots = next((n for n in SLOTS if n >= budget.amount), SLOTS[-1]) if known else SLOTS[1]
    shared_shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), shared)
    input_shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), inputs)
    # These settings change what the same Python traces to.
    settings = jax.config.jax_enable_x64, jax.config.jax_threefry_partitionable  # type: ignore[attr-defined]
    return _trace(blueprint, shared_shapes, input_shapes, slots, settings)


@functools.lru_cache(maxsize=128)
def _trace(
    blueprint: Blueprint, shared: Shared, inputs: Inputs, slots: int, settings: Any
) -> Traced:
    program = _program(blueprint, shared, inputs, slots)
    run = _shapes(program.start, shared, inputs)
    if size_in_bytes(run.records) > PAGE_BYTES:
        slots = max(PAGE_BYTES * slots // size_in_bytes(run.records), 1)
        program = _program(blueprint, shared, inputs, slots)
        run = _shapes(program.start, shared, inputs)
    # Every mistake in the user's code shows here, and the engines reuse these traces.
    _shapes(program.step, shared, inputs, run)
    entry = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), run.records)
    return Traced(program, run, slots, entry, _shapes(program.finish, shared, inputs, run))


def _shapes(function: Any, *args: Any) -> Any:
    with explained("the environment or agent"):
        results = jax.eval_shape(function, *args)
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), results)


def _program(blueprint: Blueprint, shared: Shared, inputs: Inputs, slots: int) -> Program:
    def task(shared: Shared, inputs: Inputs) -> Task:
        truth = None if shared.truths is None else shared.truths[inputs.truth]
        return blueprint.task(inputs.scalars, shared.arrays, truth, slots)

    def start(shared: Shared, inputs: Inputs) -> Run:
        return task(shared, inputs).start(run_key(shared.seed, inputs.run))

    def running(shared: Shared, inputs: Inputs, run: Run) -> Any:
        return task(shared, inputs).running(run, shared.limits)

    def step(shared: Shared, inputs: Inputs, run: Run) -> Run:
        return task(shared, inputs).step(run, shared.limits)

    def finish(shared: Shared, inputs: Inputs, run: Run) -> Any:
        return blueprint.recording.table(task(shared, inputs).agent, run.memory)

    start, step = jax.jit(start, inline=True), jax.jit(step, inline=True)
    return Program(start, running, step, finish, shared, inputs)


def size_in_bytes(shapes: Any) -> int:
    """Return the size of a pytree of arrays or their shapes."""
    return sum(x.size * np.dtype(x.dtype).itemsize for x in jax.tree.leaves(shapes))
