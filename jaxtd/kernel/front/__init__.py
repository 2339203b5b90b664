"""From StableHLO, through symbolic arrays, to a graph of scalar operations."""
