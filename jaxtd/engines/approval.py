"""Which models of GPU have passed scripts/check_gpu.py. Sweeps go to no other unasked."""

import hashlib
import json
import os
from collections.abc import Iterable
from pathlib import Path

import jax

FEWEST_RUNS = 1_000
"""Narrower sweeps stay on the CPU, whatever was measured: they would not repay starting a card."""


def approve(model: str, fewest_runs: int | None) -> Path:
    """Note from how many runs a model of card beats the CPU, or None if it is not to be used."""
    path = _marker()
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(f".{os.getpid()}")
    draft.write_text(json.dumps(_read() | {model: fewest_runs}))
    return draft.replace(path)


def approved_models(runs: int) -> list[str]:
    """Return the models of card that are known to be right, and faster for `runs` runs."""
    if runs < FEWEST_RUNS or not os.path.isdir(_folder()):
        return []
    return [model for model, fewest in _read().items() if type(fewest) is int and runs >= fewest]


def _read() -> dict[str, int | None]:
    try:
        return dict(json.loads(_marker().read_text()))
    except (OSError, TypeError, ValueError):
        return {}


def _folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "jaxtd", "gpu")


def _marker() -> Path:
    """A check holds for one version of the compiler and of the libraries under it."""
    import llvmlite

    digest = hashlib.sha256(f"{jax.__version__} {llvmlite.__version__}".encode())
    for path in sorted(_sources()):
        digest.update(path.read_bytes())
    return _folder() / f"{digest.hexdigest()[:16]}.json"


def _sources() -> Iterable[Path]:
    engines = Path(__file__).parent
    return [engines / "cuda.py", *(engines.parent / "kernel").rglob("*.py")]
