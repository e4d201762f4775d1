"""Each item's nearest neighbours, as a table."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame

from prefspark.blocks.collection import Block, Blocks
from prefspark.blocks.spark.distributed import SparkBlocks
from prefspark.config.schema import Config
from prefspark.kernels.arrays import entry_rows
from prefspark.models.model import Recommender
from prefspark.spark.workspace import Workspace
from prefspark.steps import joins
from prefspark.steps.prepare import Prepared
from prefspark.steps.rules import Rules
from prefspark.tables.numbering import Numbers

SIMILAR_ITEMS = "similar_items"
PAIRS = pa.schema(
    {"item": pa.int32(), "similar_item": pa.int32(), "rank": pa.int32(), "score": pa.float64()}
)


def save_ruled(
    model: Recommender,
    trained_on: Prepared,
    rules: Rules,
    config: Config,
    workspace: Workspace,
    name: str | None,
) -> tuple[DataFrame, int]:
    """A search among the allowed items. Those that are not allowed still get their own rows."""
    k, shrinkage, items = config.recommend.similar, shrinkage_of(model), trained_on.items
    if config.engine == "joins":
        pairs = joins.neighbours(trained_on.pairs(), k, shrinkage, rules.allowed(items.table))
    else:
        signals = trained_on.ratings(config).signal("binary")
        neighbours = signals.search_neighbours(k, shrinkage, rules.allowed_numbers(items))
        pairs = similar_pairs(neighbours, trained_on.layout.item_bounds)
    return workspace.save_counted(name, with_item_ids(pairs, items))


def shrinkage_of(model: Recommender) -> float:
    return getattr(getattr(model, "algorithm", None), "shrinkage", 0.0)


def similar_pairs(neighbours: Blocks, bounds: tuple[int, ...]) -> DataFrame:
    """The same rows of item numbers as the joins engine makes."""

    def rows(number: int, own: list[Block]) -> Iterator[pa.RecordBatch]:
        matrix = own[0]["matrix"]
        items = entry_rows(matrix)
        ranks = np.arange(matrix.nnz) - matrix.indptr[items] + 1
        yield pa.record_batch([items + bounds[number], matrix.indices, ranks, matrix.data], PAIRS)

    assert isinstance(neighbours, SparkBlocks)
    return neighbours.table(rows, PAIRS)


def with_item_ids(pairs: DataFrame, items: Numbers) -> DataFrame:
    named = items.decode(items.decode(pairs), "similar_")
    return named.select("item_id", "similar_item_id", "rank", "score")
