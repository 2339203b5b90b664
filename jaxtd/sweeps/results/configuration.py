"""A result's `configuration` attribute: the fields of its environments and agents, as JSON."""

import dataclasses
import json
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np

from jaxtd.core.grids import Vary


def describe(value: Any) -> Any:
    """Return an environment, an agent or a field as JSON can hold it."""
    if isinstance(value, Vary):
        together = {"coordinate": value.coordinate} if value.coordinate else {}
        return {"vary": value.name, "values": value.shown, **together}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = [field.name for field in dataclasses.fields(value) if field.name != "_large_steps"]
        return {"class": type(value).__name__} | {x: describe(getattr(value, x)) for x in names}
    if isinstance(value, Mapping):
        return {str(name): describe(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [describe(item) for item in value]
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        array = np.asarray(value, order="C")
        if array.size <= 16:
            return describe(array.tolist())
        return {"shape": array.shape, "dtype": str(array.dtype), "crc32": zlib.crc32(array.data)}
    if isinstance(value, str | int | float | None):
        return value
    return getattr(value, "__qualname__", type(value).__qualname__)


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
