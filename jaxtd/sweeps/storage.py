"""`td.save` and `td.load`."""

import contextlib
import os
from typing import TYPE_CHECKING

from jaxtd.sweeps.execute.checkpoint import Checkpoint, is_checkpoint
from jaxtd.sweeps.results.files import read, write

if TYPE_CHECKING:
    import xarray as xr


def save(dataset: "xr.Dataset", path: str | os.PathLike[str]) -> None:
    """Write a dataset as NetCDF. The file appears whole or not at all."""
    import xarray as xr

    if not isinstance(dataset, xr.Dataset):
        raise TypeError(f"save takes a dataset and then a path, not a {type(dataset).__name__}")
    if is_checkpoint(path):
        raise FileExistsError(f"{path} is a checkpoint. Save elsewhere, or remove it first")
    write(dataset, path)


def load(path: str | os.PathLike[str]) -> "xr.Dataset":
    """Read a file that `save` wrote, or the finished runs of a checkpoint, into memory."""
    if not is_checkpoint(path):
        return read(path)
    from jaxtd.sweeps.execute.resuming import read_results
    from jaxtd.sweeps.results.schema import Schema

    with contextlib.closing(Checkpoint(path, to_write=False)) as checkpoint:
        if checkpoint.format == 1:
            raise ValueError(
                f"{path} is a checkpoint of format 1, which has no labels. Make its call to "
                "td.sweep again: that goes on from it, or hands back its finished runs"
            )
        return read_results(checkpoint, Schema.from_plain(checkpoint.header["schema"]))
