"""Generated environments and agents, and their comparison on both engines."""
