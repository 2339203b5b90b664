"""Warnings that name the line which called jaxtd, however deep in it they arise."""

import os
import warnings
from pathlib import Path

PACKAGE = f"{Path(__file__).parents[1]}{os.sep}"


def warn(message: str) -> None:
    warnings.warn(message, stacklevel=2, skip_file_prefixes=(PACKAGE,))
