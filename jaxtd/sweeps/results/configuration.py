"""A result's `configuration` attribute: the fields of its environments and agents, as JSON."""

import contextlib
import dataclasses
import functools
import inspect
import json
import math
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np

from jaxtd.core.grids import Vary
from jaxtd.core.keys import as_numpy

LISTED = 16
"""Longer arrays, and longer lists that a function holds, are given by a checksum."""
DEEPEST_IN_A_FUNCTION = 6
"""What a function holds may hold that function."""
FITTED = "_large_steps", "_starts_at_zero", "_room", "_no_bonus", "_states"
"""Fields that a job sets, and that change no result."""


def describe(value: Any, depth: float = math.inf) -> Any:
    """Return an environment, an agent or a field as JSON can hold it."""
    inner, in_function = functools.partial(describe, depth=depth - 1), depth < math.inf
    if isinstance(value, str | int | float | None):
        return value
    if depth <= 0 or (in_function and isinstance(value, Vary)):
        return type(value).__qualname__
    if isinstance(value, Vary):
        together = {"coordinate": value.coordinate} if value.coordinate else {}
        return {"vary": value.name, "values": value.shown, **together}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = [field.name for field in dataclasses.fields(value) if _is_told(field, value)]
        return {"class": type(value).__name__} | {x: inner(getattr(value, x, None)) for x in names}
    if isinstance(value, Mapping | list | tuple):
        items: Any = list(map(inner, value.values() if isinstance(value, Mapping) else value))
        if isinstance(value, Mapping):
            items = dict(zip(map(str, value), items, strict=True))
        long = in_function and len(items) > LISTED
        return {"crc32": zlib.crc32(json.dumps(items).encode())} if long else items
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        array = as_numpy(value)
        if array.size <= LISTED:
            return describe(array.tolist(), depth)
        return {
            "shape": array.shape,
            "dtype": str(array.dtype),
            "crc32": zlib.crc32(array.tobytes()),
        }
    name = getattr(value, "__qualname__", type(value).__qualname__)
    if held := _held_by(value):
        return {"function": name, "holds": describe(held, min(depth - 1, DEEPEST_IN_A_FUNCTION))}
    return name


def _is_told(field: dataclasses.Field[Any], owner: Any) -> bool:
    """An "optional" field is left out at its default, so results from before it still combine."""
    unset = field.metadata.get("optional") and getattr(owner, field.name) is field.default
    return not (unset or field.name in FITTED)


def _held_by(function: Any) -> dict[str, Any]:
    """Return what tells apart two functions of one name, such as two of optax's schedules."""
    if isinstance(function, functools.partial):
        return {"of": function.func, "arguments": function.args, **function.keywords}
    if not inspect.isfunction(function):
        return {}
    code = function.__code__
    held = {name: function.__globals__.get(name) for name in code.co_names}
    held = {name: x for name, x in held.items() if isinstance(x, int | float)}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # The variable has no value yet.
            held[name] = cell.cell_contents
    constants = [x for x in code.co_consts if isinstance(x, int | float)]
    own = {"constants": constants, "defaults": function.__defaults__}
    return {name: x for name, x in own.items() if x} | held


def read_configuration(attrs: Mapping[Any, Any]) -> dict[str, dict[Any, Any]]:
    """Return the descriptions by label, under "env" and "agent". A lone environment's is None."""
    found = json.loads(attrs["configuration"])
    return {"env": found.get("envs") or {None: found["env"]}, "agent": found["agents"]}


def write_configuration(described: Mapping[str, Mapping[Any, Any]]) -> str:
    """Undo `read_configuration`."""
    envs = described["env"]
    worlds = {"env": envs[None]} if None in envs else {"envs": envs}
    return json.dumps(worlds | {"agents": described["agent"]})


def described_grids(description: Any) -> Iterator[dict[str, Any]]:
    """Yield the description of each grid within a description."""
    if isinstance(description, dict) and {"vary", "values"} <= description.keys():
        yield description
    elif isinstance(description, dict | list):
        for part in description.values() if isinstance(description, dict) else description:
            yield from described_grids(part)
