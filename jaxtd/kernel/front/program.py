"""Trace `while running(...): state = step(...)` into a graph, for any target."""

import contextlib
import dataclasses
import functools
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

import chex
import jax

from jaxtd.kernel.errors import Overwritten, Unsupported
from jaxtd.kernel.front.arrays import TINY, Array, Filled, Scalars, Stored, constant_array
from jaxtd.kernel.front.fills import assign
from jaxtd.kernel.front.forwarding import forwarded_loads
from jaxtd.kernel.front.interpreter import interpret
from jaxtd.kernel.front.operations import OPERATIONS
from jaxtd.kernel.front.place import Haste, Place
from jaxtd.kernel.front.stablehlo import DTYPES, Module
from jaxtd.kernel.middle.graph import Graph
from jaxtd.kernel.middle.nodes import Buffer, Node, everything, walk
from jaxtd.kernel.middle.schedule import Schedule, schedule_of

LARGEST_ARRAY = 2**30 - 1
"""Positions are int32, and a per-run buffer has at least one row and a spare."""
SMALL_COPY = 128
"""Copying this many elements costs less than the rest of a step."""
ATTEMPTS = 7
"""Each has less haste, or copies the tables that the one before could not change. The last, all."""

_compiling = threading.RLock()


@dataclasses.dataclass
class Lane:
    """What one lane does. An "input" node's detail is the (buffer, element) it is read from."""

    buffers: list[Buffer]
    """The leaves of shared, inputs and state, then constants and scratch space."""
    given: int
    """How many of the buffers the caller provides."""
    state: Any
    """The `jax.ShapeDtypeStruct`s of one run's state."""
    running: Node
    changes: dict[Node, Node]
    """The next value of each input that a step changes."""
    effects: list[Node]
    """The last version of each table."""
    forwarded: dict[Node, Node]
    """What some loads will give in the next step. A driver may keep that, and spare the load."""
    copied: dict[int, str | None]
    """The large leaves of the state that a step copies whole, and the user's line behind that."""

    def roots(self) -> list[Node]:
        return [*self.changes.values(), *self.effects]

    @functools.cached_property
    def test(self) -> Schedule:
        return Schedule([self.running])

    @functools.cached_property
    def step(self) -> Schedule:
        return Schedule([*self.roots(), *self.forwarded.values()])

    def inputs(self) -> list[Node]:
        reached = walk([self.running, *self.changes, *self.roots()])
        return sorted((x for x in reached if x.op == "input"), key=lambda x: x.number)


@contextlib.contextmanager
def deep_recursion() -> Iterator[None]:
    """Allow for recursion along chains of nodes, which are thousands long."""
    with _compiling:
        limit = sys.getrecursionlimit()
        sys.setrecursionlimit(max(limit, 100_000))
        try:
            yield
        finally:
            sys.setrecursionlimit(limit)


def trace_loop(
    running: Callable[..., Any], step: Callable[..., Any], shared: Any, inputs: Any, state: Any
) -> Lane:
    """Trace a loop. Both functions take (shared, inputs, state), given here as shapes."""

    def both(*args: Any) -> Any:
        return running(*args), step(*args)

    traced = jax.jit(both, keep_unused=True).trace(shared, inputs, state)
    chex.assert_trees_all_equal_shapes_and_dtypes(traced.out_info[1], state)
    return _trace(traced, shared, inputs, state, once=False)


def trace_map(function: Callable[..., Any], shared: Any, inputs: Any) -> Lane:
    """Trace `function(shared, inputs)` as a loop of one step, whose state starts as zeros.

    That state is (done, outputs).
    """
    traced = jax.jit(function, keep_unused=True).trace(shared, inputs)
    outputs = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), traced.out_info)
    return _trace(traced, shared, inputs, (jax.ShapeDtypeStruct((), bool), outputs), once=True)


