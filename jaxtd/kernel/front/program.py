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
from jaxtd.kernel.front.arrays import Array, Filled, Scalars, Stored, constant_array, held_in
from jaxtd.kernel.front.fills import assign
from jaxtd.kernel.front.forwarding import forwarded_loads
from jaxtd.kernel.front.interpreter import interpret
from jaxtd.kernel.front.operations import OPERATIONS
from jaxtd.kernel.front.place import Haste, Place
from jaxtd.kernel.front.stablehlo import DTYPES, Module
from jaxtd.kernel.front.steady import settle
from jaxtd.kernel.middle.graph import Graph
from jaxtd.kernel.middle.nodes import Buffer, Node, buffer_of, buffers_in, everything, walk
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
    """The leaves of shared, inputs and state, then constants, scratch and prepared buffers."""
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
    preparation: list[Node]
    """What fills the prepared buffers before the first step. Each may read those before it."""
    has_large_product: bool = False
    """Whether each step multiplies matrices that a library would multiply faster."""

    def is_scratch(self, buffer: Buffer) -> bool:
        """Return whether a step leaves nothing in a buffer for the next."""
        return buffer.writable and not buffer.varies

    def working_bytes(self) -> int:
        """Return what each run needs beside the arrays that the caller provides."""
        return sum(x.bytes for x in self.buffers[self.given :] if x.per_run)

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
    main = module.function("main")
    shared = [_given(graph, leaf, per_run=False, varies=False) for leaf in leaves[0]]
    # With only one step, nothing is gained by preparing a run for it.
    inputs = [_given(graph, leaf, per_run=True, varies=once) for leaf in leaves[1]]
    state = [
        _given(graph, leaf, per_run=True, varies=once or main.results[k] != main.arguments[k])
        for k, leaf in enumerate(leaves[2], -len(leaves[2]))
    ]
    for table in state:
        if isinstance(table, Stored):
            table.buffer.writable = table.buffer.varies
    given = len(graph.buffers)
    constants = [settle(constant_array(graph, data)) for data in module.constants]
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
    roots = [*changes.values(), *effects]
    forwarded = {} if once else forwarded_loads(roots, changes, tables)
    copied = _copied(graph, roots, tables, given - len(state))
    used = buffers_in([running, *roots, *forwarded.values()])
    buffers = [x for k, x in enumerate(graph.buffers) if k < given or x in used]
    preparation = _preparation(graph, set(used))
    traced = Lane(buffers, given, shapes, running, changes, effects, forwarded, copied, preparation)
    if graph.large_products:
        traced.has_large_product = not graph.large_products.isdisjoint(everything(roots))
    for schedule in (traced.step, *(Schedule([x]) for x in preparation)):
        _check_order(schedule)
    return traced


def _preparation(graph: Graph, wanted: set[Buffer]) -> list[Node]:
    """Return the fills that the `wanted` buffers need, in order."""
    needed = []
    for version in reversed(graph.prepared.values()):
        if buffer_of(version) in wanted:
            needed.append(version)
            wanted.update(buffers_in([version]))
    return needed[::-1]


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


def _given(graph: Graph, leaf: Any, per_run: bool, varies: bool) -> Array:
    buffer = graph.buffer(leaf.shape, leaf.dtype, per_run)
    buffer.source, buffer.varies = len(graph.buffers) - 1, varies
    array = held_in(graph, buffer)
    array.steady = not varies
    return array


def _check_order(schedule: Schedule) -> None:
    """Raise `Overwritten` now, while copying is still an option, if no order of work is safe."""
    for node in schedule.nodes:
        if node.op == "loop":
            _check_order(schedule_of(node.detail))
