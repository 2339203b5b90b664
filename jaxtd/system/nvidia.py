"""Whether there may be an NVIDIA card to use, found without starting one."""

import ctypes
import os

import jax

HOW_TO_INSTALL = "Install jaxtd[cuda13] or jaxtd[cuda12], to match JAX's plugin or else the driver"


def may_have_card() -> bool:
    """Return whether the driver is installed, and the user has not hidden the cards from JAX."""
    platforms = set((jax.config.values["jax_platforms"] or "cuda").split(","))
    if not platforms & {"cuda", "gpu"} or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return False
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True
