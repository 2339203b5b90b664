"""The kernel's CUDA target: one run per thread. docs/gpu.md describes it."""
