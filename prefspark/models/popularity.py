"""The number of ratings of each item, the same for every user."""

from dataclasses import dataclass

import numpy as np

from prefspark.blocks.collection import Block, Blocks, Sent
from prefspark.blocks.matrix import Matrix
from prefspark.models.base import Algorithm, Context, Fitted
from prefspark.models.scorers import FactorProduct, ItemFactors


@dataclass(frozen=True)
class Popularity(Algorithm):
    def fit(self, signals: Matrix, context: Context) -> Blocks:
        def count(number: int, own: list[Block]) -> Sent:
            yield number, {"counts": np.diff(own[0]["matrix"].indptr).astype(np.float32)}

        return signals.columns.join(count)

    def load(self, parts: list[Block]) -> Fitted:
        counts = ItemFactors(np.concatenate([part["counts"] for part in parts])[:, None])
        return lambda signals: FactorProduct(np.ones((signals.shape[0], 1), np.float32), counts)
