"""Reading a small shared table with AVX-512's permutes, which need no lane's address."""

import numpy as np

from jaxtd.kernel.back.lanes import Address, Lanes, Value
from jaxtd.kernel.back.llvm import Function, scalar_type
from jaxtd.kernel.back.plan import PERMUTED, Column

WORDS = "<16 x i32>"


def copy_column(code: Function, address: Address, column: Column) -> str:
    """Return stack space that holds a column as words, padded to whole permutes."""
    padded, dtype = -(-column.length // PERMUTED) * PERMUTED, column.buffer.dtype
    table, element = code.slot(f"[{padded // 16} x {WORDS}]"), f"i{8 * dtype.itemsize}"
    with code.counting(padded) as k:
        within = code.call("i32", "llvm.umin.i32", ("i32", k), ("i32", str(column.length - 1)))
        position = code.value(f"mul i32 {within}, {column.stride}")
        word = code.load(element, address(column.buffer, position, column.first))
        word = word if element == "i32" else code.value(f"zext {element} {word} to i32")
        code.store("i32", word, code.element("i32", table, k, "i32"))
    return table


def look_up(lanes: Lanes, table: str, column: Column, position: Value) -> Value:
    """Return the element at a multiple of the column's stride, from its `copy_column`."""
    length, dtype = column.length, column.buffer.dtype
    register, code = lanes.register, lanes.register.code
    parts = [
        code.load(WORDS, code.element(WORDS, table, str(k)))
        for k in range(-(-length // PERMUTED) * 2)
    ]

    def one_register(own: str) -> str:
        stride = register.constant(np.int32(column.stride))
        own = code.value(f"udiv exact {register.of('i32')} {own}, {stride}")
        own, bit = _resized(code, own, register.lanes, 16), PERMUTED
        found = [
            code.call(WORDS, "llvm.x86.avx512.vpermi2var.d.512", *((WORDS, x) for x in (a, own, b)))
            for a, b in zip(parts[::2], parts[1::2], strict=True)
        ]
        while len(found) > 1:
            high = code.value(f"and {WORDS} {own}, splat (i32 {bit})")
            flags = code.value(f"icmp ne {WORDS} {high}, zeroinitializer")
            pairs = zip(found[::2], found[1::2], strict=False)
            chosen = [f"select <16 x i1> {flags}, {WORDS} {b}, {WORDS} {a}" for a, b in pairs]
            found, bit = [*map(code.value, chosen), *found[2 * len(chosen) :]], 2 * bit
        words, stored = _resized(code, found[0], 16, register.lanes), scalar_type(dtype)
        how = "bitcast" if dtype.itemsize == 4 else "trunc"
        narrowed = code.value(f"{how} {register.of('i32')} {words} to {register.of(stored)}")
        return register.from_stored(dtype, narrowed)

    return lanes.each(one_register, position)


def _resized(code: Function, words: str, have: int, want: int) -> str:
    if have == want:
        return words
    type_, order = f"<{have} x i32>", ", ".join(f"i32 {k % have}" for k in range(want))
    return code.value(f"shufflevector {type_} {words}, {type_} poison, <{want} x i32> <{order}>")
