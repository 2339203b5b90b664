"""A sweep's pieces in one SQLite file, whose transactions survive a kill at any moment.

Only SQLite ever opens the file. Closing any other descriptor would release this process's lock.
"""

import collections
import contextlib
import itertools
import json
import os
import sqlite3
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from jaxtd.sweeps.errors import ForeignCheckpoint
from jaxtd.sweeps.results.pieces import DURABLE, Kind, Piece, decode, encode

FORMAT = 2
APPLICATION_ID = int.from_bytes(b"JXTD")
PART_BYTES = 2**26
"""SQLite refuses a value of 10⁹ bytes, so pieces and the header are stored in parts."""
HEADER = -1, 0, 0
"""The (block, kind, page) under which the header is stored."""

_CREATE = """
CREATE TABLE parts (
    block INTEGER, kind INTEGER, page INTEGER, part INTEGER, parts INTEGER,
    checksum INTEGER, data BLOB,
    PRIMARY KEY (block, kind, page, part)
)"""
# Format 1 had a table for the header and one for the pieces, each in one part.
_PARTS = {
    1: "(SELECT -1 AS block, 0 AS kind, 0 AS page, 0 AS part, 1 AS parts, checksum, data "
    "FROM sweep UNION ALL SELECT block, kind, page, 0, 1, checksum, data FROM pieces)",
    2: "parts",
}


def is_checkpoint(path: str | os.PathLike[str]) -> bool:
    """Return whether a file is a jaxtd checkpoint, or a database that is in use or damaged."""
    if not os.path.isfile(path):
        return False
    try:
        with contextlib.closing(sqlite3.connect(path, timeout=0)) as db:
            return db.execute("PRAGMA application_id").fetchone() == (APPLICATION_ID,)
    except sqlite3.Error as error:
        return error.sqlite_errorname in ("SQLITE_BUSY", "SQLITE_CORRUPT")


