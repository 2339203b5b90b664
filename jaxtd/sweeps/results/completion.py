"""Adding to an unsealed result, as from release 0.1.0, what the statistics now rely on."""

import xarray as xr

from jaxtd.sweeps.results.configuration import described_grids, read_configuration
from jaxtd.sweeps.results.coverage import coverage


def completed(dataset: xr.Dataset) -> xr.Dataset:
    """Return it with the counts of its reduced curves, and the axes that each agent lacks."""
    if "configuration" not in dataset.attrs or "steps" not in dataset:
        return dataset
    for name in map(str, list(dataset.data_vars)):
        curve = name.removesuffix("_std")
        if f"{curve}_mean" in dataset and "run" in dataset.dims and f"{curve}_count" not in dataset:
            dataset[f"{curve}_count"] = dataset["steps"].count("run")
    if "agent" in dataset.dims and "unused_axes" not in dataset.coords:
        described = read_configuration(dataset.attrs)
        dims = {str(d): dataset[d].values.tolist() for d in dataset["steps"].dims if d != "run"}
        pairs = [[described["env"], described["agent"].get(x)] for x in dims["agent"]]
        if all(agent for _, agent in pairs):
            varied = [{grid["vary"] for grid in described_grids(pair)} for pair in pairs]
            known = {"agent", *(grid["vary"] for grid in described_grids(described))}
            axes = {dim: labels for dim, labels in dims.items() if dim in known}
            own_axes = [{dim: dims[dim] for dim in own & axes.keys()} for own in varied]
            dataset = dataset.assign_coords(coverage(axes, own_axes, [()] * len(pairs)))
    return dataset
