"""Which fields of an environment and an agent are data, and which are compiled in."""

import dataclasses
import enum
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxtd.core import Agent, Env
from jaxtd.core.fields import Vary
from jaxtd.runs.recorder import Recording
from jaxtd.runs.step import Task


class Role(enum.Enum):
    SCALAR = enum.auto()
    ARRAY = enum.auto()


@dataclasses.dataclass(frozen=True)
class Layout:
    """An (environment, agent) pair without its data. Equal layouts share compiled code."""

    structure: Any
    leaves: tuple[Any, ...]
    """A `Role` where data goes, and (type, value) for a constant, since 1 == True."""

    def join(self, scalars: Sequence[Any], arrays: Sequence[Any]) -> tuple[Env, Agent]:
        data = {Role.SCALAR: iter(scalars), Role.ARRAY: iter(arrays)}
        leaves = [next(data[leaf]) if isinstance(leaf, Role) else leaf[1] for leaf in self.leaves]
        return jax.tree.unflatten(self.structure, leaves)


class Split(NamedTuple):
    layout: Layout
    scalars: list[Any]
    """Floats as float32, grids and tracers."""
    arrays: list[Any]


@dataclasses.dataclass(frozen=True)
class Blueprint:
    """All that decides a run's code, short of the shapes of its data."""

    layout: Layout
    recording: Recording
    time_limited: bool
    record_steps: bool = False

    def task(self, scalars: Sequence[Any], arrays: Sequence[Any], truth: Any, slots: int) -> Task:
        recording = self.recording
        return Task(
            *self.layout.join(scalars, arrays),
            time_limited=self.time_limited,
            record=functools.partial(recording.measure, truth=truth) if recording.names else None,
            record_steps=self.record_steps,
            track_errors=recording.needs_errors,
            slots=slots,
        )


def require_components(env: Any, agent: Any) -> None:
    """Raise unless these are instances of `Env` and `Agent`."""
    if not isinstance(env, Env):
        raise TypeError(f"env must be a td.Env, such as td.envs.CliffWalking(), not {env!r}")
    if not isinstance(agent, Agent):
        raise TypeError(f"agent must be a td.Agent, such as td.Sarsa(alpha=0.5), not {agent!r}")


def split(env: Env, agent: Agent) -> Split:
    """Take the data out of a pair. Grids, floats and arrays are data; the rest is constant."""
    leaves, structure = jax.tree.flatten_with_path((env, agent))
    roles: list[Any] = []
    scalars, arrays = [], []
    for path, leaf in leaves:
        if isinstance(leaf, float | np.generic | np.ndarray | jax.Array):
            leaf = _narrow(path, leaf)
        if isinstance(leaf, np.ndarray | jax.Array) and leaf.ndim:
            roles.append(Role.ARRAY)
            arrays.append(leaf)
        elif isinstance(leaf, Vary | np.ndarray | jax.Array):
            roles.append(Role.SCALAR)
            scalars.append(leaf)
        elif type(leaf).__hash__ is None or _hashed_by_identity(leaf):
            raise TypeError(
                f"{field_name(path)} holds a {type(leaf).__name__}, which can change. Fields may "
                "hold numbers, arrays, containers of them, functions and frozen objects"
            )
        else:
            roles.append((type(leaf), leaf))
    return Split(Layout(structure, tuple(roles)), scalars, arrays)


def _hashed_by_identity(leaf: Any) -> bool:
    """Compiled code would be reused after such an object had changed."""
    return type(leaf).__hash__ is object.__hash__ and not callable(leaf)


def field_name(path: Sequence[Any]) -> str:
    """Return the innermost name on the way to a leaf."""
    names = [getattr(key, "name", getattr(key, "key", None)) for key in path]
    return [name for name in names if isinstance(name, str)][-1]


def _narrow(path: Sequence[Any], leaf: Any) -> Any:
    """Return numbers in at most 32 bits, and a known whole number as a Python constant."""
    traced = isinstance(leaf, jax.core.Tracer)
    array = leaf if traced else np.asarray(leaf)
    if array.dtype.kind == "f":
        return array.astype(np.float32) if traced else np.asarray(array, np.float32, order="C")
    if not traced and not array.ndim:
        return array.item()
    if array.dtype.kind not in "biu":
        raise TypeError(f"{field_name(path)} must be an array of numbers, not of {array.dtype}")
    narrow = array.astype(np.int32) if array.dtype.itemsize > 4 else array
    if traced:
        return narrow
    if narrow is not array and (narrow != array).any():
        raise ValueError(f"{field_name(path)} holds integers that do not fit in 32 bits")
    return np.ascontiguousarray(narrow)
