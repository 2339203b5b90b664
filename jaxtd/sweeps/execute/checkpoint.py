"""A sweep's pieces in one SQLite file, whose transactions survive a kill at any moment."""

import collections
import contextlib
import json
import os
import sqlite3
import zlib
from collections.abc import Iterator
from pathlib import Path

from jaxtd.sweeps.plan.provenance import differences
from jaxtd.sweeps.results.files import replacing
from jaxtd.sweeps.results.pieces import DURABLE, Kind, Piece, decode, encode

FORMAT = 1
APPLICATION_ID = b"JXTD"
_ID_OFFSET = 68  # Where SQLite's file header keeps the application id.

_SCHEMA = f"""
PRAGMA application_id = {int.from_bytes(APPLICATION_ID)};
PRAGMA user_version = {FORMAT};
CREATE TABLE sweep (checksum INTEGER, data BLOB);
CREATE TABLE pieces (
    block INTEGER, kind INTEGER, page INTEGER, checksum INTEGER, data BLOB,
    PRIMARY KEY (block, kind, page)
);
"""


class Checkpoint:
    """An open checkpoint, locked against other sweeps. Opening one changes nothing in it."""

    def __init__(
        self, path: str | os.PathLike[str], fingerprint: dict[str, str], partition: list[int]
    ) -> None:
        self.path = Path(path)
        if not self.path.exists() or not self.path.stat().st_size:
            self._create({"fingerprint": fingerprint, "partition": partition})
        with self.path.open("rb") as file:
            if file.read(_ID_OFFSET + 4)[_ID_OFFSET:] != APPLICATION_ID:
                raise self._refusal("is not a jaxtd checkpoint, or is damaged")
        self._db = sqlite3.connect(self.path, timeout=0)
        try:
            self.partition: list[int] = self._read_partition(fingerprint)
            """The number of blocks in each job, as first chosen."""
        except BaseException:
            self.close()
            raise

    def pieces(self) -> Iterator[Piece]:
        """Yield what was saved, each block's pages first."""
        pages: dict[int, set[int]] = collections.defaultdict(set)
        with self._reading():
            query = "SELECT checksum, data FROM pieces ORDER BY block, kind, page"
            for row in self._db.execute(query):
                (piece,) = decode(self._verified(*row))
                if piece.kind == Kind.PAGE:
                    pages[piece.block].add(piece.page)
                elif not pages[piece.block].issuperset(range(piece.page)):
                    raise self._refusal("is damaged (records are missing)")
                yield piece

    def write(self, pieces: list[Piece]) -> None:
        """Keep all of the durable pieces, or none."""
        with self._writing(), self._db:
            for piece in pieces:
                if piece.kind not in DURABLE:
                    continue
                if piece.kind != Kind.PAGE:
                    outdated = "DELETE FROM pieces WHERE block = ? AND kind = ?"
                    self._db.execute(outdated, (piece.block, int(Kind.STATE)))
                data = encode([piece])
                row = piece.block, int(piece.kind), piece.page, zlib.crc32(data), data
                self._db.execute("INSERT OR REPLACE INTO pieces VALUES (?, ?, ?, ?, ?)", row)

    def close(self) -> None:
        self._db.close()

    def _create(self, header: dict[str, object]) -> None:
        data = json.dumps(header).encode()
        with self._writing(), replacing(self.path) as draft:
            # The journal of a deleted checkpoint must not be played back into this one.
            Path(f"{self.path}-journal").unlink(missing_ok=True)
            with contextlib.closing(sqlite3.connect(draft)) as db, db:
                db.executescript(_SCHEMA)
                db.execute("INSERT INTO sweep VALUES (?, ?)", (zlib.crc32(data), data))

    def _read_partition(self, fingerprint: dict[str, str]) -> list[int]:
        with self._reading():
            self._db.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT;")
            (version,) = self._db.execute("PRAGMA user_version").fetchone()
            if version != FORMAT:
                raise self._refusal(f"has format {version}, and this jaxtd reads format {FORMAT}")
            row = self._db.execute("SELECT checksum, data FROM sweep").fetchone()
            if row is None or self._db.execute("PRAGMA integrity_check").fetchone() != ("ok",):
                raise self._refusal("is damaged")
        header = json.loads(self._verified(*row))
        if changed := differences(fingerprint, header["fingerprint"]):
            raise self._refusal(f"belongs to a different sweep, which differs in: {changed}")
        return header["partition"]

    def _verified(self, checksum: int, data: bytes) -> bytes:
        if not isinstance(data, bytes) or zlib.crc32(data) != checksum:
            raise self._refusal("is damaged (a checksum is wrong)")
        return data

    def _refusal(self, reason: str) -> ValueError:
        return ValueError(
            f"checkpoint: {self.path} {reason}. It is untouched: give another path, or delete it"
        )

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, UnicodeDecodeError) as error:
            if getattr(error, "sqlite_errorname", None) == "SQLITE_BUSY":
                raise ValueError(f"checkpoint: {self.path} is in use by another sweep") from None
            raise self._refusal(f"is damaged or unreadable ({error})") from None

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise OSError(
                f"checkpoint: cannot write {self.path} ({error}). If the disk is full, make room; "
                "the same call then goes on from what was saved"
            ) from error
