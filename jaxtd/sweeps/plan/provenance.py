"""What produced a result: for its attributes, and to tell one sweep from another."""

import functools
import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxtd.core.grids import grids_in
from jaxtd.engines.base import Engine
from jaxtd.sweeps.plan.jobs import Job
from jaxtd.sweeps.plan.request import Request
from jaxtd.sweeps.plan.settings import Rows
from jaxtd.sweeps.results.configuration import describe, write_configuration

CODE, VALUES, ENGINE, LIBRARY = "code", "field values", "engine", "the version of jaxtd or JAX"
"""The parts of a fingerprint that an upgrade may change."""


def attributes(request: Request) -> dict[str, Any]:
    """Return the dataset's `attrs` but for the engine and device, all of them numbers or text."""
    budget, tables = request.budget, request.settings.tables
    envs = {rows.names.get("env"): rows for rows in tables}
    agents = {rows.names["agent"]: rows.agent for rows in tables}
    described = {
        "env": {x: _describe_env(rows) for x, rows in envs.items()},
        "agent": describe(agents),
    }
    attrs = {
        "seed": request.seed,
        budget.unit: budget.amount,
        "max_episode_steps": budget.max_episode_steps,
        "every": request.recorder.every,
        "configuration": write_configuration(described),
        "jaxtd_version": _version(),
        "jax_version": jax.__version__,
    }
    return {name: value for name, value in attrs.items() if value is not None}


def _describe_env(rows: Rows) -> Any:
    if rows.per_run is None:
        return describe(rows.env)
    grids = describe(grids_in(rows.env))
    return {"per_run": describe(rows.per_run.make), "grids": grids}


def fingerprint(request: Request, jobs: Sequence[Job], engines: Sequence[Engine]) -> dict[str, str]:
    """Return a hash of each thing that decides the result, under a name that a user knows."""
    settings, recorder, budget = request.settings, request.recorder, request.budget
    # The true values are left out: they follow from the rest, up to a solver's rounding.
    values = [
        (job.shared.arrays, job.shared.limits, job.columns.scalars, job.columns.arrays)
        for job in jobs
    ]
    parts = {
        "seed": request.seed,
        "runs": request.run_ids,
        "budget": (budget.unit, budget.amount, budget.max_episode_steps),
        "agents": [list(rows.names.values()) for rows in settings.tables],
        "grid": [list(rows.axes.items()) for rows in settings.tables] + [settings.coordinates],
        "record": (recorder.names, recorder.finals),
        "every": recorder.every,
        "reduce": recorder.reduce,
        ENGINE: sorted({engine.name for engine in engines}),
        VALUES: values,
        CODE: [job.traced.digest for job in jobs],
        LIBRARY: (jax.__version__, _source_hash()),
    }
    return {name: hash_of(part) for name, part in parts.items()}


def differences(ours: Mapping[str, str], theirs: Mapping[str, str]) -> list[str]:
    """Name the parts in which two fingerprints differ."""
    return [name for name in ours if ours[name] != theirs.get(name)]


def hash_of(tree: Any) -> str:
    digest = hashlib.sha256()
    for leaf in map(np.asarray, jax.tree.leaves(tree)):
        digest.update(f"{leaf.dtype}{leaf.shape}".encode() + leaf.tobytes())
    return digest.hexdigest()


@functools.cache
def _source_hash() -> str:
    """The version's number does not change between releases."""
    sources = sorted(Path(__file__).parents[2].rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


@functools.cache
def _version() -> str:
    from importlib.metadata import distributions

    return next((found.version for found in distributions(name="jaxtd")), "not installed")
