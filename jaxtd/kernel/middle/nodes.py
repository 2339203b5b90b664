"""What a graph is made of: scalar values, buffers and loops."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from jaxtd.kernel.middle.bounds import bounds

BOOL, INDEX = np.dtype(bool), np.dtype(np.int32)
MEMORY = np.dtype("V1")
"""The type of a buffer's version."""

Maker = Any
"""The graph that a node belongs to, which its operators ask for new nodes."""


@dataclasses.dataclass(eq=False)
class Buffer:
    """An array that the kernel is given a pointer to."""

    shape: tuple[int, ...]
    dtype: np.dtype
    per_run: bool
    """Whether each run has a row of its own. Other buffers are shared."""
    data: np.ndarray | None = None
    """The contents, if they are a constant of the program."""
    writable: bool = False
    """Whether a step may change it: only the state and scratch space."""
    varies: bool = False
    """Whether it may hold something else at each step, as the state does."""
    source: Any = None
    """Its number among the arrays that the caller gives, or what scratch space was made for."""

    @functools.cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def bytes(self) -> int:
        return self.size * self.dtype.itemsize


@dataclasses.dataclass(eq=False)
class Loop:
    """`while carried[0]: carried = following`. Its node's arguments are the initial values,
    then whatever else the body takes from `outside`."""

    count: int | None
    """The number of turns, if `carried[1]` counts up to it from 0."""
    carried: list[Node] = dataclasses.field(default_factory=list)
    following: list[Node] = dataclasses.field(default_factory=list)
    outside: list[Node] = dataclasses.field(default_factory=list)
    schedule: Any = None
    """Its body's, once it has been made."""


def _operator(op: str, swap: bool = False) -> Callable[[Node, Any], Node]:
    def method(self: Node, other: Any) -> Node:
        other = self.like(other)
        return self.graph.apply(op, other, self) if swap else self.graph.apply(op, self, other)

    return method


class Node:
    """One value. Integers carry bounds, which remove most index checks."""

    __slots__ = ("args", "detail", "dtype", "graph", "high", "loops", "low", "number", "op")
    __array_ufunc__ = None

    def __init__(
        self, graph: Maker, op: str, dtype: np.dtype, args: tuple[Node, ...], detail: Any
    ) -> None:
        self.graph, self.op, self.dtype, self.args, self.detail = graph, op, dtype, args, detail
        self.number = len(graph.nodes)
        self.low, self.high = bounds(op, dtype, args, detail)
        self.loops: frozenset[Loop] = frozenset().union(*(arg.loops for arg in args))

    __add__, __radd__ = _operator("add"), _operator("add", swap=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", swap=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", swap=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", swap=True)
    __mod__ = _operator("rem")
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lshift__, __rshift__ = _operator("shl"), _operator("shr")
    __lt__, __gt__ = _operator("lt"), _operator("lt", swap=True)
    __le__, __ge__ = _operator("le"), _operator("le", swap=True)
    equals, min, max = _operator("eq"), _operator("min"), _operator("max")

    def __invert__(self) -> Node:
        return self ^ ~self.dtype.type(0)

    def __bool__(self) -> bool:
        raise TypeError("a node has no value until the kernel runs")

    @property
    def constant(self) -> bool:
        return self.op == "constant"

    def is_(self, value: Any) -> bool:
        """Return whether this is the constant `value`."""
        return self.op == "constant" and bool(self.detail == value)

    def like(self, value: Any) -> Node:
        """Return `value` as a node of this type."""
        return value if isinstance(value, Node) else self.graph.constant(value, self.dtype)

    def apply(self, op: str, *others: Node) -> Node:
        return self.graph.apply(op, self, *others)

    def choose(self, if_true: Any, if_false: Any) -> Node:
        typed = if_true if isinstance(if_true, Node) else if_false
        return self.graph.make("select", typed.dtype, self, *map(typed.like, (if_true, if_false)))

    def cast(self, dtype: Any) -> Node:
        """Convert as C does. A float that does not fit an integer gives an arbitrary one."""
        return self.graph.make("cast", np.dtype(dtype), self)

    def view(self, dtype: Any) -> Node:
        """Reinterpret the bits."""
        same_kind = self.dtype.kind in "iu" and np.dtype(dtype).kind in "iu"
        return self.graph.make("cast" if same_kind else "view", np.dtype(dtype), self)

    def split_offset(self) -> tuple[Node, int]:
        """Return an index as a varying part and a constant."""
        if self.constant:
            return self.like(0), int(self.detail)
        if self.op == "add" and self.args[1].constant and self.args[0].low >= 0:
            return self.args[0], int(self.args[1].detail)
        return self, 0


def buffer_of(version: Node) -> Buffer:
    """Return the buffer that a version belongs to."""
    return version.detail if version.op == "memory" else version.detail[0]


def buffers_in(roots: Iterable[Node]) -> dict[Buffer, None]:
    """Return the buffers that are used under `roots`."""
    return {buffer_of(x): None for x in everything(roots) if x.op in ("input", "memory")}


def index_of(access: Node) -> Node:
    """Return the varying part of the position of a load or a store."""
    return access.args[1 if access.op == "load" else 2]


def offset_of(access: Node) -> int:
    return access.detail if access.op == "load" else access.detail[1]


def everything(roots: Iterable[Node]) -> Iterator[Node]:
    """Yield each node under `roots` once, those in the bodies of loops too."""
    stack = list(dict.fromkeys(roots))
    seen = set(stack)
    while stack:
        node = stack.pop()
        yield node
        inner = (*node.detail.carried, *node.detail.following) if node.op == "loop" else ()
        fresh = [x for x in dict.fromkeys((*node.args, *inner)) if x not in seen]
        seen.update(fresh)
        stack += fresh


def walk(roots: Iterable[Node], enter: Callable[[Node], bool] = lambda _: True) -> Iterator[Node]:
    """Yield each node under `roots` once, looking only inside those that `enter` accepts."""
    stack = list(dict.fromkeys(roots))
    seen = set(stack)
    while stack:
        node = stack.pop()
        yield node
        if enter(node):
            fresh = [arg for arg in dict.fromkeys(node.args) if arg not in seen]
            seen.update(fresh)
            stack += fresh