class Checkpoint:
    """An open checkpoint, locked against other sweeps. Opening one changes nothing in it."""

    def __init__(self, path: str | os.PathLike[str], to_write: bool = True) -> None:
        self.path = Path(path)
        if not self.path.resolve().parent.is_dir():
            raise FileNotFoundError(f"cannot write {path}: its folder does not exist")
        with self._writing():
            self._db = sqlite3.connect(self.path, timeout=0, isolation_level=None)
        try:
            self.format = self._lock_and_check(to_write)
            """0 for a new file."""
            self.header: dict[str, Any] = self._read_header() if self.format else {}
        except BaseException:
            self.close()
            raise

    def pieces(self, block: int | None = None) -> Iterator[Piece]:
        """Yield what was saved, of one block or all, with each block's pages first."""
        pages: dict[int, set[int]] = collections.defaultdict(set)
        for data in self._select("block >= 0" if block is None else f"block = {block:d}"):
            (piece,) = decode(data)
            if piece.kind == Kind.PAGE:
                pages[piece.block].add(piece.page)
            elif not pages[piece.block].issuperset(range(piece.page)):
                raise self.refusal("is damaged (records are missing)")
            yield piece

    def blocks_with(self, kind: Kind) -> list[int]:
        with self._reading():
            query = f"SELECT DISTINCT block FROM {_PARTS[self.format]} WHERE kind = {kind:d}"
            return sorted(block for (block,) in self._db.execute(query))

    def write(self, pieces: Iterable[Piece]) -> None:
        """Keep all of the durable pieces, or none."""
        with self._transaction():
            self._insert(pieces)

    def write_header(self, header: dict[str, Any]) -> None:
        with self._transaction():
            if not self.format:
                self._create()
            self._put(HEADER, json.dumps(header).encode())
        self.format, self.header = FORMAT, header

    def upgrade(self, header: dict[str, Any], ends: Iterable[Piece]) -> None:
        """Take a new header and the finished blocks' `ends`, and drop the other blocks."""
        finished = f"SELECT block FROM {_PARTS[self.format]} WHERE kind = {Kind.END:d}"
        with self._transaction():
            if self.format == 1:
                self._create()
                self._db.execute(f"INSERT INTO parts SELECT * FROM {_PARTS[1]}")
            self._db.execute(f"DELETE FROM parts WHERE block NOT IN ({finished})")
            self._insert(ends)
            self._put(HEADER, json.dumps(header).encode())
            for table in ("sweep", "pieces"):
                self._db.execute(f"DROP TABLE IF EXISTS {table}")
        self.format, self.header = FORMAT, header

    def close(self) -> None:
        self._db.close()

    def refusal(self, reason: str) -> ValueError:
        return ValueError(
            f"checkpoint: {self.path} {reason}. It is untouched: give another path, or delete it"
        )

    def foreign(self, differences: list[str]) -> ForeignCheckpoint:
        reason = f"belongs to a different sweep, which differs in: {', '.join(differences)}"
        return ForeignCheckpoint(str(self.refusal(reason)), differences)

    def _create(self) -> None:
        self._db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
        self._db.execute(f"PRAGMA user_version = {FORMAT}")
        self._db.execute(_CREATE)

    def _insert(self, pieces: Iterable[Piece]) -> None:
        for piece in pieces:
            if piece.kind in DURABLE:
                if piece.kind != Kind.PAGE:
                    outdated = "DELETE FROM parts WHERE block = ? AND kind = ?"
                    self._db.execute(outdated, (piece.block, int(Kind.STATE)))
                self._put((piece.block, int(piece.kind), piece.page), encode([piece]))

    def _put(self, key: tuple[int, int, int], data: bytes) -> None:
        self._db.execute("DELETE FROM parts WHERE (block, kind, page) = (?, ?, ?)", key)
        starts = range(0, len(data), PART_BYTES)
        for number, start in enumerate(starts):
            part = memoryview(data)[start : start + PART_BYTES]
            row = *key, number, len(starts), zlib.crc32(part), part
            self._db.execute("INSERT INTO parts VALUES (?, ?, ?, ?, ?, ?, ?)", row)

    def _select(self, condition: str) -> Iterator[bytes]:
        query = f"SELECT * FROM {_PARTS[self.format]} WHERE {condition} ORDER BY 1, 2, 3, 4"
        with self._reading():
            for _, group in itertools.groupby(self._db.execute(query), lambda row: row[:3]):
                parts = list(group)
                for *_, count, checksum, data in parts:
                    if count != len(parts):
                        raise self.refusal("is damaged (records are missing)")
                    if not isinstance(data, bytes) or zlib.crc32(data) != checksum:
                        raise self.refusal("is damaged (a checksum is wrong)")
                yield b"".join(row[-1] for row in parts)

    def _lock_and_check(self, to_write: bool) -> int:
        def pragma(name: str) -> Any:
            return self._db.execute(f"PRAGMA {name}").fetchone()[0]

        with self._reading():
            pragma("locking_mode = EXCLUSIVE")
            # The first read undoes any transaction that a kill cut short.
            if pragma("application_id") != APPLICATION_ID and self.path.stat().st_size:
                raise self.refusal("is not a jaxtd checkpoint, or is damaged")
            if to_write:
                self._db.executescript("BEGIN EXCLUSIVE; ROLLBACK;")
            if not pragma("application_id"):
                return 0
            if (version := pragma("user_version")) not in _PARTS:
                raise self.refusal(f"has format {version}, and this jaxtd reads 1 and {FORMAT}")
            if pragma("integrity_check") != "ok":
                raise self.refusal("is damaged")
        return version

    def _read_header(self) -> dict[str, Any]:
        for data in list(self._select(f"block = {HEADER[0]}")):
            return json.loads(data)
        raise self.refusal("is damaged")

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[None]:
        with self._writing(), self._db:
            self._db.execute("BEGIN")
            yield

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, UnicodeDecodeError) as error:
            name = getattr(error, "sqlite_errorname", None)
            if name == "SQLITE_BUSY":
                raise ValueError(f"checkpoint: {self.path} is in use by another sweep") from None
            if name == "SQLITE_NOTADB":
                raise self.refusal("is not a jaxtd checkpoint, or is damaged") from None
            raise self.refusal(f"is damaged or unreadable ({error})") from None

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise OSError(
                f"checkpoint: cannot write {self.path} ({error}). If the disk is full, make room; "
                "the same call then goes on from what was saved"
            ) from error
