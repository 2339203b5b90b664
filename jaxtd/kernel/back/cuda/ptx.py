"""From an LLVM module to PTX, which the card's driver turns into machine code."""

import llvmlite.binding as llvm

from jaxtd.kernel.back.host import optimized
from jaxtd.kernel.errors import Unsupported

ARCHITECTURES = (60, 61, 70, 75, 80, 86, 87, 89, 90, 100, 120)
"""Those that LLVM knows. A later card runs the PTX of an earlier one."""


def ptx(text: str, architecture: int) -> str:
    """Return PTX for a compute capability, such as 90.

    Every operation on floats names its rounding, which forbids the driver to fuse it.
    """
    known = [each for each in ARCHITECTURES if each <= architecture]
    if not known:
        raise Unsupported(f"for a GPU as old as sm_{architecture}")
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target = llvm.Target.from_triple("nvptx64-nvidia-cuda")
    machine = target.create_target_machine(f"sm_{known[-1]}", opt=2, codemodel="default")
    return machine.emit_assembly(optimized(text, machine))
