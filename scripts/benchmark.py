#!/usr/bin/env python
"""Time jaxtd beside hand-tuned Numba, and check that they learn the same thing.

It needs the `benchmark` extra, prints Markdown, and fails if any two programs disagree.
"""

import argparse
import os
import sys
from pathlib import Path

import jax

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from scripts.benchmarks.gpu import gpu
from scripts.benchmarks.report import Report
from scripts.benchmarks.sections import SECTIONS as ON_THE_CPU

SECTIONS = ON_THE_CPU | {"gpu": gpu}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="\n".join(f"{name:12}{section.__doc__}" for name, section in SECTIONS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("sections", nargs="*", help="from the list below; all by default")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the work in a case")
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - set(SECTIONS):
        parser.error(f"no section {unknown.pop()!r}; there are {', '.join(SECTIONS)}")
    if not 0 < arguments.scale <= 1000:
        parser.error("--scale must be above 0 and at most 1000")

    report = Report()
    report.hardware()
    if "gpu" not in arguments.sections:
        os.environ["JAX_PLATFORMS"] = "cpu"  # For the commands that it starts.
        jax.config.update("jax_platforms", "cpu")
    for name in arguments.sections or ON_THE_CPU:
        SECTIONS[name](report, arguments.scale)
    if report.disagreements:
        sys.exit(f"{report.disagreements} rows did not learn the same thing as Numba")


if __name__ == "__main__":
    main()
