"""Datasets in NetCDF files."""

import contextlib
import hashlib
import os
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from jaxtd.system.memory import require_memory

if TYPE_CHECKING:
    import xarray as xr

FORMAT = 1
FORMAT_ATTRIBUTE = "jaxtd_format"
SEAL = b"jaxtd sha256"
"""After the end of the HDF5 file, where its readers do not look, come its hash and then this."""
SEAL_BYTES = 32 + len(SEAL)


def write(dataset: "xr.Dataset", path: str | os.PathLike[str]) -> None:
    """Write a sealed file, whole or not at all."""
    stamped = dataset.drop_encoding().assign_attrs({FORMAT_ATTRIBUTE: FORMAT})
    checksums = {
        name: {"fletcher32": True}
        for name, values in stamped.variables.items()
        if values.ndim and values.size and values.dtype.kind in "biuf"
    }
    require_memory(dataset.nbytes, "Saving makes a copy: save it in parts, with .sel(...)")
    # The file is built in memory, since HDF5 crashes the process when a write fails.
    data = stamped.to_netcdf(engine="h5netcdf", encoding=checksums)
    with replacing(path) as draft, draft.open("wb") as file:
        file.write(data)
        file.write(hashlib.sha256(data).digest() + SEAL)


def read(path: str | os.PathLike[str]) -> "xr.Dataset":
    """Read a file that `write` wrote."""
    import xarray as xr

    with open(path, "rb") as file:
        try:
            sealed = _check_seal(file)
            if not sealed:
                _check_chunks(file)
            file.seek(0)
            dataset = xr.load_dataset(file, engine="h5netcdf")
        except Exception as error:  # Damage shows in the readers as every kind of error.
            raise ValueError(f"{path} is damaged, or is not a NetCDF file: {error}") from error
    version = dataset.attrs.pop(FORMAT_ATTRIBUTE, None)
    if version is None:
        raise ValueError(f"{path} was not written by td.save. Open it with xarray.open_dataset")
    if version != FORMAT:
        raise ValueError(f"{path} has format {version}, and this jaxtd reads format {FORMAT}")
    dataset.attrs = {name: _plain(value) for name, value in dataset.attrs.items()}
    if sealed:
        return dataset
    from jaxtd.sweeps.results.completion import completed

    return completed(dataset)


def _check_seal(file: BinaryIO) -> bool:
    """Return whether the file has a seal, and raise if it is broken. Release 0.1.0 wrote none."""
    superblock, size = file.read(48), file.seek(0, os.SEEK_END)
    # HDF5's superblock gives the length of its own part, at a place that its version decides.
    place = 40 if superblock[8:9] == b"\0" else 28
    file.seek(max(size - SEAL_BYTES, 0))
    tail = file.read()
    if not tail.endswith(SEAL) and int.from_bytes(superblock[place : place + 8], "little") == size:
        return False
    digest = hashlib.sha256()
    for start in range(file.seek(0), size - SEAL_BYTES, 2**24):
        digest.update(file.read(min(2**24, size - SEAL_BYTES - start)))
    if tail != digest.digest() + SEAL:
        raise ValueError("its checksum is wrong")
    return True


def _check_chunks(file: BinaryIO) -> None:
    """A chunk that HDF5's index has lost reads as zeros, and one it has unmarked goes unchecked."""
    import h5py

    with h5py.File(file) as contents:
        for array in contents.values():
            for chunk in array.iter_chunks() if getattr(array, "fletcher32", False) else ():
                if array.id.read_direct_chunk(tuple(part.start for part in chunk))[0]:
                    raise ValueError(f"a part of {array.name} has no checksum")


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
