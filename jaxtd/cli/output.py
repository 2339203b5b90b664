"""Where the commands write."""

import itertools
import tempfile
from collections.abc import Iterable
from pathlib import Path

SUFFIXES = (".nc", ".csv", ".png")


def require_writable(folder: Path, files: Iterable[Path] = ()) -> None:
    """Make `folder`, and raise now, not after the work, if it or `files` cannot be written."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
        for file in filter(Path.exists, files):
            file.open("ab").close()
    except OSError as error:
        raise OSError(f"--out: cannot write in {folder}: {error}") from error


def claim_name(folder: Path) -> Path:
    """Create and return sweep.nc, or sweep-2.nc and so on: a name that no result has yet."""
    for number in itertools.count(1):
        file = folder / ("sweep.nc" if number == 1 else f"sweep-{number}.nc")
        if any(file.with_suffix(suffix).exists() for suffix in SUFFIXES):
            continue
        try:
            file.touch(exist_ok=False)
        except FileExistsError:  # Another sweep ended at the same moment.
            continue
        break
    return file
