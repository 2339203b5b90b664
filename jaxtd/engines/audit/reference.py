"""A JAX function evaluated as written: one run, one primitive after another, no compiler."""

import enum
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend import core

from jaxtd.engines.audit.numpy_rules import RULES, key_words, pack_key
from jaxtd.engines.audit.primitives import is_key, on_jax, on_words
from jaxtd.engines.xla import predication
from jaxtd.engines.xla.rewrites import KEY_OPERATIONS, hash_key
from jaxtd.system.jax_internals import plain_jaxpr

LONG_LOOP = 300
"""From this many turns, compiling a loop is sooner than walking through it."""
CALLS = {"jit": "jaxpr", "remat2": "jaxpr"} | dict.fromkeys(
    ["closed_call", "custom_jvp_call", "custom_vjp_call"], "call_jaxpr"
)
"""Primitives that only call a function, and the parameter that holds it."""

Values = list[np.ndarray]


class Way(enum.IntEnum):
    """How to evaluate, quickest first."""

    COMPILING_LONG_LOOPS = 0
    NUMPY = 1
    JAX = 2


class _LongLoop(Exception):
    pass


class Reference:
    """A function of arguments with the given shapes."""

    def __init__(self, function: Callable[..., Any], *shapes: Any) -> None:
        self._jaxpr = plain_jaxpr(jax.jit(function).trace(*shapes))
        self._helpers: dict[int, Any] = {}
        """By equation: a hash that has been spelled out, or a loop that has been compiled."""

    def __call__(self, way: Way, *arguments: Any) -> Values:
        """Return the leaves of the result."""
        with np.errstate(all="ignore"):
            return self._run(self._jaxpr, list(map(np.asarray, jax.tree.leaves(arguments))), way)

    def _run(self, closed: Any, arguments: Sequence[Any], way: Way) -> Values:
        jaxpr, constants = getattr(closed, "jaxpr", closed), getattr(closed, "consts", ())
        known = dict(zip(jaxpr.invars, arguments, strict=True))
        known |= {
            var: _held(x, var.aval) for var, x in zip(jaxpr.constvars, constants, strict=True)
        }

        def read(atom: Any) -> np.ndarray:
            return _held(atom.val, atom.aval) if isinstance(atom, core.Literal) else known[atom]

        for equation in jaxpr.eqns:
            results = self._apply(equation, list(map(read, equation.invars)), way)
            for var, result in zip(equation.outvars, results, strict=True):
                dtype = var.aval.dtype
                known[var] = np.asarray(result).astype(
                    dtype if isinstance(dtype, np.dtype) else np.uint64, copy=False
                )
        return list(map(read, jaxpr.outvars))

    def _apply(self, equation: Any, operands: Values, way: Way) -> Sequence[Any]:
        name, params = equation.primitive.name, equation.params
        if name in CALLS:
            return self._run(params[CALLS[name]], operands, way)
        if name == "custom_linear_solve":
            _, first, last, vectors = itertools.accumulate(params["const_lengths"])
            return self._run(params["jaxprs"].solve, operands[first:last] + operands[vectors:], way)
        if name == "cond":
            return self._run(params["branches"][int(operands[0])], operands[1:], way)
        if name in ("while", "scan"):
            return self._loop(equation, operands, way)
        if name == "reduce" and all(x.ndim <= len(params["dimensions"]) for x in operands):
            return self._reduce(params["jaxpr"], operands, way)
        if way != Way.JAX and name in KEY_OPERATIONS and not any(x.ndim for x in operands):
            return self._hash(equation, operands, way)
        if way != Way.JAX and name in RULES:
            needed = {key: value for key, value in params.items() if "sharding" not in key}
            results = RULES[name](*operands, **needed)
            if results is not NotImplemented:
                return results if equation.primitive.multiple_results else [results]
        return on_jax(equation, operands)

    def _hash(self, equation: Any, operands: Values, way: Way) -> Values:
        name, words = equation.primitive.name, [key_words(operands[0]), *operands[1:]]
        if id(equation) not in self._helpers:
            with equation.ctx.manager:
                spelled_out = jax.make_jaxpr(functools.partial(hash_key, name, equation.params))
                self._helpers[id(equation)] = spelled_out(*words)
        (result,) = self._run(self._helpers[id(equation)], words, way)
        return [result if name == "random_bits" else pack_key(result)]

    def _reduce(self, combine: Any, operands: Values, way: Way) -> Values:
        arrays, totals = operands[: len(operands) // 2], operands[len(operands) // 2 :]
        for terms in zip(*(x.flat for x in arrays), strict=True):
            totals = self._run(combine, [*totals, *map(np.asarray, terms)], way)
        return totals

    def _loop(self, equation: Any, operands: Values, way: Way) -> Values:
        hasty, walk = way == Way.COMPILING_LONG_LOOPS, getattr(self, f"_{equation.primitive.name}")
        if not (hasty and id(equation) in self._helpers):
            try:
                return walk(equation, operands, way, LONG_LOOP if hasty else np.inf)
            except _LongLoop:
                rounded = functools.partial(predication.call, on_words(equation))
                self._helpers[id(equation)] = jax.jit(rounded)
        return on_jax(equation, operands, self._helpers[id(equation)])

    def _while(self, equation: Any, operands: Values, way: Way, most_turns: float) -> Values:
        params, turns = equation.params, 0
        body_from = params["cond_nconsts"]
        carry_from = body_from + params["body_nconsts"]
        carry = operands[carry_from:]
        while (go := self._run(params["cond_jaxpr"], operands[:body_from] + carry, way)[0]).any():
            if (turns := turns + 1) > most_turns:
                raise _LongLoop
            moved = self._run(params["body_jaxpr"], operands[body_from:carry_from] + carry, way)
            carry = predication.where_leading(np, go, moved, carry) if go.ndim else moved
        return carry

    def _scan(self, equation: Any, operands: Values, way: Way, most_turns: float) -> Values:
        params = equation.params
        if params["length"] > most_turns:
            raise _LongLoop
        constants, carry, rows = predication.scan_operands(equation, operands)
        stacks = [
            np.empty(var.aval.shape, np.uint64 if is_key(var.aval) else var.aval.dtype)
            for var in equation.outvars[len(carry) :]
        ]
        for turn in range(params["length"])[:: -1 if params["reverse"] else 1]:
            row = [np.asarray(x[turn]) for x in rows]
            results = self._run(params["jaxpr"], constants + carry + row, way)
            carry = results[: len(carry)]
            for stack, result in zip(stacks, results[len(carry) :], strict=True):
                stack[turn] = result
        return carry + stacks


def _held(value: Any, aval: Any) -> np.ndarray:
    if isinstance(aval.dtype, np.dtype):
        return np.asarray(value, aval.dtype)
    return pack_key(np.asarray(jax.random.key_data(value)))
