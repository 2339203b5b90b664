"""The sweeps given to `td.combine`, and whether they belong together."""

import copy
import itertools
import json
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import xarray as xr

from jaxtd.runs.measures import TABLES
from jaxtd.sweeps.results.configuration import described_grids, read_configuration

MUST_AGREE = ("seed", "episodes", "steps", "max_episode_steps", "every")
PAIR = ("env", "agent")
WITHIN_A_RUN = ("episode", "step", "state", "feature", "action")

Pair = tuple[Any, str]
"""The labels of an environment and an agent."""


class Part:
    """One sweep, with every dimension in place and configurations labelled by their values."""

    def __init__(self, data: Any, number: int) -> None:
        self.number = number
        is_dataset = isinstance(data, xr.Dataset)
        if not (is_dataset and "configuration" in data.attrs and "steps" in data):
            raise TypeError(f"combine: part {number} is not a whole dataset from td.sweep")
        self.described = read_configuration(data.attrs)
        grids = list(described_grids(self.described))
        self.together = {
            x["vary"]: sorted({y["coordinate"] for y in grids if y["vary"] == x["vary"]})
            for x in grids
            if "coordinate" in x
        }
        self.had_agents = "agent" in data.dims
        pair = ["agent"] if None in self.described["env"] else PAIR
        self.dims = [*pair, *dict.fromkeys(grid["vary"] for grid in grids), "run"]
        if lost := [dim for dim in self.dims if dim not in data.coords]:
            raise self.refusal(f"has lost its coordinate {lost[0]}")
        tried = data.coords.get("tried", xr.DataArray(True))
        if "finished" in data and (tried & ~data["finished"]).any():
            raise self.refusal("has unfinished runs. Keep the others with .sel(...)")
        self.labels = {dim: np.atleast_1d(data[dim]).tolist() for dim in self.dims}
        for dim, names in self.together.items():
            self.labels[dim] = list(
                zip(*(np.atleast_1d(data[x]).tolist() for x in names), strict=True)
            )
        if len(set(self.labels["run"])) < len(self.labels["run"]):
            raise self.refusal("holds a run twice")
        self.data = data.drop_vars("finished", errors="ignore")
        for name, counts in self.data.items():
            is_count = self.is_moment(name) and str(name).endswith("_count")
            if is_count and not counts.isin([0, len(self.labels["run"])]).all():
                raise self.refusal(f"has {name} of other runs than those that it holds")

    def is_moment(self, name: Any) -> bool:
        curve, _, kind = str(name).rpartition("_")
        kinds = "mean", "std", "count"
        return kind in kinds and all(f"{curve}_{each}" in self.data for each in kinds)

    def pairs(self) -> Iterator[tuple[Pair, dict[str, list[int]]]]:
        """Yield each pair, with the positions that it ran along each of its own dimensions."""
        for pair in itertools.product(self.labels.get("env", [None]), self.labels["agent"]):
            own = [self.described[dim].get(label) for dim, label in zip(PAIR, pair, strict=True)]
            if None in own:
                raise self.refusal(
                    f"has been relabelled: its sweep had no {pair[own.index(None)]!r}"
                )
            places = {
                d: [self.labels[d].index(x)]
                for d, x in zip(PAIR, pair, strict=True)
                if x is not None
            }
            places["run"] = list(range(len(self.labels["run"])))
            grids = list(described_grids(own))
            places |= {grid["vary"]: self._ran_along(grid["vary"], grids) for grid in grids}
            if all(places.values()):
                yield pair, places

    def _ran_along(self, dim: str, grids: list[dict[str, Any]]) -> list[int]:
        values = {x.get("coordinate"): x["values"] for x in grids if x["vary"] == dim}
        labels, ran = self.labels[dim], set(zip(*values.values(), strict=True))
        if dim not in self.together:
            return [k for k, label in enumerate(labels) if (label,) in ran]
        own = [self.together[dim].index(name) for name in values]
        return [k for k, row in enumerate(labels) if tuple(row[i] for i in own) in ran]

    def tables(self) -> dict[str, list[Any]]:
        """Return the final tables that it holds, with their own dimensions."""
        held = {x: self.data[x].dims for x in TABLES if x in self.data.data_vars}
        own = {x: [dim for dim in dims if dim not in self.dims] for x, dims in held.items()}
        return {x: dims for x, dims in own.items() if dims[:1] == list(TABLES[x][:1])}

    def make_room_for(self, tables: dict[str, list[Any]]) -> None:
        """Hold NaN for the kinds of table that only other agents learn, as one sweep would."""
        for name in tables.keys() - self.data.keys() if self.tables() else ():
            inner = {dim: np.array(self.data.coords.get(dim, [0])) for dim in tables[name]}
            blank = xr.full_like(self.data["steps"], np.nan, np.float32).expand_dims(inner)
            self.data = self.data.assign({name: blank.transpose(..., *inner)})

    def mark_no_failures(self) -> None:
        """Say of a sweep that would have stopped at a failure that it had none."""
        if "failure" not in self.data:
            runs = self.data["steps"]
            marks = {"failed": (False, bool), "failure": ("", object)}
            self.data = self.data.assign({k: xr.full_like(runs, *x) for k, x in marks.items()})

    def require_like(self, first: Part) -> None:
        ours, theirs = self.data, first.data
        for name in MUST_AGREE:
            if ours.attrs.get(name) != theirs.attrs.get(name):
                raise self.refusal(
                    f"has {name}={ours.attrs.get(name)}, not {theirs.attrs.get(name)}"
                )
        if odd := set(ours.data_vars) ^ set(theirs.data_vars):
            raise self.refusal(f"and part 1 do not both have {', '.join(sorted(map(str, odd)))}")
        if ("env" in self.dims) != ("env" in first.dims):
            raise self.refusal("and part 1 do not both have a dict of environments")
        for dim in self.together.keys() & first.dims | first.together.keys() & self.dims:
            if self.together.get(dim) != first.together.get(dim):
                raise self.refusal(f"has other fields along {dim} than part 1")
        old, new = sorted((ours, theirs), key=lambda x: x.attrs["jaxtd_version"] != "0.1.0")
        if (
            old.attrs["jaxtd_version"] == "0.1.0"
            and "q" in old
            and new.q.isnull().any() > old.q.isnull().any()
        ):
            raise self.refusal(
                "and part 1 differ in whether illegal actions are NaN. Drop q from both"
            )
        for dim in (x for x in WITHIN_A_RUN if x not in self.dims):
            a, b = (np.atleast_1d(x.coords.get(dim, ())) for x in (ours, theirs))
            ragged = dim in ("state", "feature", "action") or (
                dim == "episode" and "steps" in ours.attrs
            )
            shared = slice(min(len(a), len(b)) if ragged else None)
            if not np.array_equal(a[shared], b[shared]):
                raise self.refusal(f"has other values of {dim} than part 1")

    def refusal(self, why: str) -> ValueError:
        return ValueError(f"combine: part {self.number} {why}")


def merged_descriptions(parts: Sequence[Part]) -> dict[str, dict[Any, Any]]:
    """Return each environment and agent with its grids emptied. Raise if parts differ there."""
    merged: dict[str, dict[Any, Any]] = {dim: {} for dim in PAIR}
    for part, dim in itertools.product(parts, PAIR):
        for label in part.labels.get(dim, [None]):
            ours: Any = copy.deepcopy(part.described[dim].get(label))
            for grid in described_grids(ours):
                grid["values"] = None
            theirs = merged[dim].setdefault(label, ours)
            if json.dumps(ours) != json.dumps(theirs):
                fields = [x for x in ours or () if json.dumps(ours[x]) != json.dumps(theirs.get(x))]
                raise part.refusal(
                    f"differs from an earlier one in {label or 'the environment'}'s "
                    f"{', '.join(fields[:3])}. Only values given as td.vary([...]) may differ"
                )
    return merged
