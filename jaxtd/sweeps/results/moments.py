"""Means and spreads over runs, gathered a block at a time."""

import numpy as np


def block_moments(page: np.ndarray, settings: int) -> np.ndarray:
    """Return (mean, sum of squared deviations) for each group of rows `settings` apart."""
    groups = min(settings, len(page))
    rounds, extra = divmod(len(page), groups)
    body = page[: rounds * groups].reshape(rounds, groups, *page.shape[1:])
    tail = page[rounds * groups :]
    with np.errstate(invalid="ignore"):
        mean = body.sum(0, dtype=np.float64)
        mean[:extra] += tail
        mean[:extra] /= rounds + 1
        mean[extra:] /= rounds
        deviations = body - mean
        squares = np.square(deviations, out=deviations).sum(0)
        squares[:extra] += (tail - mean[:extra]) ** 2
    return np.stack([mean, squares])


def merge(a: np.ndarray, a_count: np.ndarray, b: np.ndarray, b_count: np.ndarray) -> np.ndarray:
    """Return the moments of two samples together. The counts run along the groups."""
    a_count, b_count = (n.reshape(-1, *[1] * (a.ndim - 2)) for n in (a_count, b_count))
    share = b_count / (a_count + b_count)
    with np.errstate(invalid="ignore"):
        gap = b[0] - a[0]
        mean = np.where(np.isinf(a[0]), a[0] + b[0], a[0] + gap * share)
        return np.stack([mean, a[1] + b[1] + gap**2 * a_count * share])


def mean_and_std(moments: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return NaN where there are too few runs. The counts run along the leading axes."""
    mean, squares = moments
    counts = counts.reshape(counts.shape + (1,) * (mean.ndim - counts.ndim))
    degrees = np.where(counts > 1, counts - 1, np.nan)
    return np.where(counts > 0, mean, np.nan), np.sqrt(squares / degrees)
