"""The Borda preference score."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array

from prefspark.kernels.arrays import entry_rows

UNRATED = 0.5


def borda(below: Any, equal: Any, total: Any, alpha: float, beta: float) -> Any:
    """The formula, for arrays or Spark columns of counts among one user's ratings."""
    return (alpha * below + beta * equal) / total


def rescore(ratings: csr_array, alpha: float, beta: float) -> np.ndarray:
    """Scores for the part of a block that a split keeps. NaN stands for "seen, not rated"."""
    rated = ~np.isnan(ratings.data)
    user = entry_rows(ratings)[rated].astype(np.int64)
    scale = np.unique(ratings.data[rated])
    key = user * len(scale) + np.searchsorted(scale, ratings.data[rated])
    levels, equal = np.unique(key, return_counts=True)
    total = np.bincount(user, minlength=ratings.shape[0])
    owner = levels // max(len(scale), 1)
    below = (np.cumsum(equal) - equal) - (np.cumsum(total) - total)[owner]
    scores = np.full(ratings.nnz, UNRATED, np.float32)
    scores[rated] = borda(below, equal, total[owner], alpha, beta)[np.searchsorted(levels, key)]
    return scores
