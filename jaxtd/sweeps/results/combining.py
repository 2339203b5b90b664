"""`td.combine`: sweeps made apart, as the one sweep that they add up to."""

import collections
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import xarray as xr

from jaxtd.sweeps.results.configuration import described_grids, write_configuration
from jaxtd.sweeps.results.coverage import coverage, union
from jaxtd.sweeps.results.moments import mean_and_std, merge
from jaxtd.sweeps.results.parts import PAIR, WITHIN_A_RUN, Pair, Part, merged_descriptions

LISTED = ("engine", "device", "jaxtd_version", "jax_version")


def combine(parts: Iterable[xr.Dataset]) -> xr.Dataset:
    """Join sweeps that differ only in their runs, varied values, agents or environments.

    Each setting must come to have the same runs, each of them once. Reduced curves are pooled.
    """
    given = [] if isinstance(parts, xr.Dataset) else [Part(x, k) for k, x in enumerate(parts, 1)]
    if not given:
        raise TypeError("combine takes a list of datasets from td.sweep")
    tables = {name: dims for part in given for name, dims in part.tables().items()}
    marked = any("failure" in x.data and x.data["failure"].dtype.kind in "OU" for x in given)
    for part in given:
        part.make_room_for(tables)
        if marked:
            part.mark_no_failures()
    for part in given[1:]:
        part.require_like(given[0])
    whole = _Whole(given)
    for part in given:
        for pair, places in part.pairs():
            whole.add(part, pair, places)
    return whole.dataset()


