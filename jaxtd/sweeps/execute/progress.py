"""The progress bar."""

from jaxtd.sweeps.results.assembly import Results
from jaxtd.sweeps.results.pieces import Kind, Piece
from jaxtd.system.bars import progress_bar


class Progress:
    """A bar that counts runs, and fractions of those under way."""

    def __init__(self, results: Results, progress: bool | None) -> None:
        self.sizes = [block.size for block in results.blocks]
        self.done: dict[int, float] = {number: self.sizes[number] for number in results.ended}
        self.bar = progress_bar(progress, sum(self.sizes), "runs", sum(self.done.values()))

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
