#!/usr/bin/env python
"""Compare generated environments and agents on both engines with a plain JAX loop.

A program that fails is shrunk, and written as a module that defines `World` and `Learner`.
"""

import argparse
import collections
import functools
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from scripts.fuzzing.comparison import ENGINES, TOO_LARGE, find_fault, shrink
from scripts.fuzzing.programs import generate

PROGRAMS_PER_PROCESS = 40
"""Compiled code piles up in a process."""


def try_seed(seed, engines, out):
    program = generate(seed)
    fault = find_fault(program.source(), seed, engines)
    if fault in (None, TOO_LARGE):
        return fault or "agreed"
    print(f"Seed {seed}, {fault}", flush=True)
    guilty = [fault.partition(":")[0]]
    program = shrink(
        program, lambda x: find_fault(x.source(), seed, guilty) not in (None, TOO_LARGE)
    )
    out.mkdir(parents=True, exist_ok=True)
    (out / f"seed_{seed}.py").write_text(program.source())
    return "failed"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=int, default=2_000)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--engine", choices=list(ENGINES), help="both by default")
    parser.add_argument("--processes", type=int, help="one for each core by default")
    parser.add_argument("--out", type=Path, default=Path("out/fuzz"), help="where failures go")
    options = parser.parse_args()
    engines = [options.engine] if options.engine else list(ENGINES)
    seeds = range(options.first_seed, options.first_seed + options.programs)
    work, counts = (
        functools.partial(try_seed, engines=engines, out=options.out),
        collections.Counter(),
    )
    # Unlike a `multiprocessing.Pool`, it does not wait for ever on a process that LLVM aborted.
    with ProcessPoolExecutor(options.processes, max_tasks_per_child=PROGRAMS_PER_PROCESS) as pool:
        for done, outcome in enumerate(pool.map(work, seeds), 1):
            counts[outcome] += 1
            if done % 25 == 0 or done == len(seeds):
                print(", ".join(f"{n:,} {name}" for name, n in counts.items()), flush=True)
    if counts["failed"]:
        sys.exit(f"The failures are in {options.out}")


if __name__ == "__main__":
    main()
