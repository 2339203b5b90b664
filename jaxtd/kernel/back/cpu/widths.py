"""How many runs to step at once. More registers hide waits, but take more of the caches."""

from jaxtd.kernel.back.host import Cpu
from jaxtd.kernel.back.lanes import CHUNK
from jaxtd.kernel.front.program import Lane
from jaxtd.kernel.middle.nodes import MEMORY, buffer_of, everything, index_of

MOST_REGISTERS = 3
FIRST_CACHE = 2**15
"""Tables that every step rewrites should fit in it, for all lanes."""
SECOND_CACHE = 800_000
"""The part of it that the lanes' own tables should keep to, if one register's can."""
MOST_OPERATIONS = (6000, 2000)
"""In a step that gets a second and a third register of runs. A longer one hides its own waits."""
MOST_SCALARS = 20
"""In a state that gets a third. More would only be moved to and from the stack."""
MOST_ACCESSES = (40, 18)
"""Of each lane's own address, in a step that gets them. More only compete for the cache."""
SHORTEST_TURN = 1024


def widths_for(traced: Lane, cpu: Cpu) -> list[int]:
    """Return the numbers of lanes that are worth compiling for."""
    nodes = list(everything(traced.roots()))
    reaching = (x for x in traced.step.nodes if x.op in ("load", "store"))
    accesses = sum(not index_of(x).constant for x in reaching)
    in_second = _fitting(SECOND_CACHE, _read_bytes(traced), cpu)
    registers = min(
        1 + sum(len(nodes) <= most for most in MOST_OPERATIONS),
        1 + sum(accesses <= most for most in MOST_ACCESSES),
        2 + (len(traced.changes) <= MOST_SCALARS),
        max(_fitting(FIRST_CACHE, _swept_bytes(traced), cpu), 1),
        # A light step needs two to hide its waits, and tables that fit in no case need all.
        max(in_second or MOST_REGISTERS, 1 + (accesses <= MOST_ACCESSES[-1])),
    )
    whole = (cpu.lanes * k for k in range(1, registers + 1))
    return sorted({1, CHUNK, max(cpu.lanes // 2, CHUNK), *whole})


def turn_for(traced: Lane) -> int:
    """Return the steps in a turn in a lane, which must repay bringing a run's tables back."""
    return SHORTEST_TURN + _read_bytes(traced) // 4


def _read_bytes(traced: Lane) -> int:
    read = {buffer_of(x.args[0]) for x in everything(traced.roots()) if x.op == "load"}
    return sum(x.bytes for x in read if x.per_run)


def _fitting(cache: int, run_bytes: int, cpu: Cpu) -> int:
    """Return how many registers of runs fit in a cache."""
    return cache // max(run_bytes * cpu.lanes, 1)


def _swept_bytes(traced: Lane) -> int:
    """Return the size of the tables that every step rewrites whole."""
    loops = [x.detail for x in traced.step.nodes if x.op == "loop" and x.args[0].constant]
    tables = (x for loop in loops if loop.count for x in loop.carried if x.dtype == MEMORY)
    return sum(x.bytes for x in set(map(buffer_of, tables)) if x.varies)
