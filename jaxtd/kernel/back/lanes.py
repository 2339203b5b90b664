"""Values that span all lanes, in one or more registers, and their trips to and from memory."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from jaxtd.kernel.back.instructions import Register
from jaxtd.kernel.back.llvm import scalar_type
from jaxtd.kernel.middle.nodes import BOOL, Buffer

Value = tuple[str, ...]
"""One LLVM value per register."""
Address = Callable[[Buffer, str, int], str]
"""Gives the pointer to a buffer's element, from an i32 position and a constant offset."""

PerLane = Callable[[int], str]
"""Emits a lane's scalar when asked, so that only one at a time occupies a register."""

CHUNK = 4
"""The 32-bit lanes in 128 bits. Shuffles are cheapest inside such a chunk."""


@dataclasses.dataclass(frozen=True)
class Lanes:
    """Several registers side by side. They are independent, so their latencies overlap."""

    register: Register
    count: int = 1

    @property
    def width(self) -> int:
        return self.register.lanes * self.count

    def each(self, function: Callable[..., str], *values: Value) -> Value:
        return tuple(function(*(value[k] for value in values)) for k in range(self.count))

    def select(self, dtype: np.dtype, mask: Value, a: Value, b: Value) -> Value:
        return self.each(functools.partial(self.register.choose, dtype), mask, a, b)

    def both(self, mask: Value, other: Value | None) -> Value:
        """Return the lanes of `mask` that are in `other`, if there is one."""
        type_, emit = self.register.type(BOOL), self.register.code.value
        return self.each(lambda a, b: emit(f"and {type_} {a}, {b}"), mask, other) if other else mask

    def variable(self, dtype: np.dtype, initial: Value) -> Value:
        """Return places for a value that changes, which LLVM keeps in registers."""
        return tuple(self.register.code.slot(self.register.type(dtype), x) for x in initial)

    def assign(self, variable: Value, dtype: np.dtype, value: Value) -> None:
        for slot, part in zip(variable, value, strict=True):
            self.register.code.store(self.register.type(dtype), part, slot)

    def read(self, variable: Value, dtype: np.dtype) -> Value:
        return tuple(self.register.code.load(self.register.type(dtype), x) for x in variable)

    def bits(self, mask: Value) -> str:
        """Return a boolean as an i64 with one bit per lane."""
        code, lanes, total = self.register.code, self.register.lanes, "0"
        for k, part in enumerate(mask):
            flags = self.register.to_flags(part)
            packed = code.value(f"bitcast {self.register.of('i1')} {flags} to i{lanes}")
            wide = packed if lanes == 64 else code.value(f"zext i{lanes} {packed} to i64")
            total = code.value(f"or i64 {total}, {code.value(f'shl i64 {wide}, {k * lanes}')}")
        return total

    def slot(self, dtype: np.dtype, value: Value | None = None) -> str:
        """Return stack space that holds a value as an array, for access one lane at a time."""
        code = self.register.code
        slot = code.slot(f"[{self.count} x {self.register.of(scalar_type(dtype))}]")
        if value is not None:
            self.put(slot, dtype, value)
        return slot

    def put(self, slot: str, dtype: np.dtype, value: Value) -> None:
        code, type_ = self.register.code, self.register.of(scalar_type(dtype))
        for k, part in enumerate(value):
            code.store(
                type_, self.register.to_stored(dtype, part), code.element(type_, slot, str(k))
            )

    def get(self, slot: str, dtype: np.dtype, volatile: bool = False) -> Value:
        code, type_ = self.register.code, self.register.of(scalar_type(dtype))
        places = [code.element(type_, slot, str(k)) for k in range(self.count)]
        stored = [code.load(type_, place, volatile=volatile) for place in places]
        return tuple(self.register.from_stored(dtype, part) for part in stored)

    def scalars(self, dtype: np.dtype, value: Value) -> PerLane:
        """Return a function that emits one lane as a scalar, as memory would hold it."""
        lanes, type_ = self.register.lanes, self.register.of(scalar_type(dtype))
        stored = [self.register.to_stored(dtype, part) for part in value]
        if lanes == 1:
            return stored.__getitem__
        emit = self.register.code.value
        return lambda k: emit(f"extractelement {type_} {stored[k // lanes]}, i32 {k % lanes}")

    def positions(self, value: Value) -> PerLane:
        """Return a function that emits one lane's i32. Two leave a register as quickly as one."""
        if self.register.lanes == 1:
            return value.__getitem__
        emit, pairs = self.register.code.value, self.register.lanes // 2
        wide = [emit(f"bitcast {self.register.of('i32')} {x} to <{pairs} x i64>") for x in value]

        @functools.cache
        def pair(k: int) -> str:
            both = emit(f"extractelement <{pairs} x i64> {wide[k // pairs]}, i32 {k % pairs}")
            # LLVM must know nothing of the pair. Version 22 can drop the mask of its lower half.
            return emit(f'call i64 asm "", "=r,0"(i64 {both}) nounwind memory(none)')

        return lambda k: emit(f"trunc i64 {emit(f'lshr i64 {pair(k // 2)}, {k % 2 * 32}')} to i32")

    @contextlib.contextmanager
    def each_lane(self, bits: str) -> Iterator[str]:
        """Repeat for each lane whose bit is set. Yields the lane's number."""
        code = self.register.code
        if self.width == 1:
            with code.when(code.value(f"icmp ne i64 {bits}, 0")):
                yield "0"
        else:
            with code.each_bit(bits) as lane:
                yield lane

    def load_rows(self, dtype: np.dtype, pointer: PerLane, span: int) -> list[Value]:
        """Read `span` neighbouring elements (1, 2 or 4) at each lane's pointer, as columns."""
        lanes = self.register.lanes
        groups = [map(pointer, range(k * lanes, (k + 1) * lanes)) for k in range(self.count)]
        if span == 1:
            return [tuple(self._load_column(dtype, group) for group in groups)]
        return list(zip(*(self._load_and_transpose(dtype, g, span) for g in groups), strict=True))

    def store_rows(self, dtype: np.dtype, pointer: PerLane, columns: Sequence[Value]) -> None:
        """Write one column, or four of 32 bits as neighbours, at each lane's pointer."""
        code, lanes = self.register.code, self.register.lanes
        if len(columns) == 1:
            scalar = self.scalars(dtype, columns[0])
            for lane in range(self.width):
                code.store(scalar_type(dtype), scalar(lane), pointer(lane))
            return
        chunks, floats = range(0, lanes, CHUNK), self.register.of("float")

        def zipped(a: str, b: str) -> list[str]:
            halves = [
                [c + h + k + side for c in chunks for k in (0, 1) for side in (0, lanes)]
                for h in (0, 2)
            ]
            return [self._shuffle(lanes, a, b, half) for half in halves]

        for number, parts in enumerate(zip(*columns, strict=True)):
            a, b, c, d = (
                code.value(f"bitcast {self.register.type(dtype)} {x} to {floats}") for x in parts
            )
            rows = [
                x for pair in zip(zipped(a, c), zipped(b, d), strict=True) for x in zipped(*pair)
            ]
            for lane in range(lanes):
                first, vector = lane - lane % CHUNK, rows[lane % CHUNK]
                row = self._shuffle(lanes, vector, vector, range(first, first + CHUNK))
                code.store(f"<{CHUNK} x float>", row, pointer(number * lanes + lane), align=4)

    def _load_column(self, dtype: np.dtype, pointers: Iterable[str]) -> str:
        code, type_ = self.register.code, scalar_type(dtype)
        loaded = [code.load(type_, pointer) for pointer in pointers]
        if self.register.lanes == 1:
            return self.register.from_stored(dtype, loaded[0])
        vector = "poison"
        for lane, value in enumerate(loaded):
            whole = self.register.of(type_)
            vector = code.value(f"insertelement {whole} {vector}, {type_} {value}, i32 {lane}")
        return self.register.from_stored(dtype, vector)

    def _load_and_transpose(self, dtype: np.dtype, pointers: Iterable[str], span: int) -> list[str]:
        code, lanes = self.register.code, self.register.lanes
        rows = [code.load(f"<{span} x float>", pointer, align=4) for pointer in pointers]
        shuffle = functools.partial(self._shuffle, lanes)
        chunks = range(0, lanes, CHUNK)

        def join(parts: list[str], length: int) -> str:
            if len(parts) == 1:
                return parts[0]
            pairs = zip(parts[::2], parts[1::2], strict=True)
            return join(
                [self._shuffle(length, a, b, range(2 * length)) for a, b in pairs], 2 * length
            )

        def columns(vectors: list[str]) -> list[str]:
            if len(vectors) == 1:
                return vectors
            even = [c + side + k for c in chunks for side in (0, lanes) for k in (0, 2)]
            pairs = list(zip(vectors[::2], vectors[1::2], strict=True))
            evens = columns([shuffle(a, b, even) for a, b in pairs])
            odds = columns([shuffle(a, b, [k + 1 for k in even]) for a, b in pairs])
            return [column for pair in zip(evens, odds, strict=True) for column in pair]

        per_chunk = CHUNK // span
        packed = [
            join([rows[c + j * per_chunk + k] for c in chunks for k in range(per_chunk)], span)
            for j in range(span)
        ]
        as_floats, wanted = self.register.of("float"), self.register.type(dtype)
        return [code.value(f"bitcast {as_floats} {x} to {wanted}") for x in columns(packed)]

    def _shuffle(self, length: int, a: str, b: str, picks: Sequence[int]) -> str:
        type_, order = f"<{length} x float>", ", ".join(f"i32 {k}" for k in picks)
        return self.register.code.value(
            f"shufflevector {type_} {a}, {type_} {b}, <{len(picks)} x i32> <{order}>"
        )
