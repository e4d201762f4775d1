"""Scorers give scores for rows of a block of users. They never rank or filter."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from prefspark.kernels.arrays import row_entries
from prefspark.kernels.products import Product, times_dense
from prefspark.kernels.tiles import Tile, column_numbers, dense_groups, dense_tile

# A row and some items, to what each of the row's rated items adds to each: rated x items.
Contributions = Callable[[int, np.ndarray], np.ndarray | None]
FIRST_ITEMS, MOST_ITEMS = 512, 4096
ROUNDING_MARGIN = 1.001


class Scorer(ABC):
    width: int

    @abstractmethod
    def scores(self, rows: np.ndarray) -> np.ndarray:
        """A new float32 array of rows x all items."""

    def tiles(self, rows: np.ndarray, floor: np.ndarray | None = None) -> Iterator[Tile]:
        """The scores, each row whole in one tile.

        Given `floor`, which rises as tiles are consumed, a scorer may instead split rows over
        tiles and skip scores that lie below it.
        """
        for group in dense_groups(rows, self.width):
            yield dense_tile(group, self.scores(group), column_numbers(self.width))

    def contributions(self, row: int, items: np.ndarray) -> np.ndarray | None:
        """What each rated item adds to each of `items`, or None if the model cannot say."""
        return None


@dataclass
class ComputedScores(Scorer):
    """Scores from a function of the rows."""

    compute: Callable[[np.ndarray], np.ndarray]
    width: int
    explain: Contributions | None = None

    def scores(self, rows: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(self.compute(rows), np.float32)

    def contributions(self, row: int, items: np.ndarray) -> np.ndarray | None:
        return self.explain(row, items) if self.explain else None


class SparseProduct(ComputedScores):
    """Scores `left @ right`."""

    def __init__(self, left: csr_array, right: csr_array, explain: Contributions) -> None:
        self.product = Product(left, right)
        super().__init__(self.product.dense, right.shape[1], explain)

    def tiles(self, rows: np.ndarray, floor: np.ndarray | None = None) -> Iterator[Tile]:
        return self.product.tiles(rows)


class ItemFactors:
    """A row of factors for each item, and the order in which to score them."""

    def __init__(self, rows: np.ndarray) -> None:
        self.rows, self.lengths = rows, np.sqrt(np.einsum("ij,ij->i", rows, rows))
        self.longest_first = np.argsort(-self.lengths, kind="stable").astype(np.uint32)


class FactorProduct(ComputedScores):
    """Scores `users @ items.T`."""

    def __init__(
        self, users: np.ndarray, items: ItemFactors, explain: Contributions | None = None
    ) -> None:
        super().__init__(lambda rows: users[rows] @ items.rows.T, len(items.rows), explain)
        self.users, self.items = users, items

    def tiles(self, rows: np.ndarray, floor: np.ndarray | None = None) -> Iterator[Tile]:
        """No score exceeds the product of two lengths, so most of a long tail is never scored."""
        if floor is None:
            yield from super().tiles(rows)
            return
        lengths = np.linalg.norm(self.users[rows], axis=1) * ROUNDING_MARGIN
        start, size = 0, FIRST_ITEMS
        while start < self.width:
            columns = self.items.longest_first[start : start + size]
            reach = lengths * self.items.lengths[columns[0]]
            is_open = (reach >= floor[rows]) & (reach > 0)
            if not is_open.any():
                return
            rows, lengths = rows[is_open], lengths[is_open]
            yield dense_tile(rows, self.users[rows] @ self.items.rows[columns].T, columns)
            start, size = start + size, min(2 * size, MOST_ITEMS)


class ItemWeights(Scorer):
    """Scores `signals @ weights`, where the dense weights are among the `covered` items only."""

    def __init__(self, signals: csr_array, weights: np.ndarray, covered: np.ndarray) -> None:
        self.signals, self.weights, self.width = signals, weights, signals.shape[1]
        self.covered = covered.astype(np.uint32)
        self.covered_signals = signals if len(covered) == self.width else signals[:, covered]
        self.place = np.full(self.width, -1)
        self.place[covered] = np.arange(len(covered))

    def scores(self, rows: np.ndarray) -> np.ndarray:
        covered = times_dense(self.covered_signals, self.weights, rows)
        if len(self.covered) == self.width:
            return covered
        scores = np.zeros((len(rows), self.width), np.float32)
        scores[:, self.covered] = covered
        return scores

    def tiles(self, rows: np.ndarray, floor: np.ndarray | None = None) -> Iterator[Tile]:
        tile = dense_tile(rows, times_dense(self.covered_signals, self.weights, rows), self.covered)
        if floor is None and len(self.covered) < self.width:
            tile = tile._replace(columns=np.tile(self.covered, len(rows)), is_dense=False)
        yield tile

    def contributions(self, row: int, items: np.ndarray) -> np.ndarray:
        rated, signals = row_entries(self.signals, row)
        sources, targets = self.place[rated][:, None], self.place[items]
        return signals[:, None] * self.weights[sources, targets] * ((sources >= 0) & (targets >= 0))
