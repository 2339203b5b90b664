"""The XLA engine, and the rewrites that keep its steps cheap and repeatable."""