class _Whole:
    def __init__(self, parts: Sequence[Part]) -> None:
        self.parts, self.described = parts, merged_descriptions(parts)
        self.together = {dim: names for part in parts for dim, names in part.together.items()}
        order = [dim for dim in PAIR if dim in parts[0].dims]
        order += [*dict.fromkeys(grid["vary"] for grid in described_grids(self.described)), "run"]
        self.labels = {
            dim: self._joined(dim, [p.labels[dim] for p in parts if dim in p.dims]) for dim in order
        }
        self.ran: dict[Pair, dict[str, list[Any]]] = collections.defaultdict(dict)
        """For each pair and each of its axes, the labels that each part ran."""
        self.covered = np.zeros([len(labels) for labels in self.labels.values()], bool)
        self.inner = {
            str(dim): max(part.data.sizes.get(dim, 0) for part in parts)
            for dim in parts[0].data.dims
            if dim not in self.labels
        }
        self.values = {str(name): self._empty(name) for name in parts[0].data.data_vars}

    def add(self, part: Part, pair: Pair, places: dict[str, list[int]]) -> None:
        """Put in the runs of one pair, filling the axes that it lacks."""
        targets = []
        for dim, labels in self.labels.items():
            if dim in places:
                own = [part.labels[dim][k] for k in places[dim]]
                self.ran[pair].setdefault(dim, []).append(own)
            targets.append(_positions(own, labels) if dim in places else range(len(labels)))
        if self.covered[np.ix_(*targets)].any():
            # An agent that lacks an axis ran the same in each part that adds values to it.
            if self.covered[np.ix_(*targets)].all() and len(places) < len(targets):
                return
            raise part.refusal(f"repeats runs of {pair[1]} that an earlier part has")
        self.covered[np.ix_(*targets)] = True
        for name, whole in self.values.items():
            if not part.is_moment(name):
                values = self._taken(part, name, places, list(self.labels))
                within = tuple(map(slice, values.shape[len(targets) :]))
                whole[np.ix_(*targets) + within] = values
            elif name.endswith("_count"):
                self._pool(part, name.removesuffix("_count"), places, np.ix_(*targets[:-1]))

    def dataset(self) -> xr.Dataset:
        labels, first = self.labels, self.parts[0]
        own_axes = self._own_axes()
        coords: dict[str, Any] = {dim: list(x) for dim, x in labels.items()}
        for dim, names in self.together.items():
            coords[dim] = np.arange(len(labels[dim]))
            coords |= {x: (dim, [row[k] for row in labels[dim]]) for k, x in enumerate(names)}
        settings = {dim: coords[dim] for dim in labels if dim != "run"}
        fields = [
            [x["coordinate"] for x in grids if "coordinate" in x] for _, grids in self._pairs()
        ]
        coords |= coverage(settings, own_axes, fields)
        for dim in WITHIN_A_RUN:
            if dim in first.data.coords and dim not in labels:
                coords[dim] = max((p.data[dim].variable for p in self.parts), key=lambda x: x.size)
        variables = {name: (self._dims(name), self._finished(name)) for name in self.values}
        attrs = first.data.attrs | {"configuration": write_configuration(self.described)}
        for name in LISTED:
            given = (part.data.attrs.get(name, "unknown") for part in self.parts)
            found = {x for listed in given for x in listed.split("+")}
            attrs[name] = "+".join(sorted(found))
        whole = xr.Dataset(variables, coords, attrs)
        lone = len(labels["agent"]) == 1 and not any(part.had_agents for part in self.parts)
        return whole.squeeze("agent") if lone else whole

    def _joined(self, dim: str, lists: list[list[Any]]) -> Sequence[Any]:
        if dim in PAIR or dim in self.together:
            same = all(labels == lists[0] for labels in lists)
            return lists[0] if same else list(dict.fromkeys(itertools.chain(*lists)))
        return union(lists)

    def _pairs(self) -> Iterator[tuple[Pair, list[dict[str, Any]]]]:
        """Yield each pair, with the grids in its description."""
        for pair in itertools.product(self.labels.get("env", [None]), self.labels["agent"]):
            own = [self.described[dim][x] for dim, x in zip(PAIR, pair, strict=True)]
            yield pair, list(described_grids(own))

    def _own_axes(self) -> list[dict[str, Any]]:
        """Return each pair's axes and put them in its description, or raise if runs are missing."""
        own_axes = []
        for pair, grids in self._pairs():
            own = {dim: self._joined(dim, lists) for dim, lists in self.ran[pair].items()}
            own["run"] = self.labels["run"]
            where = (_positions(own.get(dim, x), x) for dim, x in self.labels.items())
            if len(own) == 1 or not self.covered[np.ix_(*where)].all():
                raise ValueError(
                    f"combine: some settings of {', '.join(filter(None, pair))} lack runs that "
                    "others have. Each needs every run, at every combination of its values"
                )
            for grid in grids:
                grid["values"] = own[grid["vary"]]
                if "coordinate" in grid:
                    which = self.together[grid["vary"]].index(grid["coordinate"])
                    grid["values"] = [row[which] for row in grid["values"]]
            for dim in self.together.keys() & own.keys():
                own[dim] = _positions(own[dim], self.labels[dim])
            own_axes.append({dim: x for dim, x in own.items() if dim not in (*PAIR, "run")})
        return own_axes

    def _dims(self, name: str) -> list[str]:
        first = self.parts[0]
        outer = [dim for dim in self.labels if dim != "run" or not first.is_moment(name)]
        return outer + [str(dim) for dim in first.data[name].dims if dim not in self.labels]

    def _empty(self, name: Any) -> np.ndarray:
        shape = [self.inner.get(dim, len(self.labels.get(dim, ()))) for dim in self._dims(name)]
        dtype = np.result_type(*(part.data[name].dtype for part in self.parts))
        if dtype.kind in "OU":
            return np.full(shape, "", object)
        floats = dtype.kind == "f" and not self.parts[0].is_moment(name)
        return np.full(shape, np.nan if floats else 0, dtype)

    def _taken(self, part: Part, name: str, places: dict[str, list[int]], dims: list[str]) -> Any:
        """Return a variable at `places`, with an axis for each of `dims` and then its own."""
        variable = part.data[name].variable
        variable = variable.set_dims([*(d for d in dims if d not in variable.dims), *variable.dims])
        variable = variable.isel({dim: places.get(dim, [0]) for dim in dims})
        return variable.transpose(*dims, *self._dims(name)[len(dims) :]).values

    def _pool(self, part: Part, curve: str, places: dict[str, list[int]], cells: Any) -> None:
        """While pooling, the variable for the spread holds sums of squared deviations."""
        names = [f"{curve}_{kind}" for kind in ("mean", "std", "count")]
        shapes = [self.values[name][cells].shape for name in names]
        mean, std, count = (self._taken(part, x, places, list(self.labels)[:-1]) for x in names)
        runs = int(count.max())
        ours = np.full((2, *shapes[0]), np.nan)
        within = (..., *map(slice, mean.shape[len(cells) :]))
        ours[0][within], ours[1][within] = mean, std**2 * (runs - 1) if runs > 1 else 0 * mean
        counts = self.values[names[2]][cells].ravel()
        flat = 2, len(counts), -1
        theirs = np.stack([self.values[name][cells] for name in names[:2]]).reshape(flat)
        pooled = merge(theirs, counts, ours.reshape(flat), np.full_like(counts, runs))
        self.values[names[0]][cells], self.values[names[1]][cells] = pooled.reshape(ours.shape)
        self.values[names[2]][cells] += runs

    def _finished(self, name: str) -> np.ndarray:
        """Return a variable's values, with NaN where nothing ran."""
        values, (curve, _, kind) = self.values[name], name.rpartition("_")
        if self.parts[0].is_moment(name):
            mean, squares, counts = (self.values[f"{curve}_{x}"] for x in ("mean", "std", "count"))
            mean, std = mean_and_std(np.stack([mean, squares]), counts)
            return {"mean": mean, "std": std, "count": counts}[kind]
        if values.dtype.kind == "i" and not self.covered.all():
            values = values.astype(np.float32 if values.ndim > self.covered.ndim else np.float64)
            values[~self.covered] = np.nan
        return values


def _positions(own: Sequence[Any], labels: Sequence[Any]) -> Sequence[int]:
    if list(own) == list(labels):
        return range(len(labels))
    place = {label: k for k, label in enumerate(labels)}
    return [place[label] for label in own]
