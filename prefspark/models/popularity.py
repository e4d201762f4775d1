"""The number of ratings of each item, the same for every user."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from prefspark.blocks.collection import Block, Blocks, Sent
from prefspark.blocks.matrix import Matrix
from prefspark.models.base import Algorithm, Context
from prefspark.models.scorers import FactorProduct, Scorer


@dataclass(frozen=True)
class Popularity(Algorithm):
    def fit(self, signals: Matrix, context: Context) -> Blocks:
        def count(number: int, own: list[Block]) -> Sent:
            yield number, {"counts": np.diff(own[0]["matrix"].indptr).astype(np.float32)}

        return signals.columns.join(count)

    def scorer(self, signals: csr_array, parts: list[Block]) -> Scorer:
        counts = np.concatenate([part["counts"] for part in parts])
        return FactorProduct(np.ones((signals.shape[0], 1), np.float32), counts[:, None])
