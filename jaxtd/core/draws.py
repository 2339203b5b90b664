"""Catching draws from Python's and NumPy's generators, which a trace would freeze as constants.

A changed generator proves nothing, since another thread may have drawn from it. So this follows
the lines that the tracing thread runs, and watches only the generators that they name.
"""

import collections
import contextlib
import dis
import functools
import inspect
import itertools
import pickle
import random
import types
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy.random as npr

from jaxtd.core.lines import following_lines, is_library

FROZEN_DRAW = (
    "draws from a Python or NumPy random generator, which happens only once, while compiling. "
    "Use jax.random with the key, or for a fixed table draw it beforehand"
)

_GENERATORS = random.Random, npr.Generator, npr.RandomState, npr.BitGenerator
_MAKERS = random.Random, random.SystemRandom, npr.Generator, npr.RandomState, npr.default_rng
LOOKS_AT_A_LINE = 4
ITEMS_OF_A_CONTAINER, DEEPEST = 32, 3


class _Name(NamedTuple):
    """A variable and the attributes taken from it, as in `np.random.normal`."""

    parts: list[str]
    called: bool


@contextlib.contextmanager
def refusing_draws() -> Iterator[None]:
    """Raise, naming the line, if users' code draws a random number in this thread."""
    watch = _Watch()
    with following_lines(watch.on_line):
        yield
    for generator, state, place in watch.named.values():
        if state is None or state != _state(generator):
            raise ValueError(f"{place}: this line {FROZEN_DRAW}")


class _Watch:
    def __init__(self) -> None:
        self.named: dict[int, tuple[Any, bytes | None, str]] = {}
        self.looks: collections.Counter[tuple[types.CodeType, int]] = collections.Counter()

    def on_line(self, frame: types.FrameType) -> None:
        code, line = frame.f_code, frame.f_lineno
        if self.looks[code, line] >= LOOKS_AT_A_LINE:
            return
        self.looks[code, line] += 1
        scope = collections.ChainMap(frame.f_locals, frame.f_globals)
        for name in _names_by_line(code).get(line, ()):
            # An object that cannot be looked into is no reason to stop the user's code.
            with contextlib.suppress(Exception):
                for found in _generators(name, scope):
                    place = f"{code.co_filename}, line {line}"
                    self.named.setdefault(id(found), (found, _state(found), place))


def _state(generator: Any) -> bytes | None:
    """Return None for what has no state to compare: any use of it counts as a draw."""
    stateless = callable(generator) or isinstance(generator, random.SystemRandom)
    return None if stateless else pickle.dumps(generator)


def _generators(name: _Name, scope: Mapping[str, Any]) -> Iterator[Any]:
    value = scope.get(name.parts[0])
    for attribute in name.parts[1:]:
        if issubclass(type(value), (*_GENERATORS, tuple, list, dict)):
            break
        owner, value = value, inspect.getattr_static(value, attribute, None)
        if type(value) is types.MemberDescriptorType:
            value = getattr(owner, attribute, None)
    yield from _within(_owner(value) if name.called else value, DEEPEST)
    if name.called and any(value is maker for maker in _MAKERS):
        yield value


def _within(value: Any, depth: int) -> Iterator[Any]:
    """Yield the generators in a container or a plain object, which the line may go on to use."""
    kind = type(value)
    if issubclass(kind, _GENERATORS):
        yield value
        return
    if issubclass(kind, tuple | list | dict):
        items = value.values() if isinstance(value, dict) else value
    elif kind is types.SimpleNamespace or not is_library(kind.__module__):
        items = _attributes(value)
    else:
        return
    for item in list(itertools.islice(items, ITEMS_OF_A_CONTAINER * bool(depth))):
        yield from _within(_owner(item), depth - 1)


def _attributes(value: Any) -> Any:
    try:
        return object.__getattribute__(value, "__dict__").values()
    except AttributeError:
        return ()


def _owner(value: Any) -> Any:
    """Return the object that a method belongs to."""
    if type(value) in (functools.partial, staticmethod):
        return _owner(value.func if type(value) is functools.partial else value.__func__)
    return value.__self__ if type(value) in (types.MethodType, types.BuiltinMethodType) else value


@functools.lru_cache(4096)
def _names_by_line(code: types.CodeType) -> dict[int, list[_Name]]:
    instructions = [x for x in dis.get_instructions(code) if x.opname != "EXTENDED_ARG"]
    calls = {_start(x) for x in instructions if x.opname.startswith("CALL")}
    names: dict[int, list[_Name]] = collections.defaultdict(list)
    parts: list[str] = []
    for each in instructions:
        if each.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            parts.append(each.argval)
            continue
        parts = []
        if any(f"LOAD_{kind}" in each.opname for kind in ("FAST", "GLOBAL", "DEREF", "NAME")):
            # Newer Pythons fuse two loads, and keep only the first one's position.
            fused = isinstance(each.argval, tuple)
            for variable in each.argval if fused else [each.argval]:
                parts = [variable]
                names[_start(each)[0]].append(_Name(parts, fused or _start(each) in calls))
    return dict(names)


def _start(instruction: Any) -> tuple[int, int]:
    return instruction.positions.lineno, instruction.positions.col_offset
