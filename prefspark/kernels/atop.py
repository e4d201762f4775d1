"""Where relevant items stand among all candidates, counted without keeping the scores."""

import numpy as np
from scipy.sparse import csr_array

from prefspark.kernels.compiled import kernel, pattern
from prefspark.kernels.tiles import Tile


def add_atop(
    tile: Tile, relevant: csr_array, seen: csr_array, allowed: np.ndarray, out: np.ndarray
) -> None:
    """Write each row's ATOP into `out`. The tile must hold whole rows."""
    _atop(*tile, *pattern(relevant), *pattern(seen), allowed, np.flatnonzero(~allowed), out)


@kernel()
def _atop(
    rows: np.ndarray,
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    is_dense: bool,
    relevant_starts: np.ndarray,
    relevant: np.ndarray,
    seen_starts: np.ndarray,
    seen: np.ndarray,
    allowed: np.ndarray,
    barred: np.ndarray,
    out: np.ndarray,
) -> None:
    spread = np.zeros(0 if is_dense else len(allowed), np.float32)
    for place, row in enumerate(rows):
        listed = values[starts[place] : starts[place + 1]]
        where = columns[:0] if is_dense else columns[starts[place] : starts[place + 1]]
        for at, column in enumerate(where):
            spread[column] = listed[at]
        scores = listed if is_dense else spread
        # Counting over every item vectorises; the few that are no candidates are taken off.
        own = seen[seen_starts[row] : seen_starts[row + 1]]
        excluded, count = np.empty(len(own) + len(barred), np.float32), len(barred)
        for at, column in enumerate(barred):
            excluded[at] = scores[column]
        for item in own:
            if allowed[item]:
                excluded[count] = scores[item]
                count += 1
        rivals = len(allowed) - count - 1
        targets, total = relevant[relevant_starts[row] : relevant_starts[row + 1]], 0.0
        for target in targets:
            score = scores[target]
            halves = _halves_below(listed, score) - _halves_below(excluded[:count], score) - 1
            halves += (len(allowed) - len(listed)) * (int(score > 0) + int(score >= 0))
            total += halves / (2 * rivals) if rivals > 0 else 0.5
        out[row] = total / max(len(targets), 1)
        for column in where:
            spread[column] = 0


@kernel()
def _halves_below(scores: np.ndarray, score: float) -> int:
    """Two for each lower score and one for each tie."""
    halves = 0
    for at in range(len(scores)):
        halves += int(scores[at] < score) + int(scores[at] <= score)
    return halves
