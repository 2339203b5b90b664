"""What workers report. The same pieces go to the results, the checkpoint and other hosts."""

import copy
import enum
import io
from typing import Any, NamedTuple

import numpy as np


class Kind(enum.IntEnum):
    """The numbers are part of the checkpoint format."""

    PAGE = 0
    """A block's records for a stretch of episodes, or their moments."""
    END = 1
    """The totals and tables of a finished block."""
    STATE = 2
    """A block in progress."""
    LAST_PAGE = 3
    """Like PAGE, from a block that was stopped."""
    STOPPED = 4
    """Like END, from a block that was stopped: only some runs are "finished"."""
    PROGRESS = 5
    FAILURE = 6
    INTERRUPT = 7
    NOTE = 8
    """From host to host, outside the work."""


DURABLE = (Kind.PAGE, Kind.END, Kind.STATE)
"""The kinds that a checkpoint keeps."""


class Piece(NamedTuple):
    kind: Kind
    arrays: dict[str, Any]
    block: int = 0
    page: int = 0
    """How many pages of the block come before this piece."""

    def copy(self) -> Piece:
        return self._replace(arrays={name: copy.copy(x) for name, x in self.arrays.items()})


def failure(message: str) -> Piece:
    return Piece(Kind.FAILURE, {"message": message})


def encode(pieces: list[Piece]) -> bytes:
    """Return pieces as a row of .npy files, which hold no code."""
    file = io.BytesIO()
    for piece in pieces:
        np.save(file, np.array([piece.kind, piece.block, piece.page], np.int64))
        np.save(file, np.array(list(piece.arrays), str))
        for array in piece.arrays.values():
            np.save(file, array, allow_pickle=False)
    return file.getvalue()


def decode(data: bytes) -> list[Piece]:
    file, pieces = io.BytesIO(data), []
    while file.tell() < len(data):
        kind, block, page = np.load(file).tolist()
        arrays = {name: np.load(file) for name in np.load(file).tolist()}
        pieces.append(Piece(Kind(kind), arrays, block, page))
    return pieces
