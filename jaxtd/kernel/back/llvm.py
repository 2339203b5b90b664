"""Write one LLVM function as text."""

import contextlib
import itertools
import struct
from collections.abc import Iterator
from typing import Any

import numpy as np


def scalar_type(dtype: np.dtype) -> str:
    """Return the LLVM type that holds `dtype` in memory."""
    if dtype.kind == "f":
        return "float" if dtype.itemsize == 4 else "double"
    return f"i{8 * dtype.itemsize}"


def literal(value: Any) -> str:
    """Return a NumPy number as LLVM spells it."""
    if value.dtype == np.float32 and np.isnan(value):
        # Widening would change a NaN's bits, which a bitcast may yet read.
        bits = int(value.view(np.uint32))
        return f"0x{(bits >> 31) << 63 | 0x7FF << 52 | (bits & 0x7FFFFF) << 29:016X}"
    if value.dtype.kind == "f":
        return "0x" + struct.pack(">d", float(value)).hex().upper()
    return str(int(value.view(f"i{value.dtype.itemsize}")))


class Function:
    """A function body. Variables are stack slots, which LLVM turns into registers."""

    def __init__(self) -> None:
        self._slots: list[str] = []
        self._lines: list[str] = []
        self._declarations: dict[str, None] = {}
        self._numbers = itertools.count()

    def value(self, instruction: str) -> str:
        """Add an instruction, and return the name of its result."""
        name = f"%v{next(self._numbers)}"
        self._lines.append(f"{name} = {instruction}")
        return name

    def do(self, instruction: str) -> None:
        self._lines.append(instruction)

    def call(self, result: str, name: str, *args: tuple[str, str]) -> str:
        """Call an outside function with (type, value) arguments."""
        self._declarations[f"declare {result} @{name}({', '.join(t for t, _ in args)})"] = None
        return self.value(f"call {result} @{name}({', '.join(' '.join(arg) for arg in args)})")

    def slot(self, type_: str, initial: str | None = None) -> str:
        name = f"%s{next(self._numbers)}"
        self._slots.append(f"{name} = alloca {type_}")
        if initial is not None:
            self.store(type_, initial, name)
        return name

    def load(self, type_: str, pointer: str, align: int = 0, volatile: bool = False) -> str:
        options = f", align {align}" if align else ""
        return self.value(f"load {'volatile ' * volatile}{type_}, ptr {pointer}{options}")

    def store(self, type_: str, value: str, pointer: str, align: int = 0) -> None:
        self.do(f"store {type_} {value}, ptr {pointer}" + (f", align {align}" if align else ""))

    def element(self, type_: str, pointer: str, index: str, index_type: str = "i64") -> str:
        """Return the address of pointer[index]."""
        return self.value(f"getelementptr {type_}, ptr {pointer}, {index_type} {index}")

    def entry(self, type_: str, first: str, position: str, offset: int) -> str:
        """Return the address of first[position + offset], for an i32 that is not negative."""
        wide = self.value(f"zext i32 {position} to i64")
        return self.element(type_, self.element(type_, first, wide), str(offset))

    def _label(self) -> str:
        return f"b{next(self._numbers)}"

    @contextlib.contextmanager
    def when(self, condition: str) -> Iterator[None]:
        """Run the enclosed instructions if an i1 is true."""
        if condition == "true":
            yield
            return
        then, after = self._label(), self._label()
        self.do(f"br i1 {condition}, label %{then}, label %{after}\n{then}:")
        yield
        self.do(f"br label %{after}\n{after}:")

    @contextlib.contextmanager
    def forever(self) -> Iterator[str]:
        """Repeat the enclosed instructions. Yields a label for `leave_if`."""
        top, after = self._label(), self._label()
        self.do(f"br label %{top}\n{top}:")
        yield after
        self.do(f"br label %{top}\n{after}:")

    def leave_if(self, condition: str, label: str) -> None:
        stay = self._label()
        self.do(f"br i1 {condition}, label %{label}, label %{stay}\n{stay}:")

    @contextlib.contextmanager
    def counting(self, count: int | str) -> Iterator[str]:
        """Repeat `count` times, which is at least once. Yields the turn as an i32."""
        if count == 1:
            yield "0"
            return
        counter = self.slot("i32", "0")
        with self.forever() as done:
            turn = self.load("i32", counter)
            yield turn
            self.store("i32", following := self.value(f"add nuw nsw i32 {turn}, 1"), counter)
            self.leave_if(self.value(f"icmp eq i32 {following}, {count}"), done)

    @contextlib.contextmanager
    def each_bit(self, bits: str) -> Iterator[str]:
        """Repeat for each set bit of an i64. Yields the bit's position."""
        left = self.slot("i64", bits)
        with self.forever() as done:
            now = self.load("i64", left)
            self.leave_if(self.value(f"icmp eq i64 {now}, 0"), done)
            less = self.value(f"sub i64 {now}, 1")
            self.store("i64", self.value(f"and i64 {now}, {less}"), left)
            yield self.call("i64", "llvm.cttz.i64", ("i64", now), ("i1", "true"))

    def text(self, header: str) -> str:
        """Return a module that holds this function, given its `define` line."""
        return "\n".join([*self._declarations, header + " {", *self._slots, *self._lines, "}"])
