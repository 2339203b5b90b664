"""The LLVM instructions for each arithmetic node, on one register of lanes."""

import dataclasses
from typing import Any

import numpy as np

from jaxtd.kernel.back.llvm import Function, literal, scalar_type
from jaxtd.kernel.middle.nodes import BOOL, Node

# By operation: the instruction for floats, signed integers and unsigned ones.
COLUMN = {"f": 0, "i": 1, "b": 1, "u": 2}
BINARY = {
    "add": ("fadd", "add", "add"),
    "sub": ("fsub", "sub", "sub"),
    "mul": ("fmul", "mul", "mul"),
    "div": ("fdiv", "sdiv", "udiv"),
    "rem": ("", "srem", "urem"),
    "and": ("", "and", "and"),
    "or": ("", "or", "or"),
    "xor": ("", "xor", "xor"),
    "shl": ("", "shl", "shl"),
    "shr": ("", "ashr", "lshr"),
}
COMPARISONS = {
    "lt": ("fcmp olt", "icmp slt", "icmp ult"),
    "le": ("fcmp ole", "icmp sle", "icmp ule"),
    "eq": ("fcmp oeq", "icmp eq", "icmp eq"),
    "min": ("fcmp olt", "icmp slt", "icmp ult"),
    "max": ("fcmp ogt", "icmp sgt", "icmp ugt"),
}
# Any other operation is the LLVM intrinsic of its own name, or of the name given here.
INTRINSICS = {"abs": "fabs"}
# Hints on a scalar select, by which LLVM makes it a branch or leaves it whole.
ANY_WAY = ", !unpredictable !{}"
NEARLY_ALWAYS = ', !prof !{!"branch_weights", i32 100000, i32 1}'


