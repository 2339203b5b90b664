"""The kernel on a CPU: a run in each SIMD lane."""
