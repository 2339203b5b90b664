"""Gathering what the runs report into a dataset, and keeping it in files."""
