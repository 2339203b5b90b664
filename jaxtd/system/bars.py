"""Progress bars, on a terminal or in a notebook."""

import sys
import threading
from typing import Any

DELAY_SECONDS = 0.5
REDRAW_SECONDS = 0.1
LOG_SECONDS = 10
NOTEBOOK_COLUMNS = 80

_drawing = threading.RLock()


def progress_bar(progress: bool | None, total: float, unit: str, initial: float = 0) -> Any:
    """Return a tqdm bar, or None for no bar.

    By default there is one where a person is watching, and it shows only after a moment.
    """
    notebook = _in_notebook()
    watched = notebook or sys.stderr.isatty()
    if not (watched if progress is None else progress):
        return None
    from tqdm import tqdm

    class Bar(tqdm):
        # tqdm's own is a semaphore with a process to track it, which complains after Ctrl-C.
        _lock = _drawing

    # Text needs no widgets. A notebook would paint stderr as a warning.
    return Bar(
        total=total,
        initial=initial,
        unit=unit,
        file=sys.stdout if notebook else sys.stderr,
        ncols=NOTEBOOK_COLUMNS if notebook else None,
        delay=DELAY_SECONDS if progress is None else 0,
        mininterval=REDRAW_SECONDS if watched else LOG_SECONDS,
        miniters=0,  # Or the bar would stand still when slow work follows quick work.
        smoothing=0.05,
        bar_format="{percentage:3.0f}%|{bar}| {total:,} {unit} [{elapsed}, {remaining} left]",
    )


def _in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")
