"""Constant folding and identities for the scalar graph."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxtd.kernel.middle.nodes import Maker, Node

COMMUTATIVE = frozenset({"add", "mul", "and", "or", "xor", "eq"})

_FOLD: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "shl": operator.lshift,
    "shr": operator.rshift,
    "lt": operator.lt,
    "le": operator.le,
    "eq": operator.eq,
    "min": lambda a, b: a if a < b else b,
    "max": lambda a, b: a if a > b else b,
    "rem": np.fmod,
    "div": lambda a, b: a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b,
    "abs": abs,
    "floor": np.floor,
    "sqrt": np.sqrt,
}


def simpler(graph: Maker, op: str, dtype: np.dtype, args: tuple[Node, ...]) -> Node | None:
    """Return a cheaper node with the same value, if there is one."""
    if op == "select":
        return _select(*args)
    if op in ("cast", "view"):
        return _conversion(op, dtype, args[0])
    if op not in _FOLD:
        return None
    if all(arg.constant for arg in args):
        with np.errstate(all="ignore"):
            return graph.constant(_FOLD[op](*(arg.detail for arg in args)), dtype)
    if len(args) != 2:
        return None
    a, b = args
    if op in ("add", "sub", "or", "xor", "shl", "shr") and b.is_(0):
        return a
    if op in ("mul", "div") and b.is_(1):
        return a
    return _float_rule(op, a, b) if a.dtype.kind == "f" else _integer_rule(op, a, b)


def _select(condition: Node, a: Node, b: Node) -> Node | None:
    if condition.constant:
        return a if condition.detail else b
    if a is b:
        return a
    if condition.op == "xor" and condition.args[1].is_(True):
        return condition.args[0].choose(b, a)
    if condition.op == "lt" and {a, b} == set(condition.args):
        return a.min(b) if a is condition.args[0] else a.max(b)
    if a.op == "select" and a.args[0] is condition:
        return condition.choose(a.args[1], b)
    if b.op == "select" and b.args[0] is condition:
        return condition.choose(a, b.args[2])
    if a.dtype.kind == "b" and a.constant:
        return condition | b if a.detail else ~condition & b
    if a.dtype.kind == "b" and b.constant:
        return ~condition | a if b.detail else condition & a
    return _remainder(condition, a, b)


def _remainder(condition: Node, shifted: Node, x: Node) -> Node | None:
    """Give bounds to `x + n if x < 0 else x`, which ends each `%`, so that it needs no check."""
    if not (x.dtype.kind == "i" and condition.op == "lt" and shifted.op == "add"):
        return None
    (tested, zero), (moved, n) = condition.args, shifted.args
    if not (
        tested is x is moved and zero.is_(0) and n.constant and -n.low <= x.low <= x.high < n.low
    ):
        return None
    sign = x >> (8 * x.dtype.itemsize - 1)
    return (x + (sign & n)).max(0).min(n - 1)  # The clamp changes no value, only the bounds.


def _conversion(op: str, dtype: np.dtype, x: Node) -> Node | None:
    if x.dtype == dtype:
        return x
    if x.constant:
        with np.errstate(all="ignore"):
            value = x.detail.astype(dtype) if op == "cast" else x.detail.view(dtype)
        return x.graph.constant(value, dtype)
    if x.op == op and x.args[0].dtype == dtype:
        integers = {x.dtype.kind, dtype.kind} <= {"i", "u"}
        if op == "view" or (integers and x.dtype.itemsize >= dtype.itemsize):
            return x.args[0]
    if op == "cast" and dtype.kind == "f" and x.dtype == np.uint32 and x.high < 2**31:
        return x.cast(np.int32).cast(dtype)  # Only the signed conversion is one instruction.
    return None


def _float_rule(op: str, a: Node, b: Node) -> Node | None:
    if op == "lt" and (a.is_(np.inf) or b.is_(-np.inf)):
        return a.graph.false
    if op == "div" and b.constant and abs(np.frexp(b.detail)[0]) == 0.5 and abs(b.detail) >= 1:
        return a * (1 / b.detail)
    return None


def _integer_rule(op: str, a: Node, b: Node) -> Node | None:
    graph = a.graph
    if op in ("lt", "le", "eq"):
        return _comparison(op, a, b)
    if a is b and op in ("and", "or", "min", "max", "sub", "xor"):
        return a.like(0) if op in ("sub", "xor") else a
    if op in ("min", "max") and (a.high <= b.low or b.high <= a.low):
        return a if (a.high <= b.low) == (op == "min") else b
    if op in ("and", "or") and b.constant and b.detail in (0, ~a.dtype.type(0)):
        return b if (op == "and") == b.is_(0) else a
    if op == "and" and a.dtype.kind == "b":
        return next((x for x, y in ((a, b), (b, a)) if _implies(x, y)), None)
    if op == "rem" and a.low >= 0 and a.high < b.low:
        return a
    if op in ("add", "xor") and b.constant and a.op == op and a.args[1].constant:
        return graph.apply(op, a.args[0], graph.apply(op, a.args[1], b))
    if op == "sub" and a.op == "add" and b in a.args:
        return a.args[1] if a.args[0] is b else a.args[0]
    return None


def _implies(x: Node, y: Node) -> bool:
    if x.op == "lt" and y.op == "xor" and y.args[1].is_(True):
        return y.args[0].op == "eq" and set(y.args[0].args) == set(x.args)
    return x.op == "and" and y in x.args


def _comparison(op: str, a: Node, b: Node) -> Node | None:
    graph = a.graph
    if a is b:
        return graph.constant(op != "lt", bool)
    if a.dtype.kind == "b":
        return {"eq": ~(a ^ b), "lt": ~a & b, "le": ~a | b}[op]
    if op == "le":
        return ~(b < a)
    if op == "lt" and (a.high < b.low or a.low >= b.high):
        return graph.constant(a.high < b.low, bool)
    if op == "eq" and (a.high < b.low or b.high < a.low):
        return graph.false
    if op == "eq" and b.constant and a.op == "cast" and a.args[0].dtype.kind == "b":
        return a.args[0] if b.is_(1) else ~a.args[0]
    if op == "eq" and a.op == "add" and b.op == "add" and a.args[0] is b.args[0]:
        return a.args[1].equals(b.args[1])
    for whole, part in ((a, b), (b, a)):
        if op == "eq" and whole.op == "add" and part in whole.args:
            return whole.args[whole.args[0] is part].equals(0)
    return None
