"""The graph of scalar operations, and the order in which to do them."""
