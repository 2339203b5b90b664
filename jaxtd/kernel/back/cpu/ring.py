"""The queue of runs that wait for a lane."""

import numpy as np

from jaxtd.kernel.back.llvm import Function


class Ring:
    """Emits the use of an array of `size` i32s, which begins full, as a circular queue."""

    def __init__(self, code: Function, array: str, size: str) -> None:
        self.code, self.array, self.size = code, array, size
        self._first, self._count = code.slot("i64", "0"), code.slot("i64", size)

    def count(self) -> str:
        return self.code.load("i64", self._count)

    def pop(self) -> str:
        code = self.code
        row = code.load("i32", code.element("i32", self.array, self._position("0")))
        code.store("i64", self._position("1"), self._first)
        code.store("i64", code.value(f"sub i64 {self.count()}, 1"), self._count)
        return row

    def push(self, row: str) -> None:
        code = self.code
        code.store("i32", row, code.element("i32", self.array, self._position(self.count())))
        code.store("i64", code.value(f"add i64 {self.count()}, 1"), self._count)

    def extent(self) -> str:
        """Return an i64 from which `contents` finds what is queued."""
        first = self.code.value(f"shl i64 {self.code.load('i64', self._first)}, 32")
        return self.code.value(f"or i64 {first}, {self.count()}")

    def _position(self, ahead: str) -> str:
        position = self.code.value(f"add i64 {self.code.load('i64', self._first)}, {ahead}")
        return self.code.value(f"urem i64 {position}, {self.size}")


def contents(array: np.ndarray, extent: int) -> np.ndarray:
    first, count = divmod(extent, 2**32)
    return array.take(np.arange(first, first + count), mode="wrap")
