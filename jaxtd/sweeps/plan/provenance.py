"""What produced a result: for its attributes, and to tell one sweep from another."""

import dataclasses
import functools
import hashlib
import json
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jaxtd.core.fields import Vary
from jaxtd.engines.base import Engine
from jaxtd.sweeps.plan.jobs import Job, Request


def attributes(request: Request, engines: Sequence[Engine]) -> dict[str, Any]:
    """Return the dataset's `attrs`, all of them numbers or text."""
    budget, grid = request.budget, request.grid
    attrs = {
        "engine": "+".join(sorted({engine.name for engine in engines})),
        "seed": request.seed,
        budget.unit: budget.amount,
        "max_episode_steps": budget.max_episode_steps,
        "configuration": json.dumps(_describe({"env": grid.env, "agents": grid.agents})),
        **_versions(),
    }
    return {name: value for name, value in attrs.items() if value is not None}


def fingerprint(request: Request, jobs: Sequence[Job], engines: Sequence[Engine]) -> dict[str, str]:
    """Return a hash of each thing that decides the result, under a name that a user knows."""
    grid, recording = request.grid, request.recording
    parts = {
        "seed": request.seed,
        "runs": request.run_ids,
        "budget": repr(request.budget),
        "agents": list(grid.agents),
        "grid": list(grid.axes.items()),
        "record": [recording.names, recording.tables],
        "reduce": request.reduce,
        "engine": [engine.name for engine in engines],
        # The true values are left out: they follow from the rest, up to a solver's rounding.
        "field values": [(j.shared.arrays, j.shared.limits[2], j.columns, j.cells) for j in jobs],
        "code (yours, or the version of jaxtd or JAX)": [job.traced.digest for job in jobs],
    }
    return {name: _hash(part) for name, part in parts.items()}


def differences(ours: Mapping[str, str], theirs: Mapping[str, str]) -> str:
    """Name the parts in which two fingerprints differ."""
    return ", ".join(name for name in ours if ours[name] != theirs.get(name))


def _hash(tree: Any) -> str:
    digest = hashlib.sha256()
    for leaf in map(np.asarray, jax.tree.leaves(tree)):
        digest.update(f"{leaf.dtype}{leaf.shape}".encode() + leaf.tobytes())
    return digest.hexdigest()


def _describe(value: Any) -> Any:
    if isinstance(value, Vary):
        return {"vary": value.name, "values": value.values}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = {f.name: _describe(getattr(value, f.name)) for f in dataclasses.fields(value)}
        return {"class": type(value).__name__, **fields}
    if isinstance(value, Mapping):
        return {str(name): _describe(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_describe(item) for item in value]
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        array = np.asarray(value, order="C")
        if array.size <= 16:
            return _describe(array.tolist())
        return {"shape": array.shape, "dtype": str(array.dtype), "crc32": zlib.crc32(array.data)}
    if isinstance(value, str | int | float | None):
        return value
    return getattr(value, "__qualname__", type(value).__qualname__)


@functools.cache
def _versions() -> dict[str, str]:
    from importlib.metadata import distributions

    ours = next((found.version for found in distributions(name="jaxtd")), "not installed")
    return {"jaxtd_version": ours, "jax_version": jax.__version__}
