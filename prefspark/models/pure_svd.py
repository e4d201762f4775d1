"""Truncated SVD of the zero-filled matrix, by subspace iteration."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.sparse import csr_array

from prefspark.blocks.alternation import Alternation
from prefspark.blocks.collection import Block, Blocks
from prefspark.blocks.matrix import Matrix
from prefspark.kernels.arrays import row_entries, stack
from prefspark.kernels.eigenbasis import Opposite, inverse_roots, to_eigenbasis
from prefspark.kernels.hashing import uniform
from prefspark.kernels.products import all_times_dense
from prefspark.models.base import Algorithm, Context, Fitted, positive
from prefspark.models.scorers import FactorProduct, ItemFactors

FEWEST_SPARE = 20


@dataclass(frozen=True)
class PureSvd(Algorithm):
    """Parts hold `factors`, the right singular vectors V. Scores are rows of X V V'."""

    factors: int = positive(20, tune=(2, 128))
    iterations: int = positive(16)

    def fit(self, signals: Matrix, context: Context) -> Blocks:
        def singular_vectors(factors: np.ndarray, gram: np.ndarray) -> Block:
            rows, spectrum, _ = to_eigenbasis([factors], len(factors), gram)
            return {"factors": (rows * inverse_roots(spectrum))[:, : self.factors]}

        # Spare directions make the wanted ones converge much sooner.
        width = self.factors + max(self.factors, FEWEST_SPARE)
        return subspace(signals, width, self.iterations, context.seed).result(singular_vectors)

    def load(self, parts: list[Block]) -> Fitted:
        vectors = np.ascontiguousarray(stack([part["factors"] for part in parts]))
        items = ItemFactors(vectors)

        def explain(signals: csr_array, row: int, targets: np.ndarray) -> np.ndarray:
            rated, values = row_entries(signals, row)
            return values[:, None] * (vectors[rated] @ vectors[targets].T)

        return lambda signals: FactorProduct(
            all_times_dense(signals, vectors), items, partial(explain, signals)
        )


def subspace(
    signals: Matrix,
    width: int,
    iterations: int,
    seed: int,
    weigh: Callable[[csr_array], csr_array] = lambda matrix: matrix,
) -> Alternation:
    """Item factors V S of the weighed matrix's leading singular directions, in some basis."""
    width = min(width, signals.layout.users, signals.layout.items)

    def noise(users: np.ndarray) -> np.ndarray:
        return (uniform(seed, users[:, None], np.arange(width)) - 0.5).astype(np.float32)

    def project(matrix: csr_array, opposite: Opposite, _: np.ndarray | None) -> np.ndarray:
        return all_times_dense(weigh(matrix), opposite.rows) * inverse_roots(opposite.spectrum)

    state = Alternation.start(signals, noise)
    for _ in range(2 * iterations + 1):
        state = state.step(project, forget=True)
    return state
