"""A compiler from a pure JAX loop to machine code that runs many copies of it side by side.

It knows nothing of reinforcement learning. docs/architecture.md describes its stages.
"""

from jaxtd.kernel.errors import Miscompiled, Unsupported

__all__ = ["Miscompiled", "Unsupported"]
