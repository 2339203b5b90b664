"""The progress bar."""

import sys
from typing import Any

from jaxtd.sweeps.results.assembly import Results
from jaxtd.sweeps.results.pieces import Kind, Piece


class Progress:
    """A bar that counts runs, and fractions of those under way."""

    def __init__(self, results: Results, progress: bool | None) -> None:
        self.sizes = [block.stop - block.start for block in results.blocks]
        self.done: dict[int, float] = {number: self.sizes[number] for number in results.ended}
        self.bar: Any = None
        if sys.stderr.isatty() if progress is None else progress:
            from tqdm import tqdm

            self.bar = tqdm(
                total=sum(self.sizes),
                initial=sum(self.done.values()),
                delay=0.5 if progress is None else 0,
                mininterval=0.1 if sys.stderr.isatty() else 10,
                smoothing=0.05,
                bar_format="{percentage:3.0f}%|{bar}| {total:,} runs [{elapsed}, {remaining} left]",
            )

    def update(self, pieces: list[Piece]) -> None:
        for piece in pieces:
            if self.bar is not None and piece.kind in (Kind.PROGRESS, Kind.END):
                done = float(piece.arrays.get("runs", self.sizes[piece.block]))
                gain = done - self.done.get(piece.block, 0)
                self.bar.update(min(gain, self.bar.total - self.bar.n))
                self.done[piece.block] = done

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()
