"""From a blueprint to the `Program` that an engine compiles."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax

from jaxtd.core.draws import FROZEN_DRAW, refusing_draws
from jaxtd.core.keys import as_key
from jaxtd.core.tracing import afresh, explained, with_standard_randomness
from jaxtd.engines.base import Program, size_in_bytes
from jaxtd.runs.blueprint import Blueprint
from jaxtd.runs.frozen import Frozen
from jaxtd.runs.measures import Scene
from jaxtd.runs.memo import MOST_KEPT, Memo
from jaxtd.runs.state import Limits, Run
from jaxtd.runs.step import Task, running
from jaxtd.runs.streams import run_key
from jaxtd.runs.world import World

PAGE_BYTES = 2**16
"""Buffers that are emptied as they fill are made shorter if they would hold more than this."""


class Shared(NamedTuple):
    """The same for every run of a job."""

    seed: Any
    """None if each run brings its own key."""
    limits: Limits
    arrays: tuple[Any, ...]
    known: dict[str, Any]
    """Stacks of the tables that `knowledge` makes."""


class Inputs(NamedTuple):
    """A run's own."""

    run: Any
    """Its id, or with no seed the words of its key."""
    scalars: tuple[Any, ...]
    arrays: tuple[Any, ...]
    """Those of an environment that is the run's own. They come before the shared ones."""
    known: dict[str, Any]
    """An index into each stack."""


@dataclasses.dataclass(frozen=True, eq=False)
class Traced:
    """A program, and the shapes of what one run of it holds and gives."""

    program: Program
    parts: tuple[Frozen, ...]
    state: Run
    slots: int
    finals: dict[str, Any]

    @functools.cached_property
    def digest(self) -> str:
        """A hash of the computation, which changes with any code or constant that it uses."""
        return b"".join(part.digest() for part in self.parts).hex()

    def is_intact(self) -> bool:
        """Return whether it is as it was. A trace shares users' NumPy arrays, which can change."""
        return all(part.is_intact() for part in self.parts)


class _Order(NamedTuple):
    """All that decides a trace, short of what users' code reads from outside."""

    blueprint: Blueprint
    structure: Any
    shapes: tuple[Any, ...]
    slots: int
    paged: bool
    x64: bool


_by_digest = Memo[Traced]()


class Tracer:
    """Traces for one call. Users' code is traced anew for each, and compiled only if it differs."""

    def __init__(self) -> None:
        self._done: dict[_Order, Traced] = {}

    def trace(
        self, blueprint: Blueprint, shared: Shared, inputs: Inputs, slots: int, paged: bool = True
    ) -> Traced:
        """Return the program for data like this, where `inputs` are those of one run."""
        leaves, structure = jax.tree.flatten((shared, inputs))
        shapes = tuple(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in leaves)
        order = _Order(
            blueprint, structure, shapes, slots, paged, jax.config.read("jax_enable_x64")
        )
        if order not in self._done:
            users = blueprint.has_users_code()
            self._done[order] = _trace_users(order) if users else _trace_ours(order)
        return self._done[order]


@functools.lru_cache(MOST_KEPT)
def _trace_ours(order: _Order) -> Traced:
    with with_standard_randomness():
        return _trace(order)


def _trace_users(order: _Order) -> Traced:
    with afresh(), refusing_draws():
        traced = _trace(order)
    if not all(part.is_self_contained() for part in traced.parts):
        return traced
    key = traced.digest, order.structure, order.shapes
    if kept := _by_digest.find(key):
        return kept
    # This catches a source of chance that no line names.
    with afresh():
        if _trace(order).digest != traced.digest:
            raise ValueError(
                f"your code differs each time it is traced. Most likely it {FROZEN_DRAW}"
            )
    return _by_digest.keep(key, traced)


def _trace(order: _Order) -> Traced:
    """Every mistake in the user's code shows here."""
    blueprint, given = order.blueprint, jax.tree.unflatten(order.structure, order.shapes)

    def task(shared: Shared, inputs: Inputs) -> Task:
        env, agent = blueprint.layout.join(inputs.scalars, (*inputs.arrays, *shared.arrays))
        known = {name: stack[inputs.known[name]] for name, stack in shared.known.items()}
        scene = Scene(World.of(env, agent), agent, shared.limits, blueprint.time_limited, known)
        return Task(scene, blueprint.recorder, order.slots)

    def begin(shared: Shared, inputs: Inputs) -> Run:
        key = as_key(inputs.run) if shared.seed is None else run_key(shared.seed, inputs.run)
        return task(shared, inputs).start(key)

    with explained():
        start = Frozen(begin, *given)
        run, size = start.shapes, size_in_bytes(start.shapes.records)
        if order.paged and size > PAGE_BYTES and order.slots > 1:
            return _trace(order._replace(slots=max(PAGE_BYTES * order.slots // size, 1)))
        step = Frozen(lambda shared, inputs, run: task(shared, inputs).step(run), *given, run)
        finish = Frozen(
            lambda shared, inputs, run: task(shared, inputs).finish(run), *given, run, inline=True
        )
    program = Program(
        start.function,
        lambda shared, inputs, run: running(run, shared.limits),
        step.function,
        finish.function,
        shared=given[0],
        inputs=given[1],
        milestones=lambda run: run.tally.episodes,
    )
    return Traced(program, (start, step, finish), run, order.slots, finish.shapes)
