"""Item and user nearest neighbours, by binary cosine."""

from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np
from scipy.sparse import csr_array

from prefspark.blocks.collection import Block, Blocks, Sent
from prefspark.blocks.matrix import Matrix, transpose
from prefspark.kernels.arrays import ones, row_entries, select_entries, stack_sparse
from prefspark.kernels.cosine import as_candidates, nearest
from prefspark.kernels.products import Product, capped_product
from prefspark.kernels.top_k import TopK
from prefspark.models.base import Algorithm, Context, Fitted, not_negative, positive
from prefspark.models.scorers import ComputedScores, Contributions, Scorer, SparseProduct


@dataclass(frozen=True)
class Neighbours(Algorithm):
    neighbours: int = positive(80, tune=(10, 500))
    neighbourhood: Literal["fixed", "rated"] = "fixed"
    shrinkage: float = not_negative(0.0, tune=(0.1, 300.0))
    normalize: bool = False  # Divide by the sum of the weights: a mean instead of a sum.

    def _finish(self, totals: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return totals / np.where(weights > 0, weights, 1) if self.normalize else totals

    def _mean(self, totals: Product, weights: Product, explain: Contributions) -> Scorer:
        return ComputedScores(
            lambda rows: self._finish(totals.dense(rows), weights.dense(rows)),
            totals.width,
            explain,
        )


@dataclass(frozen=True)
class ItemKnn(Neighbours):
    """Parts hold `matrix`: rated x scored items if fixed, else scored x all items, best first."""

    def fit(self, signals: Matrix, context: Context) -> Blocks:
        items = signals.layout.items
        if self.neighbourhood == "rated":
            context.require_memory(f"The rated neighbourhood of {items:,} items", 17 * items**2)
            return signals.item_neighbours(items, self.shrinkage)
        neighbours = signals.item_neighbours(self.neighbours, self.shrinkage)
        return transpose(neighbours, signals.layout.item_bounds)

    def load(self, parts: list[Block]) -> Fitted:
        return partial(self._scorer, stack_sparse([part["matrix"] for part in parts]))

    def _scorer(self, weights: csr_array, signals: csr_array) -> Scorer:
        def explain(row: int, items: np.ndarray) -> np.ndarray:
            rated, values = row_entries(signals, row)
            if self.neighbourhood == "fixed":
                used = weights[rated][:, items].toarray()
            else:
                used = weights[items][:, rated].toarray().T
                too_far = np.argsort(-used, axis=0, kind="stable")[self.neighbours :]
                np.put_along_axis(used, too_far, 0, axis=0)
            return self._finish(values[:, None] * used, used.sum(axis=0))

        def among_rated(rows: np.ndarray) -> np.ndarray:
            raters = signals[rows].T.tocsr()
            return self._finish(*capped_product(weights, raters, self.neighbours)).T

        if self.neighbourhood == "rated":
            return ComputedScores(among_rated, signals.shape[1], explain)
        if self.normalize:
            return self._mean(Product(signals, weights), Product(ones(signals), weights), explain)
        return SparseProduct(signals, weights, explain)


@dataclass(frozen=True)
class UserKnn(Neighbours):
    """Parts hold the training users, as `matrix` and as `candidates`. Scoring finds neighbours."""

    def fit(self, signals: Matrix, context: Context) -> Blocks:
        if self.neighbourhood == "rated":
            users = signals.layout.users
            # A chunk of users holds its similarities to everyone at once.
            context.require_memory(f"The rated neighbourhood of {users:,} users", 8192 * users)

        def store(number: int, own: list[Block]) -> Sent:
            yield number, own[0] | {"candidates": as_candidates(own[0]["matrix"].T.tocsr())}

        return signals.rows.join(store)

    def load(self, parts: list[Block]) -> Fitted:
        trained = stack_sparse([part["matrix"] for part in parts])
        return partial(self._scorer, trained, [part["candidates"] for part in parts])

    def _scorer(self, trained: csr_array, candidates: list[Block], signals: csr_array) -> Scorer:
        def similar(vectors: csr_array, k: int) -> csr_array:
            nobody = csr_array((vectors.shape[0], trained.shape[0]))
            return nearest(vectors, candidates, TopK(k, nobody), self.shrinkage)

        def explain(neighbours: csr_array, at: int, row: int, items: np.ndarray) -> np.ndarray:
            """A neighbour's weight comes in equal shares from the items rated by both."""
            users, cosines = row_entries(neighbours, at)
            theirs = trained[users]
            has_rated = ones(theirs)[:, items].toarray()
            used = cosines[:, None] * has_rated * (has_rated.cumsum(axis=0) <= self.neighbours)
            votes = self._finish(used * theirs[:, items].toarray(), used.sum(axis=0))
            shared = ones(theirs)[:, row_entries(signals, row)[0]]
            return np.asarray(shared.T @ (votes / shared.sum(axis=1)[:, None]))

        if self.neighbourhood == "rated":
            # A user never rated their own candidates, so need not be kept from their neighbours.
            def everyone(rows: np.ndarray) -> csr_array:
                return similar(signals[rows], trained.shape[0])

            return ComputedScores(
                lambda rows: self._finish(
                    *capped_product(everyone(rows), trained, self.neighbours)
                ),
                signals.shape[1],
                lambda row, items: explain(everyone(np.array([row])), 0, row, items),
            )
        fixed = self._without_self(similar(signals, self.neighbours + 1), signals)

        def explain_fixed(row: int, items: np.ndarray) -> np.ndarray:
            return explain(fixed, row, row, items)

        if self.normalize:
            return self._mean(Product(fixed, trained), Product(fixed, ones(trained)), explain_fixed)
        return SparseProduct(fixed, trained, explain_fixed)

    def _without_self(self, neighbours: csr_array, signals: csr_array) -> csr_array:
        """Cut k + 1 neighbours to k: drop a first who has the very same items, else the last.

        Telling users by their items, not their number, gives a known user's ratings the same
        list under any id. Which of two such twins is dropped changes no unseen item's score.
        """
        lengths = np.diff(neighbours.indptr)
        rows = np.flatnonzero(lengths)
        first, counts = neighbours.indptr[rows], np.diff(signals.indptr)[rows]
        is_self = neighbours.data[first] >= np.float32(counts / (counts + self.shrinkage))
        kept = np.ones(neighbours.nnz, bool)
        kept[first[is_self]] = False
        kept[first[~is_self & (lengths[rows] > self.neighbours)] + self.neighbours] = False
        return select_entries(neighbours, kept)
