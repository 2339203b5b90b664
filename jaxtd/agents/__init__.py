"""The algorithms, a family to a file, and the parts that they are built from."""
