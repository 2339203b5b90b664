"""Where a thread keeps what it needs: in registers, in shared memory or in global memory."""

import dataclasses
from collections.abc import Collection

from jaxtd.kernel.errors import Unsupported
from jaxtd.kernel.front.program import Lane
from jaxtd.kernel.middle.nodes import Buffer, Node, buffer_of, everything, walk

THREADS = 32
"""A block is one warp, so that a slow run keeps as little as possible from other runs."""
FEWEST_BLOCKS = 4
"""Shared memory must leave a multiprocessor a block for each of its schedulers."""
RESERVED_BYTES = 1024
"""The shared memory that CUDA takes for itself in each block."""
MOST_HOISTED = 32
MOST_BUFFERS = 500
"""Each is a parameter of 8 bytes, and a kernel may have 4 KB of them."""


@dataclasses.dataclass(frozen=True)
class Placement:
    """Global memory holds a row for each run. A launch borrows faster places for parts of it."""

    written: frozenset[Buffer]
    hoisted: list[Node]
    """Loads of one element that never changes, such as a key or a limit. They are done once."""
    staged: dict[Buffer, int]
    """The first byte of each buffer that is in shared memory. Element i of thread t is at
    position i × THREADS + t, so 32-bit elements of different threads never share a bank."""
    block_bytes: int


def require_gpu_support(traced: Lane) -> None:
    """Raise `Unsupported` if a loop needs what only a CPU has."""
    for node in everything([traced.running, *traced.roots()]):
        if node.op == "call":
            raise Unsupported(f"the C library's {node.detail} for a GPU")
    if len(traced.buffers) > MOST_BUFFERS:
        raise Unsupported(f"more than {MOST_BUFFERS} arrays for a GPU")


def plan(traced: Lane, shared_bytes: int) -> Placement:
    """Lay a loop out for a card whose multiprocessors each have `shared_bytes` to share."""
    roots = [traced.running, *traced.roots()]
    nodes = set(everything(roots))
    written = frozenset(buffer_of(node) for node in nodes if node.op == "store")
    fixed = [node for node in walk(roots) if _never_changes(node, written)]
    hoisted = sorted(fixed, key=lambda node: node.number)[:MOST_HOISTED]

    # What is only written, as records are, gains nothing from shared memory.
    read = {buffer_of(node.args[0]) for node in nodes - set(hoisted) if node.op == "load"}
    staged, used, room = {}, 0, shared_bytes // FEWEST_BLOCKS - RESERVED_BYTES
    for buffer in sorted(
        (x for x in traced.buffers if x.per_run and x in read), key=lambda x: x.bytes
    ):
        if used + THREADS * buffer.bytes <= room:
            staged[buffer] = used
            used += THREADS * buffer.bytes
    return Placement(written, hoisted, staged, used)


def _never_changes(node: Node, written: Collection[Buffer]) -> bool:
    if node.op != "load":
        return False
    version, base = node.args
    first = version.op == "memory" and not version.args
    return first and base.constant and buffer_of(version) not in written
