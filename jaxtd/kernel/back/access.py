"""Loads and stores, each in the cheapest form that its buffer's layout and its index allow."""

import functools
from collections import ChainMap
from collections.abc import Collection
from typing import Any

import numpy as np

from jaxtd.kernel.back.lanes import CHUNK, PerLane, Value
from jaxtd.kernel.back.llvm import scalar_type
from jaxtd.kernel.back.lookups import look_up
from jaxtd.kernel.back.plan import is_consecutive, possible, row_of, tables_of
from jaxtd.kernel.back.values import Seats, Target, Values
from jaxtd.kernel.middle.nodes import INDEX, Buffer, Loop, Node, buffer_of
from jaxtd.kernel.middle.schedule import Schedule


class Access(Values):
    """The part of a pass that reaches memory."""

    def __init__(
        self,
        target: Target,
        seats: Seats,
        schedule: Schedule,
        uniform: Collection[Node],
        known: ChainMap[Any, Any],
    ) -> None:
        super().__init__(target, seats, uniform, known)
        self.plan, self.schedule = target.plan, schedule

    def load(self, node: Node) -> Value:
        (version, base), offset = node.args, node.detail
        buffer = buffer_of(version)
        if pointers := self._side_by_side(buffer, base, offset):
            return self._read(node.dtype, pointers)
        if node in self.plan.lookups and CHUNK <= self.register.lanes <= 16:
            column = self.plan.lookups[node]
            return look_up(self.lanes, self.target.columns[column], column, self.value(base))
        if self._selects(buffer, base):
            (_, first), *others = self._candidates(buffer, base, offset)
            value = self._read(node.dtype, first)
            for mask, pointers in others:
                value = self.lanes.select(node.dtype, mask, self._read(node.dtype, pointers), value)
            return value
        if (ahead := self.known.get(("row", node))) is not None:
            # The first of several turns loads for them all.
            if not ahead:
                ahead += self.lanes.load_rows(
                    node.dtype, self._pointers(buffer, base, offset), CHUNK
                )
            return ahead.pop(0)
        if (version, base, offset) not in self.known:
            first_offset, span = self._row_around(node)
            row = self.lanes.load_rows(node.dtype, self._pointers(buffer, base, first_offset), span)
            self.known.update({(version, base, first_offset + k): x for k, x in enumerate(row)})
        return self.known[version, base, offset]

    def store(self, node: Node) -> None:
        (_, condition, base, new, _), (buffer, offset) = node.args, node.detail
        mask, value = self._mask(condition), self.value(new)
        if pointers := self._side_by_side(buffer, base, offset):
            self._write(new.dtype, pointers, value, mask)
        elif self._selects(buffer, base):
            for here, pointers in self._candidates(buffer, base, offset):
                self._write(new.dtype, pointers, value, self.lanes.both(here, mask))
        elif mask is not None:
            self._store_singly(node)
        elif not self._is_continued(node):
            self._store_rows(node)

    def find_rows(self, loop: Loop) -> None:
        """Note where one run's tables begin. Short of registers, LLVM finds that at each turn."""
        for buffer in tables_of(loop) if self.lanes.width == 1 else ():
            first = self.code.value(f"mul i32 {self.seats.row[0]}, {buffer.size}")
            self.known["first", buffer] = first

    def _is_continued(self, store: Node) -> bool:
        """Return whether all that follows a store is another, to the next element in its row."""
        users, (buffer, offset) = self.schedule.users[store], store.detail
        whole = store.args[1].is_(True) and store.args[3].dtype.itemsize == 4
        if not (whole and len(users) == 1 and self.register.lanes >= CHUNK):
            return False
        (following,), guards = users, self.schedule.guards
        return (
            (following.op, following.detail) == ("store", (buffer, offset + 1))
            and following.args[1:3] == store.args[1:3]
            and guards.get(store) == guards[following]
            and self._stride(buffer) == 1
        )

    def _store_rows(self, last: Node) -> None:
        """Do in all lanes a store, and those that it continues."""
        stores, (buffer, _), base = [last], last.detail, last.args[2]
        while (earlier := stores[-1].args[0]).op == "store" and self._is_continued(earlier):
            stores.append(earlier)
        stores.reverse()
        while stores:
            span = CHUNK if len(stores) >= CHUNK else 1
            columns = [self.value(x.args[3]) for x in stores[:span]]
            pointer = self._pointers(buffer, base, stores[0].detail[1])
            self.lanes.store_rows(buffer.dtype, pointer, columns)
            del stores[:span]

    def _mask(self, condition: Node) -> Value | None:
        active = self.seats.active
        return active if condition.is_(True) else self.lanes.both(self.value(condition), active)

    def _side_by_side(self, buffer: Buffer, base: Node, offset: int) -> Value:
        """Return a pointer for each register, if its lanes' elements are neighbours."""
        if (loop := self.seats.along) and is_consecutive(base, loop):
            row = self.seats.row[0] if buffer.per_run else "0"
            start = self.code.value(f"mul i32 {row}, {buffer.size}")
            position = self.code.value(f"add i32 {start}, {self.scalar(base)}")
        elif self._is_interleaved(buffer) and self.is_uniform(base):
            position = self.code.value(f"mul i32 {self.scalar(base)}, {self.plan.width}")
        else:
            return ()
        return self._registers_from(buffer, position, offset)

    def _registers_from(self, buffer: Buffer, position: str, offset: int) -> Value:
        first = self.target.address(buffer, position, offset * self._stride(buffer))
        starts = range(0, self.lanes.width, self.register.lanes)
        return tuple(self.code.element(scalar_type(buffer.dtype), first, str(k)) for k in starts)

    def _is_interleaved(self, buffer: Buffer) -> bool:
        return buffer in self.plan.interleaved and self.lanes.width > 1

    def _stride(self, buffer: Buffer) -> int:
        return self.plan.width if buffer in self.plan.interleaved else 1

    def _selects(self, buffer: Buffer, base: Node) -> bool:
        return self._is_interleaved(buffer) and self.plan.selects(base)

    def _candidates(self, buffer: Buffer, base: Node, offset: int) -> list[tuple[Value, Value]]:
        """Return each element that an index may name: the lanes where it does, and its place."""
        candidates = []
        for k in (k for k in possible(base) if 0 <= k + offset < buffer.size):
            wanted = (self.register.constant(np.int32(k)),) * self.lanes.count
            here = self.lanes.each(self.register.equal, self.value(base), wanted)
            candidates.append((here, self._registers_from(buffer, "0", offset + k)))
        return candidates

    def _read(self, dtype: np.dtype, pointers: Value, volatile: bool = False) -> Value:
        type_ = self.register.of(scalar_type(dtype))
        stored = (self.code.load(type_, x, dtype.itemsize, volatile) for x in pointers)
        return tuple(self.register.from_stored(dtype, x) for x in stored)

    def _write(self, dtype: np.dtype, pointers: Value, value: Value, mask: Value | None) -> None:
        if mask is not None:
            # Volatile stops LLVM from making this AVX2's masked store, which is slow on AMD's.
            old = self._read(dtype, pointers, volatile=self.register.wide_masks)
            value = self.lanes.select(dtype, mask, value, old)
        type_ = self.register.of(scalar_type(dtype))
        for part, pointer in zip(value, pointers, strict=True):
            self.code.store(type_, self.register.to_stored(dtype, part), pointer, dtype.itemsize)

    def _positions(self, buffer: Buffer, index: Node) -> Value:
        if not buffer.per_run:
            return self.value(index)
        type_, emit, seats = self.register.type(INDEX), self.code.value, self.seats

        def position(stride: int, outer: str, inner: str) -> str:
            first = emit(f"mul {type_} {outer}, {self.register.constant(np.int32(stride))}")
            return emit(f"add {type_} {first}, {inner}")

        if buffer in self.plan.interleaved:
            stride, parts = self.plan.width, (self.value(index), seats.column)
        elif seats.along:
            row = (self.register.splat("i32", seats.row[0]),) * self.lanes.count
            stride, parts = buffer.size, (row, self.value(index))
        elif first := self.known.get(("first", buffer)):
            return (emit(f"add i32 {first}, {self.value(index)[0]}"),)
        else:
            stride, parts = buffer.size, (seats.row, self.value(index))
        return self.lanes.each(functools.partial(position, stride), *parts)

    def _pointers(self, buffer: Buffer, base: Node, offset: int) -> PerLane:
        """Return each lane's pointer to element base + offset."""
        position = self.lanes.positions(self._positions(buffer, base))
        offset *= self._stride(buffer)
        return lambda lane: self.target.address(buffer, position(lane), offset)

    def _row_around(self, load: Node) -> tuple[int, int]:
        """Return the first offset and length of the widest useful read that includes `load`."""
        buffer, base = buffer_of(load.args[0]), load.args[1]
        if self.register.lanes >= CHUNK and load.dtype.itemsize == 4 and self._stride(buffer) == 1:
            wanted, room = row_of(load, self.schedule), buffer.size - base.high
            for span in (4, 2):
                first = load.detail - (load.detail - min(wanted)) % span
                useful = len(wanted & set(range(first, first + span)))
                if 2 * useful > span and first + span <= room:
                    return first, span
        return load.detail, 1

    def _store_singly(self, store: Node) -> None:
        (_, condition, base, value, _), (buffer, offset) = store.args, store.detail
        code, lanes, type_ = self.code, self.lanes, scalar_type(buffer.dtype)
        positions = lanes.slot(INDEX, self._positions(buffer, base))
        values, wanted = (
            lanes.slot(value.dtype, self.value(value)),
            lanes.bits(self.value(condition)),
        )
        with lanes.each_lane(code.value(f"and i64 {self.seats.alive}, {wanted}")) as lane:
            position = code.load("i32", code.element("i32", positions, lane))
            pointer = self.target.address(buffer, position, offset * self._stride(buffer))
            code.store(type_, code.load(type_, code.element(type_, values, lane)), pointer)
