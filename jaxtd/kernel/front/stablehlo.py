"""Lower a JAX function to StableHLO, and read that into plain Python objects."""

import dataclasses
import functools
import os
import re
import sysconfig
from pathlib import Path
from typing import Any

import numpy as np

from jaxtd.kernel.errors import Unsupported
from jaxtd.kernel.front.lowering import rules
from jaxtd.system.forks import require_xla
from jaxtd.system.jax_internals import ir, lower, passmanager, stablehlo

DTYPES = {
    "i1": np.dtype(bool),
    **{f"i{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"ui{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
    **{f"f{bits}": np.dtype(f"float{bits}") for bits in (32, 64)},
}


@dataclasses.dataclass
class Region:
    """A function, or a region of an operation. Values are named by their MLIR objects."""

    arguments: list[Any]
    operations: list[Operation]
    results: list[Any]


class Operation:
    """One StableHLO operation."""

    def __init__(self, source: Any, module: Module) -> None:
        self._source, self._module = source, module
        self.name: str = source.name.removeprefix("stablehlo.")
        if self.name == "custom_call":
            self.name += " " + source.attributes["call_target_name"].value
        self.operands, self.results = list(source.operands), list(source.results)

    @functools.cached_property
    def types(self) -> list[tuple[tuple[int, ...], np.dtype]]:
        """The shape and dtype of each result."""
        return [_read_type(str(result.type), self.name) for result in self.results]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.types[0][0]

    @property
    def dtype(self) -> np.dtype:
        return self.types[0][1]

    @functools.cached_property
    def regions(self) -> list[Region]:
        return [self._module.read(region) for region in self._source.regions]

    def callee(self, attribute: str) -> Region:
        return self._module.function(self._source.attributes[attribute].value)

    def text(self, name: str) -> str:
        """Return an attribute as MLIR prints it, or "" if it is absent."""
        return str(self._source.attributes[name]) if name in self._source.attributes else ""

    def integer(self, name: str) -> int:
        return self._source.attributes[name].value

    def integers(self, name: str) -> list[int]:
        return list(self._source.attributes[name]) if name in self._source.attributes else []

    @functools.cached_property
    def value(self) -> np.ndarray:
        """That of a constant. Its type is read first, since MLIR's bindings fail on some."""
        dtype = self.dtype
        return self.array("value").astype(dtype, copy=False)

    def array(self, name: str) -> np.ndarray:
        attribute = self._source.attributes[name]
        shape, dtype = _read_type(str(attribute.type), self.name)
        if attribute.is_splat:
            return np.broadcast_to(np.array(attribute).flat[0].astype(dtype), shape)
        return np.array(attribute).astype(dtype, copy=False).reshape(shape)

    def numbers(self, name: str, kind: str) -> Any:
        """Return a structured attribute, such as "GatherDimensionNumbers"."""
        return getattr(stablehlo, kind)(self._source.attributes[name])

    def where(self) -> str | None:
        """Return the innermost line behind this operation that is not in a library."""
        package = str(Path(__file__).parents[2]) + os.sep
        libraries = (package, sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"))
        frames = re.findall(r'"([^"]+)":(\d+):\d+', str(self._source.location))
        return next((f"{file}:{n}" for file, n in frames if not file.startswith(libraries)), None)


class Module:
    """The StableHLO of a traced function."""

    def __init__(self, traced: Any) -> None:
        require_xla()
        lowered, self.constants = lower(traced, rules())
        self._module = lowered.compiler_ir("stablehlo")
        _register_passes()
        with self._module.context:
            # CHLO holds functions such as erf_inv, which this pass spells out in StableHLO.
            pipeline = "builtin.module(func.func(chlo-legalize-to-stablehlo))"
            passmanager.PassManager.parse(pipeline).run(self._module.operation)
        self._sources = {
            ir.StringAttr(op.attributes["sym_name"]).value: op for op in self._module.body
        }
        self._functions: dict[str, Region] = {}

    def function(self, name: str) -> Region:
        if name not in self._functions:
            self._functions[name] = self.read(self._sources[name].regions[0])
        return self._functions[name]

    def read(self, region: Any) -> Region:
        block = region.blocks[0]
        *operations, last = (Operation(op.operation, self) for op in block.operations)
        return Region(list(block.arguments), operations, last.operands)


@functools.cache
def _register_passes() -> None:
    stablehlo.register_stablehlo_passes()


@functools.lru_cache(1024)
def _read_type(text: str, operation: str) -> tuple[tuple[int, ...], np.dtype]:
    found = re.fullmatch(r"tensor<((?:\d+x)*)(\w+)>", text)
    if not found or found[2] not in DTYPES:
        raise Unsupported(f"{operation} with a result of type {text}")
    return tuple(int(n) for n in found[1].split("x")[:-1]), DTYPES[found[2]]
