"""The one top-k and the one seen filter, for lists and for neighbours."""

import numpy as np
from scipy.sparse import csr_array

from prefspark.kernels.arrays import from_lengths
from prefspark.kernels.compiled import in_chunks, kernel, pattern
from prefspark.kernels.tiles import ROWS_PER_CHUNK, Tile

NOTHING = -1
STRIDE = 32


class TopK:
    """Each row's k best columns among the tiles offered, by score and then by lower column.

    Columns that the row has `seen` or that are not `allowed` never enter. Nor does a score of
    exactly 0, which means that there is no evidence. Threads may offer different rows at once.
    """

    def __init__(self, k: int, seen: csr_array, allowed: np.ndarray | None = None) -> None:
        height, self.width = seen.shape
        self.seen = pattern(seen)
        self.barred = np.zeros(self.width, bool) if allowed is None else ~allowed
        # Each row is a heap with its worst entry first.
        self.columns = np.full((height, max(min(k, self.width), 1)), NOTHING, np.int32)
        self.scores = np.full(self.columns.shape, -np.inf, np.float32)

    @property
    def floor(self) -> np.ndarray:
        """A live view of the score that each row's next entry has to reach."""
        return self.scores[:, 0]

    def offer(self, tile: Tile, first_column: int = 0) -> None:
        _offer(*tile, first_column, *self.seen, self.barred.copy(), self.columns, self.scores)

    def finish(self, rows: slice = slice(None)) -> tuple[np.ndarray, np.ndarray]:
        """Columns and scores, best first. Short rows end in NOTHING. Finish each row once."""
        columns, scores = self.columns[rows], self.scores[rows]
        in_chunks(lambda a, b: _sort(columns[a:b], scores[a:b]), len(columns), 8 * ROWS_PER_CHUNK)
        return columns, scores

    def finish_sparse(self) -> csr_array:
        """As `finish`, as a matrix whose rows keep their entries best first."""
        columns, scores = self.finish()
        found = columns != NOTHING
        return from_lengths(found.sum(axis=1), columns[found], scores[found], self.width)


@kernel()
def _offer(
    rows: np.ndarray,
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    is_dense: bool,
    first_column: int,
    seen_starts: np.ndarray,
    seen: np.ndarray,
    barred: np.ndarray,
    best_columns: np.ndarray,
    best_scores: np.ndarray,
) -> None:
    is_seen = np.zeros(len(barred), np.bool_)
    for place, row in enumerate(rows):
        heap_columns, heap = best_columns[row], best_scores[row]
        own = seen[seen_starts[row] : seen_starts[row + 1]]
        for column in own:
            is_seen[column] = True
        scores = values[starts[place] : starts[place + 1]]
        where = columns if is_dense else columns[starts[place] : starts[place + 1]]
        floor = heap[0]
        for start in range(0, len(scores), STRIDE):
            # Most strides hold no contender, and this test of a whole stride vectorises.
            if start + STRIDE <= len(scores):
                contenders = np.int32(0)
                for step in range(STRIDE):
                    contenders += scores[np.uint64(start + step)] >= floor
                if contenders == 0:
                    continue
            for at in range(np.uint64(start), np.uint64(min(start + STRIDE, len(scores)))):
                score = scores[at]
                if not score >= floor or score == 0:
                    continue
                column = np.int64(where[at]) + first_column
                if is_seen[column] or barred[column]:
                    continue
                if score > floor or column < heap_columns[0]:
                    _replace_worst(heap_columns, heap, len(heap), column, score)
                    floor = heap[0]
        for column in own:
            is_seen[column] = False


@kernel(forceinline=True)
def _replace_worst(
    columns: np.ndarray, scores: np.ndarray, size: int, column: int, score: float
) -> None:
    parent, child = np.uint64(0), 1
    while child < size:
        # Unsigned indexes and no branch but the exit keep this loop short.
        left, right = np.uint64(child), np.uint64(min(child + 1, size - 1))
        child += _is_worse(scores[right], columns[right], scores[left], columns[left])
        worst = np.uint64(child)
        if not _is_worse(scores[worst], columns[worst], score, column):
            break
        columns[parent], scores[parent] = columns[worst], scores[worst]
        parent, child = worst, 2 * child + 1
    columns[parent], scores[parent] = column, score


@kernel(forceinline=True)
def _is_worse(score: float, column: int, other_score: float, other_column: int) -> bool:
    return (score < other_score) | ((score == other_score) & (column > other_column))


@kernel()
def _sort(best_columns: np.ndarray, best_scores: np.ndarray) -> None:
    for row in range(len(best_columns)):
        columns, scores = best_columns[row], best_scores[row]
        for last in range(len(columns) - 1, 0, -1):
            column, score = np.int64(columns[last]), scores[last]
            columns[last], scores[last] = columns[0], scores[0]
            _replace_worst(columns, scores, last, column, score)
