"""Axes and labels that the plots share."""

import textwrap
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cbook import normalize_kwargs
from matplotlib.cm import ScalarMappable
from matplotlib.lines import Line2D

WORDS = {
    "alpha": "α",
    "epsilon": "ε",
    "gamma": "γ",
    "lam": "λ",
    "beta": "β",
    "kappa": "κ",
    "mean_return": "return per episode",
    "episode_return": "return",
    "reward": "reward per step",
    "final_rms_error": "final RMS error",
    "rms_error": "RMS error",
    "td_error": "TD error",
    "abs_td_error": "|TD error|",
}


def or_new(ax: Axes | None) -> Axes:
    """Return `ax`, or else the axes of a new pyplot figure."""
    if ax is not None:
        return ax
    import matplotlib.pyplot as plt

    return plt.subplots(layout="constrained")[1]


def styled(style: dict[str, Any], **defaults: Any) -> dict[str, Any]:
    """Return `style` over `defaults`, with short names such as `lw` spelled out."""
    return defaults | normalize_kwargs(style, Line2D)


def literal(value: Any) -> str:
    """Return a label that matplotlib will not read as mathematics."""
    return (f"{value:g}" if isinstance(value, float) else str(value)).replace("$", r"\$")


def wrapped(label: str, letters: int) -> str:
    return textwrap.fill(label, letters, break_long_words=False)


def brief(value: float) -> str:
    """Return three digits, or up to five where that spares an exponent."""
    return f"{value:.0f}" if 100 <= abs(value) < 1e5 else f"{value:.3g}"


def words(name: Any) -> str:
    """Return the label for a variable or a dimension."""
    return "" if name is None else literal(WORDS.get(name, str(name).replace("_", " ")))


def add_colorbar(ax: Axes, image: ScalarMappable, label: str) -> None:
    """Put a scale beside the axes, as tall as they are."""
    ax.figure.colorbar(image, cax=ax.inset_axes((1.03, 0, 0.03, 1)), label=label)


def ink_on(image: ScalarMappable, values: np.ndarray) -> np.ndarray:
    """Return a text colour that can be read on the colour of each of `values`."""
    brightness = image.to_rgba(values)[..., :3] @ [0.3, 0.6, 0.1]
    return np.where(brightness > 0.5, "black", "white")
