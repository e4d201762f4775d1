"""Spark MLlib's implicit ALS, scored like any other model."""

from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np
from scipy.sparse import csr_array

from prefspark.blocks.collection import Block, Blocks
from prefspark.blocks.matrix import Matrix
from prefspark.kernels.least_squares import Loss
from prefspark.models.als import FoldIn, tally
from prefspark.models.base import Algorithm, Context, Fitted, not_negative, positive
from prefspark.models.scorers import Scorer


@dataclass(frozen=True)
class MllibAls(Algorithm):
    """Parts hold item `factors`. MLlib multiplies `regularization` by each row's count."""

    factors: int = positive(64)
    iterations: int = positive(15)
    alpha: float = not_negative(8.0)
    regularization: float = positive(0.3)
    needs_spark: ClassVar[bool] = True

    def fit(self, signals: Matrix, context: Context) -> Blocks:
        from prefspark.blocks.spark.mllib import item_factors  # Scoring must not import Spark.

        tally(signals)  # Refuses a negative signal.
        return item_factors(
            signals, self.factors, maxIter=self.iterations, alpha=self.alpha, implicitPrefs=True,
            regParam=self.regularization, seed=context.seed,
        )  # fmt: skip

    def load(self, parts: list[Block]) -> Fitted:
        return partial(self._scorer, FoldIn(parts, Loss(self.alpha)))

    def _scorer(self, fold_in: FoldIn, signals: csr_array) -> Scorer:
        positives = signals.copy()
        positives.eliminate_zeros()  # MLlib does not count a signal of 0 as a positive.
        scorer = fold_in(positives, self.regularization * np.maximum(np.diff(positives.indptr), 1))
        if positives.nnz < signals.nnz:
            scorer.explain = None  # Its rows would not line up with the user's history.
        return scorer
