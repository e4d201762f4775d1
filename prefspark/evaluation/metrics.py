"""Each user's list metrics, at every cut-off at once."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

from prefspark.kernels.arrays import entry_rows

LIST_METRICS = ("precision", "recall", "ndcg", "map", "mrr", "hit_rate", "novelty")


def list_metrics(
    lists: np.ndarray, relevant: csr_array, cutoffs: Sequence[int], surprise: np.ndarray
) -> np.ndarray:
    """Users x cut-offs x LIST_METRICS. A negative item is an empty place, or an unknown item.

    Every user has something relevant. `surprise` is each item's self-information in bits.
    """
    users, width = relevant.shape
    is_item = lists >= 0
    wanted = np.append(entry_rows(relevant).astype(np.int64) * width + relevant.indices, 2**62)
    listed = np.arange(users)[:, None] * width + lists
    hits = is_item & (wanted[np.searchsorted(wanted, listed)] == listed)
    ranks = np.arange(1, lists.shape[1] + 1)
    found = hits.cumsum(axis=1)
    precisions = (hits * found / ranks).cumsum(axis=1)
    reciprocal = np.maximum.accumulate(hits / ranks, axis=1)
    novelty = (surprise[lists] * is_item).cumsum(axis=1) / np.maximum(is_item.cumsum(axis=1), 1)

    n = np.array(cutoffs)
    at = np.minimum(n, len(ranks)) - 1
    count = np.diff(relevant.indptr)[:, None]
    return np.stack(
        [
            found[:, at] / n,
            found[:, at] / count,
            ndcg(hits, count[:, 0], n),
            precisions[:, at] / np.minimum(count, n),
            reciprocal[:, at],
            found[:, at] > 0,
            novelty[:, at],
        ],
        axis=-1,
    )


def ndcg(hits: np.ndarray, relevant: np.ndarray, cutoffs: np.ndarray) -> np.ndarray:
    """Users x cut-offs. The ideal list has as many hits as the user has relevant items."""
    places = hits.shape[1]
    discounts = 1 / np.log2(np.arange(max(places, cutoffs.max())) + 2)
    gains = (hits * discounts[:places]).cumsum(axis=1)[:, np.minimum(cutoffs, places) - 1]
    return gains / discounts.cumsum()[np.minimum(relevant[:, None], cutoffs) - 1]


def best_ranks(lists: np.ndarray, width: int) -> np.ndarray:
    """The best rank at which each item is listed for anyone, for catalogue coverage."""
    best = np.full(width + 1, np.iinfo(np.int16).max, np.int16)
    for place in reversed(range(lists.shape[1])):
        best[np.maximum(lists[:, place], -1)] = place + 1
    return best[:-1]