def _trace(traced: Any, shared: Any, inputs: Any, state: Any, once: bool) -> Lane:
    leaves = [jax.tree.leaves(tree) for tree in (shared, inputs, state)]
    for leaf in (leaf for group in leaves for leaf in group):
        if leaf.dtype not in DTYPES.values():
            raise Unsupported(f"a state or field of type {leaf.dtype}")
    module = Module(traced)
    protected, haste = frozenset[Any](), Haste.UTMOST
    with deep_recursion():
        for attempt in range(ATTEMPTS):
            place = Place(Graph(), protected if attempt < ATTEMPTS - 1 else None, haste)
            try:
                return _build(module, leaves, state, once, place)
            except Overwritten as error:
                haste = Haste(max(place.graph.hastened - 1, 0))
                if not place.graph.hastened:
                    protected |= {buffer.source for buffer in error.args}
    raise Unsupported("a loop that reads a table's old values after changing it")


def _build(module: Module, leaves: list[list[Any]], shapes: Any, once: bool, place: Place) -> Lane:
    graph = place.graph
    shared, inputs, state = (
        [_given(graph, leaf, per_run=k > 0) for leaf in group] for k, group in enumerate(leaves)
    )
    for table in state:
        if isinstance(table, Stored):
            table.buffer.writable = True
    given, main = len(graph.buffers), module.function("main")
    constants = [constant_array(graph, data) for data in module.constants]
    arguments = [*constants, *shared, *inputs, *([] if once else state)]
    if len(arguments) != len(main.arguments):
        raise Unsupported("a function with side effects, such as printing or a callback")
    results = interpret(main, arguments, place, OPERATIONS)
    if once:
        running = ~state[0].item()
        results = [Scalars(graph, (), bool, [graph.true]), *results]
    else:
        running, results = results[0].item(), results[1:]

    changes, tables = dict[Node, Node](), dict[Stored, Array]()
    for old, new in zip(state, results, strict=True):
        if not isinstance(old, Stored):
            pairs = zip(old.elements(), new.elements(), strict=True)
            changes |= {before: after for before, after in pairs if after is not before}
        elif not (once and isinstance(new, Filled) and new.item() is new.item().like(0)):
            tables[old] = new
    graph.doing = None
    effects = list(assign(place, tables).values())
    if any(buffer.size > LARGEST_ARRAY for buffer in graph.buffers):
        raise Unsupported(f"an array of more than {LARGEST_ARRAY:,} elements")
    forwarded = {} if once else forwarded_loads([*changes.values(), *effects], changes, tables)
    copied = _copied(graph, [*changes.values(), *effects], tables, given - len(state))
    traced = Lane(graph.buffers, given, shapes, running, changes, effects, forwarded, copied)
    _check_order(traced.step)
    return traced


def _copied(
    graph: Graph, roots: list[Node], tables: dict[Stored, Array], first: int
) -> dict[int, str | None]:
    """A copy that no operation asked for is put down to the last one that changed the table."""
    last = {old.buffer: new.maker for old, new in tables.items()}
    live = graph.copies and set(everything(roots))
    copies = [copy for version, copy in graph.copies.items() if version in live]
    return {
        buffer.source - first: (op or last[buffer]) and (op or last[buffer]).where()
        for buffer, op in copies
        if buffer in last and buffer.size > SMALL_COPY
    }


def _given(graph: Graph, leaf: Any, per_run: bool) -> Array:
    buffer = graph.buffer(leaf.shape, leaf.dtype, per_run)
    buffer.source = len(graph.buffers) - 1
    if buffer.size > TINY:
        return Stored(graph.memory(buffer))
    if per_run:
        nodes = [graph.make("input", buffer.dtype, detail=(buffer, k)) for k in range(buffer.size)]
    else:
        nodes = Stored(graph.memory(buffer)).elements()
    return Scalars(graph, buffer.shape, buffer.dtype, nodes)


def _check_order(schedule: Schedule) -> None:
    """Raise `Overwritten` now, while copying is still an option, if no order of work is safe."""
    for node in schedule.nodes:
        if node.op == "loop":
            _check_order(schedule_of(node.detail))
