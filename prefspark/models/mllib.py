"""Spark MLlib's implicit ALS, scored like any other model."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array

from prefspark.blocks.collection import Block, Blocks, Sent
from prefspark.blocks.distributed import SparkBlocks
from prefspark.blocks.layout import Layout
from prefspark.blocks.matrix import Matrix
from prefspark.blocks.packing import pack
from prefspark.kernels.arrays import entry_rows, stack
from prefspark.kernels.least_squares import Loss
from prefspark.models.als import fold_in, tally
from prefspark.models.base import Algorithm, Context, not_negative, positive
from prefspark.models.scorers import Scorer

ENTRIES = pa.schema([("user", pa.int32()), ("item", pa.int32()), ("rating", pa.float32())])
ROWS_PER_BATCH = 500_000


@dataclass(frozen=True)
class MllibAls(Algorithm):
    """Parts hold item `factors`. MLlib multiplies `regularization` by each row's count."""

    factors: int = positive(64)
    iterations: int = positive(15)
    alpha: float = not_negative(8.0)
    regularization: float = positive(0.3)
    needs_spark: ClassVar[bool] = True

    def fit(self, signals: Matrix, context: Context) -> Blocks:
        from pyspark.ml.recommendation import ALS  # Slow to import, and needed only here.

        rows, layout = signals.rows, signals.layout
        assert isinstance(rows, SparkBlocks)
        tally(signals)  # Refuses a negative signal.

        def entries(number: int, own: list[Block]) -> Iterator[pa.RecordBatch]:
            matrix = own[0]["matrix"]
            users = entry_rows(matrix) + layout.user_bounds[number]
            table = pa.table([users, matrix.indices, matrix.data], schema=ENTRIES)
            yield from table.to_batches(ROWS_PER_BATCH)

        def densify(number: int, own: list[Block]) -> Sent:
            yield number, {"factors": own[0]["factors"].toarray()}

        # Each of MLlib's blocks is a task in each of its many stages.
        blocks = max(rows.workspace.cores, 4 * layout.count if layout.ratings > 2e6 else 1)
        als = ALS(
            rank=self.factors, maxIter=self.iterations, alpha=self.alpha, implicitPrefs=True,
            regParam=self.regularization, seed=context.seed,
            numUserBlocks=blocks, numItemBlocks=blocks,
        )  # fmt: skip
        with rows.workspace.checkpoints():
            fitted = als.fit(rows.workspace.save(None, rows.table(entries, ENTRIES)))
            cells = fitted.itemFactors.selectExpr("id", "posexplode(features) AS (column, value)")
            cells = cells.selectExpr("id AS user", "array(column) AS items", "value")
            shape = Layout(layout.item_bounds, (0, self.factors), 0)
            packed = pack(cells, {"factors": "value"}, shape, rows.block_mb, rows.workspace)
            return packed.join(densify).keep()

    def scorer(self, signals: csr_array, parts: list[Block]) -> Scorer:
        positives = signals.copy()
        positives.eliminate_zeros()  # MLlib does not count a signal of 0 as a positive.
        penalties = self.regularization * np.maximum(np.diff(positives.indptr), 1)
        items = stack([part["factors"] for part in parts])
        scorer = fold_in(positives, items, Loss(self.alpha), penalties)
        if positives.nnz < signals.nnz:
            scorer.explain = None  # Its rows would not line up with the user's history.
        return scorer
