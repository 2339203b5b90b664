"""One run: its state, random numbers, step, budget, faults and recorder."""
