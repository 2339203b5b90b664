"""Linear methods in float64, with a dense matrix of features that has a row for each state."""

import numpy as np
from multistep_reference import Learner


def tile_matrix(points, low, high, tilings, tiles, wrap=False):
    """Shift each point by each tiling's displacement, and find its cell by geometry."""
    points = np.reshape(points, (len(points), -1))
    tiles, wrap = (np.broadcast_to(x, points.shape[1]) for x in (tiles, wrap))
    share = (points - np.array(low)) / np.subtract(high, low)
    sides = tiles + (~wrap & (tilings > 1))
    matrix = np.zeros((len(points), tilings, *sides))
    for k in range(tilings):
        shift = k * (2 * np.arange(len(tiles)) + 1) / tilings % 1
        cells = np.floor(np.where(wrap, share, np.minimum(share, 1 - 1e-9)) * tiles + shift)
        cells = np.where(wrap, cells % tiles, cells).astype(int)
        matrix[np.arange(len(points)), k, *cells.T] = 1
    return matrix.reshape(len(points), -1)


class Linear:
    """Reads as the table x w. Moving one of its entries by d makes the update w += d x."""

    def __init__(self, x, w):
        self.x, self.w = x, w.astype(float).reshape(len(w), -1)
        self.shape, self.ndim = (len(x), *w.shape[1:]), w.ndim

    def __getitem__(self, entry):
        return (self.x @ self.w)[entry]

    def __setitem__(self, entry, value):
        self.w += (value - self[entry]) * self.gradient(entry)

    def gradient(self, entry):
        return np.outer(self.x[entry[0]], np.arange(self.w.shape[1]) == entry[1])

    def reshape(self, shape):
        return self.w.reshape(-1, *shape[1:])


def traces(steps, q, *, alpha, lam, gamma=0.9, policy=None, kind="accumulating"):
    """The boxes of sections 12.2, 12.5 and 12.7. A greedy `policy` gives Watkins's Q(λ)."""
    learner, z, old, best = Learner(steps, q, alpha, gamma, policy), 0 * q.w, 0, None
    for row, entry, _, worth in learner:
        x, now, ahead = q.gradient(entry), q[entry], worth()
        z *= gamma * lam * (best is None or best[row.action])
        if policy and not row.terminated:
            best = policy(row.next_state, q[row.next_state]) > 0
        if kind == "dutch":
            z += (1 - alpha * np.sum(z * x)) * x
            q.w += alpha * (now - old) * (z - x)
        else:
            z = np.where(abs(z) > abs(x), z, x) if kind == "replacing" else z + x
        q.w += alpha * (row.reward + gamma * ahead - now) * z
        old = ahead
        if row.terminated or row.truncated:
            z[:], old = 0, 0
    return learner.table()
