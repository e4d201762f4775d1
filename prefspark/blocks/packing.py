"""A table of numbered (user, item) pairs, packed into one sparse block for each range of users."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql import DataFrame
from pyspark.sql.pandas.types import from_arrow_schema
from scipy.sparse import csr_array

from prefspark.blocks import codec
from prefspark.blocks.collection import Block, Sent
from prefspark.blocks.distributed import SparkBlocks
from prefspark.blocks.layout import Layout
from prefspark.kernels.arrays import with_values
from prefspark.spark.workspace import Workspace

ROWS_PER_FRAGMENT = 2_000_000


def pack(
    pairs: DataFrame, values: dict[str, str], layout: Layout, block_mb: float, workspace: Workspace
) -> SparkBlocks:
    """Blocks with `first`, their first user, and a matrix for each name -> SQL in `values`.

    `pairs` has `user` and `item`, each pair once. The first value becomes a sparse matrix, and
    the others arrays in its order.
    """
    names = list(values)

    def cut(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[int, int, Block]]:
        context = TaskContext.get()
        assert context is not None
        for serial, table in enumerate(_tables(batches)):
            columns = {name: table[name].to_numpy() for name in table.column_names}
            owner = np.searchsorted(layout.user_bounds, columns["pair"] >> 32, side="right") - 1
            order = np.argsort(owner.astype(np.uint16), kind="stable")
            ends = np.cumsum(np.bincount(owner, minlength=layout.count))
            for number, rows in enumerate(np.split(order, ends[:-1])):
                fragment = {name: column[rows] for name, column in columns.items()}
                yield number, context.partitionId() << 16 | serial, fragment

    def assemble(number: int, fragments: list[Block]) -> Sent:
        pair, *columns = (
            np.concatenate([fragment[name] for fragment in fragments]) for name in ("pair", *names)
        )
        first, last = layout.user_bounds[number : number + 2]
        where = ((pair >> 32) - first).astype(np.int32), pair.astype(np.int32)
        places = np.arange(len(pair), dtype=np.int32)
        order = csr_array((places, where), shape=(last - first, layout.items))
        block = {name: column[order.data] for name, column in zip(names, columns, strict=True)}
        yield number, block | {"first": first, names[0]: with_values(order, block[names[0]])}

    # Spark converts to Arrow cell by cell, so two numbers travel in one.
    narrow = pairs.selectExpr(
        "shiftleft(bigint(user), 32) + item AS pair",
        *(f"{sql} AS {name}" for name, sql in values.items()),
    )
    fragments = narrow.mapInArrow(
        lambda batches: codec.encode(cut(batches)), from_arrow_schema(codec.SCHEMA)
    )
    return SparkBlocks(fragments, layout.count, block_mb, workspace).join(assemble)


def _tables(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    waiting, rows = [], 0
    for batch in batches:
        waiting.append(batch)
        rows += len(batch)
        if rows >= ROWS_PER_FRAGMENT:
            yield pa.Table.from_batches(waiting)
            waiting, rows = [], 0
    if waiting:
        yield pa.Table.from_batches(waiting)
