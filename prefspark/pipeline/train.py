"""Fitting a model, and finding similar items."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame

from prefspark.blocks.collection import Block, Blocks
from prefspark.blocks.distributed import SparkBlocks
from prefspark.config.recommenders import context, recommender
from prefspark.config.schema import Config
from prefspark.kernels.arrays import entry_rows
from prefspark.models.model import Recommender
from prefspark.models.ratings import Ratings
from prefspark.pipeline import joins
from prefspark.pipeline.prepare import Prepared
from prefspark.progress import log
from prefspark.spark.workspace import Workspace
from prefspark.tables.numbering import Numbers

SIMILAR = pa.schema(
    {"item": pa.int32(), "similar_item": pa.int32(), "rank": pa.int32(), "score": pa.float64()}
)


@dataclass(frozen=True)
class Trained:
    """`parts` are the model's blocks, or under the joins engine its table of neighbours."""

    name: str
    model: Recommender
    parts: SparkBlocks | DataFrame
    items: Numbers
    similar_items: DataFrame | None = None
    notes: tuple[str, ...] = ()


def train(
    prepared: Prepared, config: Config, workspace: Workspace, table: str | None = None
) -> Trained:
    name, layout, items = config.recommend.model, prepared.layout, prepared.items
    model, wanted = recommender(name, config), config.recommend.similar
    sizes = f"{layout.ratings:,} ratings by {layout.users:,} users of {layout.items:,} items"
    log.info("Fitting %s on %s; blocks on each side: %d", name, sizes, layout.count)
    knn = getattr(model, "algorithm", None)
    shrinkage = getattr(knn, "shrinkage", 0.0)
    parts: SparkBlocks | DataFrame
    notes: tuple[str, ...] = ()
    if config.engine == "joins":
        pairs, k = prepared.numbered(prepared.preferences), getattr(knn, "neighbours", 0)
        parts = workspace.save(table, joins.neighbours(pairs, max(k, wanted), shrinkage))
        similar = parts.where(f"rank <= {wanted}")
    else:
        parts, neighbours = _fit(model, prepared.ratings(config), config, shrinkage, table)
        similar = _similar_rows(neighbours, layout.item_bounds)
        if model.leaves_notes:
            notes = tuple(note["text"] for note in parts.part("note").collect())
    for note in notes:
        log.info("%s", note)
    similar = items.decode(items.decode(similar), "similar_")
    similar = similar.select("item_id", "similar_item_id", "rank", "score")
    return Trained(name, model, parts, items, similar if wanted else None, notes)


def _fit(
    model: Recommender, ratings: Ratings, config: Config, shrinkage: float, table: str | None
) -> tuple[SparkBlocks, SparkBlocks]:
    """The model's parts, and the items' neighbours. kNN finds both in one search."""
    shared, wanted = context(config), config.recommend.similar

    def fit(ratings: Ratings) -> tuple[Blocks, Blocks]:
        parts = model.fit(ratings, shared)
        return parts, ratings.item_neighbours(wanted, shrinkage) if wanted else parts

    def fit_whole(_: int, ratings: Ratings) -> Block:
        parts, neighbours = fit(ratings)
        return parts.collect()[0] | ({"similar": neighbours.collect()[0]} if wanted else {})

    # One block iterates inside one task, where a step costs no Spark job.
    is_whole = ratings.layout.count == 1 and not model.needs_spark
    parts, neighbours = (
        (ratings.in_tasks(fit_whole), ratings.histories) if is_whole else fit(ratings)
    )
    assert isinstance(parts, SparkBlocks)
    assert isinstance(neighbours, SparkBlocks)
    parts = parts.store(table)
    return parts, parts.part("similar") if is_whole else neighbours.store(None)


def _similar_rows(neighbours: SparkBlocks, bounds: tuple[int, ...]) -> DataFrame:
    def rows(number: int, own: list[Block]) -> Iterator[pa.RecordBatch]:
        matrix = own[0]["matrix"]
        items = entry_rows(matrix)
        ranks = np.arange(matrix.nnz) - matrix.indptr[items] + 1
        yield pa.record_batch([items + bounds[number], matrix.indices, ranks, matrix.data], SIMILAR)

    return neighbours.table(rows, SIMILAR)
