"""Where the commands write."""

import itertools
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path


def require_writable(folder: Path, files: Iterable[Path] = ()) -> None:
    """Make `folder`, and raise now, not after the work, if it or `files` cannot be written."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
        for file in filter(Path.exists, files):
            file.open("ab").close()
    except OSError as error:
        raise OSError(f"--out: cannot write in {folder}: {error}") from error


def claim_name(folder: Path, stem: str, suffixes: Sequence[str]) -> Path:
    """Create and return sweep.nc, or sweep-2.nc and so on: a name that no result has yet."""
    for number in itertools.count(1):
        file = folder / f"{stem if number == 1 else f'{stem}-{number}'}{suffixes[0]}"
        if any(file.with_suffix(suffix).exists() for suffix in suffixes):
            continue
        try:
            file.touch(exist_ok=False)
        except FileExistsError:  # Another command ended at the same moment.
            continue
        break
    return file
