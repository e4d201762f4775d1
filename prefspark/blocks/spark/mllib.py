"""MLlib's ALS, from blocks of signals to blocks of item factors."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa
from pyspark.ml.recommendation import ALS

from prefspark.blocks.collection import Block, Blocks
from prefspark.blocks.layout import Layout
from prefspark.blocks.matrix import Matrix
from prefspark.blocks.spark.distributed import SparkBlocks
from prefspark.blocks.spark.packing import pack
from prefspark.kernels.arrays import entry_rows

ENTRIES = pa.schema([("user", pa.int32()), ("item", pa.int32()), ("rating", pa.float32())])
ROWS_PER_BATCH = 500_000


def item_factors(signals: Matrix, rank: int, **settings: Any) -> Blocks:
    """`settings` are those of MLlib's estimator."""
    rows, layout = signals.rows, signals.layout
    assert isinstance(rows, SparkBlocks), "Its caller must declare `needs_spark`."

    def entries(number: int, own: list[Block]) -> Iterator[pa.RecordBatch]:
        matrix = own[0]["matrix"]
        users = entry_rows(matrix) + layout.user_bounds[number]
        table = pa.table([users, matrix.indices, matrix.data], schema=ENTRIES)
        yield from table.to_batches(ROWS_PER_BATCH)

    # Each of MLlib's blocks is a task in each of its many stages.
    blocks = max(rows.workspace.cores, 4 * layout.count if layout.ratings > 2e6 else 1)
    als = ALS(rank=rank, numUserBlocks=blocks, numItemBlocks=blocks, **settings)
    with rows.workspace.checkpoints():
        fitted = als.fit(rows.workspace.save(None, rows.table(entries, ENTRIES)))
        cells = fitted.itemFactors.selectExpr("id", "posexplode(features) AS (column, value)")
        cells = cells.selectExpr("id AS user", "array(column) AS items", "value")
        shape = Layout(layout.item_bounds, (0, rank), 0)
        packed = pack(cells, {"factors": "value"}, shape, rows.block_mb, rows.workspace)
        return packed.map(lambda block: {"factors": block["factors"].toarray()}).keep()
