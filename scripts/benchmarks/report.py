"""Markdown tables, printed a row at a time."""

import importlib.metadata
import platform

import llvmlite.binding

from jaxtd.system.cores import usable_cores

from .measure import agree


class Report:
    """Prints, and remembers whether any two programs learned different things."""

    def __init__(self):
        self.disagreements = 0

    def hardware(self):
        features = llvmlite.binding.get_host_cpu_features()
        vectors = next((name for name in ("avx512f", "avx2", "neon") if features.get(name)), "")
        packages = (f"{x} {importlib.metadata.version(x)}" for x in ("jax", "llvmlite", "numba"))
        print(f"{usable_cores()} cores of {llvmlite.binding.get_host_cpu_name()} {vectors},")
        print(f"{platform.system()}, Python {platform.python_version()}, {', '.join(packages)}.")
        print("Rates are millions of steps a second, warm. Compile times of 0 mean reused code.")

    def table(self, title, *columns):
        print(f"\n### {title}\n")
        self.row(*columns)
        self.row(*["---"] * len(columns))

    def row(self, *cells):
        print("|", " | ".join(map(text, cells)), "|", flush=True)

    def verdict(self, baseline, *timings):
        """Return a cell that says whether they all learned what `baseline` did."""
        verdicts = [agree(baseline.learned, timing.learned) for timing in timings]
        self.disagreements += False in verdicts
        return "NO" if False in verdicts else "too few runs" if None in verdicts else "yes"


def ratio(timing, baseline):
    return f"{timing.rate / baseline.rate:.2f}×"


def text(cell):
    if isinstance(cell, float):
        return f"{cell:,.0f}" if cell >= 100 else f"{cell:.2f}" if cell < 10 else f"{cell:.1f}"
    return f"{cell:,}" if isinstance(cell, int) else cell
