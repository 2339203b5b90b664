"""The CPU as a target: what it offers, and machine code for it."""

import ctypes
import dataclasses
import functools
import os
from typing import Any

import llvmlite.binding as llvm


@dataclasses.dataclass(frozen=True)
class Cpu:
    """A processor to generate code for."""

    triple: str
    name: str
    features: str
    lanes: int
    """32-bit lanes in a vector register."""
    mask_registers: bool

    @property
    def avx512(self) -> bool:
        return "+avx512f" in self.features.split(",")

    def constraint(self, lanes: int) -> str:
        """Return inline assembly's name for a register of so many lanes, or "" if there is none."""
        avx2 = self.name == "haswell" or "+avx2" in self.features.split(",")
        letter = {"x86_64": "v", "aarch64": "w", "arm64": "w"}.get(self.triple.split("-")[0], "")
        return letter if lanes <= (16 if self.avx512 else 8 if avx2 else 4) else ""

    def machine(self) -> Any:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        target = llvm.Target.from_triple(self.triple)
        return target.create_target_machine(self.name, self.features, opt=2, jit=True)


def host_cpu() -> Cpu:
    """Return this machine's processor, or only its AVX2 if JAXTD_CPU is "haswell"."""
    return _describe(os.environ.get("JAXTD_CPU") or None)


@functools.cache
def _describe(limit: str | None) -> Cpu:
    triple, features = llvm.get_process_triple(), llvm.get_host_cpu_features()
    if limit is not None:
        if limit != "haswell" or not features.get("avx2"):
            raise ValueError(f"JAXTD_CPU={limit}: it can only be 'haswell', on a CPU with AVX2")
        return Cpu(triple, limit, "", 8, False)
    name, flags = llvm.get_host_cpu_name(), features.flatten()
    if features.get("avx512f"):
        return Cpu(triple, name, flags, 16, True)
    return Cpu(triple, name, flags, 8 if features.get("avx2") else 4, False)


def optimized(text: str, machine: Any) -> Any:
    """Parse a module, turn its stack variables into registers, and drop those that nothing reads.

    The graph is already simplified, so LLVM's other passes would only cost time.
    """
    module = llvm.parse_assembly(text)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options())
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_aggressive_dce_pass()
    passes.run(module, builder)
    return module


class MachineCode:
    """A module's function `kernel`, ready to call. Calls release the GIL."""

    def __init__(self, text: str, cpu: Cpu, result: Any, *parameters: Any) -> None:
        machine = cpu.machine()
        self._owner = llvm.create_mcjit_compiler(optimized(text, machine), machine)
        self._owner.finalize_object()
        address = self._owner.get_function_address("kernel")
        self._function = ctypes.CFUNCTYPE(result, *parameters)(address)

    def __call__(self, *arguments: Any) -> Any:
        return self._function(*arguments)
