"""The processes that share a sweep. In each round, every one tells all the others its news."""

import jax
import numpy as np

from jaxtd.sweeps.results.pieces import Piece, decode, encode


class Hosts:
    """This process alone, or all those that `jax.distributed.initialize` has joined."""

    def __init__(self) -> None:
        joined = jax.distributed.is_initialized()
        self.count = jax.process_count() if joined else 1
        self.index = jax.process_index() if joined else 0

    def exchange(self, pieces: list[Piece], more: bool = False) -> tuple[list[Piece], bool]:
        """Return every process's pieces in process order, and whether any has `more` to come.

        All processes must call this the same number of times.
        """
        if self.count == 1:
            return pieces, more
        data = encode(pieces)
        # As bytes, since JAX would cut 64-bit integers to 32.
        headers = _gather(np.array([len(data), more], "<i8").view(np.uint8)).view("<i8")
        lengths, more = headers[:, 0].tolist(), bool(headers[:, 1].any())
        if not any(lengths):
            return [], more
        # Each new length compiles a gather, so there are few of them.
        padded = max(2 ** (max(lengths) - 1).bit_length(), 2**16)
        rows = _gather(np.frombuffer(data.ljust(padded, b"\0"), np.uint8))
        parts = (decode(row[:length].tobytes()) for row, length in zip(rows, lengths, strict=True))
        return [piece for part in parts for piece in part], more


def _gather(array: np.ndarray) -> np.ndarray:
    from jax.experimental.multihost_utils import process_allgather

    try:
        return np.asarray(process_allgather(array))
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        raise ConnectionError(f"lost contact with another process of the sweep: {error}") from error