@dataclasses.dataclass(frozen=True)
class Register:
    """Emits instructions that are `lanes` wide. One lane means plain scalars."""

    code: Function
    lanes: int
    wide_masks: bool = False
    """Hold booleans as all-ones i32 lanes, as CPUs without mask registers do."""

    def of(self, element: str) -> str:
        return element if self.lanes == 1 else f"<{self.lanes} x {element}>"

    def element(self, dtype: np.dtype) -> str:
        return scalar_type(dtype) if dtype != BOOL else "i32" if self.wide_masks else "i1"

    def type(self, dtype: np.dtype) -> str:
        return self.of(self.element(dtype))

    def constant(self, value: Any) -> str:
        text = str(-int(value)) if value.dtype == BOOL else literal(value)
        return text if self.lanes == 1 else f"splat ({self.element(value.dtype)} {text})"

    def splat(self, element: str, value: str) -> str:
        if self.lanes == 1:
            return value
        vector = self.of(element)
        first = self.code.value(f"insertelement {vector} poison, {element} {value}, i32 0")
        return self.code.value(
            f"shufflevector {vector} {first}, {vector} poison, {self.of('i32')} zeroinitializer"
        )

    def ramp(self, first: str) -> str:
        """Return the i32s from `first` up."""
        if self.lanes == 1:
            return first
        steps = ", ".join(f"i32 {k}" for k in range(self.lanes))
        return self.code.value(f"add {self.of('i32')} {self.splat('i32', first)}, <{steps}>")

    def pack(self, dtype: np.dtype, flags: str, value: str) -> str:
        """Move the flagged lanes to the front, as memory would hold them."""
        # As whole words, since LLVM aborts on bytes for some processors and on floats for others.
        stored, bits = self.of(scalar_type(dtype)), max(8 * dtype.itemsize, 32)
        words, name = self.of(f"i{bits}"), f"llvm.experimental.vector.compress.v{self.lanes}i{bits}"
        there, back = ("zext", "trunc") if dtype.itemsize < 4 else ("bitcast", "bitcast")
        value = self.code.value(f"{there} {stored} {self.to_stored(dtype, value)} to {words}")
        given = (words, value), (self.of("i1"), flags), (words, "zeroinitializer")
        return self.code.value(f"{back} {words} {self.code.call(words, name, *given)} to {stored}")

    def equal(self, a: str, b: str) -> str:
        """Compare i32s."""
        return self.from_flags(self.code.value(f"icmp eq {self.of('i32')} {a}, {b}"))

    def to_flags(self, mask: str) -> str:
        """Return a boolean as i1 lanes."""
        if not self.wide_masks:
            return mask
        return self.code.value(f"icmp slt {self.of('i32')} {mask}, zeroinitializer")

    def from_flags(self, flags: str) -> str:
        if not self.wide_masks:
            return flags
        return self.code.value(f"sext {self.of('i1')} {flags} to {self.of('i32')}")

    def to_stored(self, dtype: np.dtype, value: str) -> str:
        """Return a value as memory holds it, where a boolean is a byte."""
        if dtype != BOOL:
            return value
        return self.code.value(f"zext {self.of('i1')} {self.to_flags(value)} to {self.of('i8')}")

    def from_stored(self, dtype: np.dtype, value: str) -> str:
        if dtype != BOOL:
            return value
        return self.from_flags(self.code.value(f"icmp ne {self.of('i8')} {value}, zeroinitializer"))

    def select(self, dtype: np.dtype, flags: str, a: str, b: str, hint: str = ANY_WAY) -> str:
        type_, hint = self.type(dtype), hint if self.lanes == 1 else ""
        return self.code.value(f"select {self.of('i1')} {flags}, {type_} {a}, {type_} {b}{hint}")

    def choose(self, dtype: np.dtype, mask: str, a: str, b: str) -> str:
        """Select by a boolean. Against zero, a wide mask needs only an `and`."""
        if not (self.wide_masks and dtype.itemsize == 4 and b == self.constant(dtype.type(0))):
            return self.select(dtype, self.to_flags(mask), a, b)
        type_, words = self.type(dtype), self.of("i32")
        kept = self.code.value(
            f"and {words} {mask}, {self.code.value(f'bitcast {type_} {a} to {words}')}"
        )
        return self.code.value(f"bitcast {words} {kept} to {type_}")

    def compute(self, node: Node, *args: str) -> str:
        """Emit an arithmetic node. No input can make it trap or give LLVM's poison."""
        op, source, value = node.op, node.args[0].dtype, self.code.value
        type_, kind = self.type(source), COLUMN[source.kind]
        if op == "select":
            return self.choose(node.dtype, *args)
        if op in ("div", "rem") and source.kind != "f":
            return self._divide(node, BINARY[op][kind], *args)
        if op in ("shl", "shr") and not node.args[1].constant:
            most = self.constant(source.type(8 * source.itemsize - 1))
            args = args[0], value(f"and {type_} {args[1]}, {most}")
        if op == "add" and self.lanes == 1 and any(x.op == "xor" for x in node.args):
            # Else LLVM takes many seconds to search a hash for sums of a loop's counter.
            return value(f"freeze {type_} {value(f'add {type_} {args[0]}, {args[1]}')}")
        if op in BINARY:
            return value(f"{BINARY[op][kind]} {type_} {args[0]}, {args[1]}")
        if op == "min" and source.kind == "u" and node.args[1].constant and self.lanes == 1:
            # This is how an index is clamped, and a good guess takes it off the chain to a load.
            inside = value(f"icmp ule {type_} {args[0]}, {args[1]}")
            return self.select(source, inside, args[0], args[1], NEARLY_ALWAYS)
        if op in COMPARISONS:
            flags = value(f"{COMPARISONS[op][kind]} {type_} {args[0]}, {args[1]}")
            return (
                self.from_flags(flags) if node.dtype == BOOL else self.select(source, flags, *args)
            )
        if op == "nan":
            return self.from_flags(value(f"fcmp uno {type_} {args[0]}, {args[0]}"))
        if op == "view":
            return value(f"bitcast {type_} {args[0]} to {self.type(node.dtype)}")
        if op == "cast":
            return self._cast(args[0], source, node.dtype)
        if op == "call":
            return self._call_library(node.detail, args)
        suffix = (f"v{self.lanes}" if self.lanes > 1 else "") + source.kind.replace("u", "i")
        name = f"llvm.{INTRINSICS.get(op, op)}.{suffix}{8 * source.itemsize}"
        zero_is_poison = [("i1", "false")] if op == "ctlz" else []
        return self.code.call(type_, name, *((type_, x) for x in args), *zero_is_poison)

    def _divide(self, node: Node, instruction: str, a: str, b: str) -> str:
        dtype, divisor, value = node.dtype, node.args[1], self.code.value
        type_ = self.type(dtype)
        if divisor.low <= 0:
            traps = value(f"icmp eq {type_} {b}, zeroinitializer")
            if divisor.low < 0:
                lowest = value(
                    f"icmp eq {type_} {a}, {self.constant(dtype.type(np.iinfo(dtype).min))}"
                )
                minus_one = value(f"icmp eq {type_} {b}, {self.constant(dtype.type(-1))}")
                overflows = value(f"and {self.of('i1')} {lowest}, {minus_one}")
                traps = value(f"or {self.of('i1')} {traps}, {overflows}")
            b = self.select(dtype, traps, self.constant(dtype.type(1)), b)
        if self.lanes == 1 or dtype.itemsize > 4 or divisor.constant:
            return value(f"{instruction} {type_} {a}, {b}")
        # Processors divide integers one at a time, but floats by the vector. No rounding of a
        # float64 quotient of 32-bit numbers reaches the next whole number.
        real = np.dtype(np.float64)
        top, bottom = (self._cast(x, dtype, real) for x in (a, b))
        quotient = self._cast(value(f"fdiv {self.type(real)} {top}, {bottom}"), real, dtype)
        if node.op == "div":
            return quotient
        return value(f"sub {type_} {a}, {value(f'mul {type_} {quotient}, {b}')}")

    def _cast(self, x: str, source: np.dtype, target: np.dtype) -> str:
        if source == BOOL:
            return self.choose(
                target, x, self.constant(target.type(1)), self.constant(target.type(0))
            )
        grows = target.itemsize > source.itemsize
        if source.kind == "f":
            name = {"f": "fpext" if grows else "fptrunc", "i": "fptosi", "u": "fptoui"}[target.kind]
        elif target.kind == "f":
            name = "sitofp" if source.kind == "i" else "uitofp"
        elif source.itemsize == target.itemsize:
            return x
        else:
            name = ("sext" if source.kind == "i" else "zext") if grows else "trunc"
        result = self.code.value(f"{name} {self.type(source)} {x} to {self.type(target)}")
        unsafe = name in ("fptosi", "fptoui")
        return self.code.value(f"freeze {self.type(target)} {result}") if unsafe else result

    def _call_library(self, name: str, args: tuple[str, ...]) -> str:
        if self.lanes == 1:
            return self.code.call("double", name, *(("double", arg) for arg in args))
        vector, result = self.of("double"), "poison"
        for lane in range(self.lanes):
            scalars = [self.code.value(f"extractelement {vector} {x}, i32 {lane}") for x in args]
            one = self.code.call("double", name, *(("double", x) for x in scalars))
            result = self.code.value(f"insertelement {vector} {result}, double {one}, i32 {lane}")
        return result
