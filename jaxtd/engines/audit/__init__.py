"""Checks each compiled kernel against plain JAX, on states that the runs really reach."""
