"""Building a kernel for processors that this machine is not. LLVM aborts if it cannot."""

from jaxtd.kernel.back.cpu.source import source
from jaxtd.kernel.back.host import Cpu, optimized

X86, ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"
PROCESSORS = {
    cpu.name: cpu
    for cpu in (
        Cpu(X86, "skylake-avx512", "+avx512f", 16, True),
        Cpu(X86, "emeraldrapids", "+avx512f", 16, True),
        Cpu(X86, "znver5", "+avx512f", 16, True),
        Cpu(X86, "alderlake", "+avx2", 8, False),
        Cpu(X86, "znver3", "+avx2", 8, False),
        Cpu(X86, "nehalem", "", 4, False),
        Cpu(ARM, "neoverse-v2", "", 4, False),
        Cpu("arm64-apple-darwin", "apple-m2", "", 4, False),
    )
}


def assembly(traced, cpu, width):
    machine = cpu.machine()
    return machine.emit_assembly(optimized(source(traced, cpu, width)[0], machine))
