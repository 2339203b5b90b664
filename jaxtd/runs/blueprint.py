"""Which fields of an environment and an agent are data, and which are compiled in."""

import dataclasses
import enum
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxtd.agents.precision import fitted
from jaxtd.core import Agent, Env
from jaxtd.core.grids import Column, field_name
from jaxtd.core.tracing import holds_users_code
from jaxtd.runs.measures import UsersMeasure
from jaxtd.runs.recorder import Recorder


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
    """Floats as float32, columns and tracers."""
    arrays: list[Any]


@dataclasses.dataclass(frozen=True)
class Blueprint:
    """All that decides a run's code, short of the shapes of its data."""

    layout: Layout
    recorder: Recorder
    time_limited: bool

    def has_users_code(self) -> bool:
        """Return whether it runs any code but jaxtd's."""
        blanks = [0.0] * len(self.layout.leaves)
        measured = any(isinstance(measure, UsersMeasure) for _, measure in self.recorder.measures)
        return measured or holds_users_code(self.layout.join(blanks, blanks))


def require_components(env: Any, agent: Any) -> None:
    """Raise unless these are instances of `Env` and `Agent`."""
    if not isinstance(env, Env):
        way_in = ". For Gymnasium's, use td.envs.estimate(env)" * hasattr(env, "unwrapped")
        raise TypeError(
            f"env must be a td.Env, such as td.envs.CliffWalking(), not {env!r}{way_in}"
        )
    if not isinstance(agent, Agent):
        raise TypeError(f"agent must be a td.Agent, such as td.Sarsa(alpha=0.5), not {agent!r}")


def split(env: Env, agent: Agent) -> Split:
    """Take the data out of a pair. Floats and arrays are data; the rest is constant."""
    return take_apart(env, fitted(agent))


def take_apart(env: Env, agent: Agent) -> Split:
    """Do what `split` does to the pair just as it is."""
    leaves, structure = jax.tree.flatten_with_path((env, agent))
    roles: list[Any] = []
    scalars, arrays = [], []
    for path, leaf in leaves:
        if isinstance(leaf, float | np.generic | np.ndarray | jax.Array):
            leaf = _narrow(path, leaf)
        if isinstance(leaf, np.ndarray | jax.Array) and leaf.ndim:
            roles.append(Role.ARRAY)
            arrays.append(leaf)
        elif isinstance(leaf, Column | np.ndarray | jax.Array):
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
    """Such an object could change with no trace in a result's record of its fields."""
    return type(leaf).__hash__ is object.__hash__ and not callable(leaf)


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
