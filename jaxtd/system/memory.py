"""Refusing what cannot fit in memory, before the system ends the process for it."""

ALWAYS_FITS = 2**24


def require_memory(size: int, way_out: str) -> None:
    """Raise unless `size` bytes are free."""
    if size <= ALWAYS_FITS:
        return
    import psutil

    free = psutil.virtual_memory().available
    if size > free:
        raise ValueError(
            f"the result needs {size / 1e9:,.2f} GB of memory and {free / 1e9:,.2f} GB is free. "
            f"{way_out}"
        )
