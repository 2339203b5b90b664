"""Datasets in NetCDF files."""

import contextlib
import os
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from jaxtd.system.memory import require_memory

if TYPE_CHECKING:
    import xarray as xr

FORMAT = 1
FORMAT_ATTRIBUTE = "jaxtd_format"


def save(dataset: "xr.Dataset", path: str | os.PathLike[str]) -> None:
    """Write a dataset as NetCDF. The file appears whole or not at all."""
    import xarray as xr

    if not isinstance(dataset, xr.Dataset):
        raise TypeError(f"save takes a dataset and then a path, not a {type(dataset).__name__}")
    stamped = dataset.drop_encoding().assign_attrs({FORMAT_ATTRIBUTE: FORMAT})
    checksums = {
        name: {"fletcher32": True}
        for name, values in stamped.variables.items()
        if values.ndim and values.size and values.dtype.kind in "biuf"
    }
    require_memory(dataset.nbytes, "Saving makes a copy: save it in parts, with .sel(...)")
    with replacing(path) as draft:
        # The file is built in memory, since HDF5 crashes the process when a write fails.
        draft.write_bytes(stamped.to_netcdf(engine="h5netcdf", encoding=checksums))


def load(path: str | os.PathLike[str]) -> "xr.Dataset":
    """Read a file that `save` wrote into memory."""
    import xarray as xr

    with open(path, "rb") as file:
        try:
            dataset = xr.load_dataset(file, engine="h5netcdf")
        except (OSError, ValueError, KeyError, RuntimeError) as error:
            raise ValueError(f"{path} is damaged, or is not a NetCDF file: {error}") from error
    version = dataset.attrs.pop(FORMAT_ATTRIBUTE, None)
    if version is None:
        raise ValueError(f"{path} was not written by td.save. Open it with xarray.open_dataset")
    if version != FORMAT:
        raise ValueError(f"{path} has format {version}, and this jaxtd reads format {FORMAT}")
    dataset.attrs = {name: _plain(value) for name, value in dataset.attrs.items()}
    return dataset


def _plain(value: object) -> object:
    return value.item() if hasattr(value, "item") and getattr(value, "ndim", 1) == 0 else value


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a path to write, and move it to `path` if all goes well."""
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: the folder {target.parent} does not exist")
    if target.exists() and not target.is_file():
        raise OSError(f"cannot write {path}: it exists and is not a file")
    draft = target.with_name(f".jaxtd-{secrets.token_hex(6)}.part")
    try:
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
