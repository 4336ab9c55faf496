"""Ridge regression."""

import numpy as np

from tidyrl.core.step import Array


def least_squares(features: Array, targets: Array, counts: Array, ridge: float) -> Array:
    """Each row counts this many times. The first feature is a constant, and has no penalty."""
    rows = counts > 0
    weighted = features[rows].T * counts[rows]
    penalty = np.diag([1e-9, *[ridge * max(counts.sum(), 1)] * (features.shape[1] - 1)])
    return np.linalg.solve(weighted @ features[rows] + penalty, weighted @ targets[rows])
