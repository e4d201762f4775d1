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
from prefspark.models.knn import ItemKnn
from prefspark.models.model import Model, Recommender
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
    parts: SparkBlocks | DataFrame
    notes: tuple[str, ...] = ()
    if config.engine == "joins":
        knn, pairs = item_knn(model), prepared.numbered(prepared.preferences)
        parts = workspace.save(
            table, joins.neighbours(pairs, max(knn.neighbours, wanted), knn.shrinkage)
        )
        similar = parts.where(f"rank <= {wanted}") if wanted else None
    else:
        parts, neighbours = _fit(model, prepared.ratings(config), config, table)
        similar = _similar_rows(neighbours, layout.item_bounds) if neighbours else None
        if model.leaves_notes:
            notes = tuple(note["text"] for note in parts.part("note").collect())
    for note in notes:
        log.info("%s", note)
    if similar is not None:
        similar = items.decode(items.decode(similar), "similar_")
        similar = similar.select("item_id", "similar_item_id", "rank", "score")
    return Trained(name, model, parts, items, similar, notes)


def item_knn(model: Recommender) -> ItemKnn:
    """The settings of the one model that the joins engine accepts."""
    assert isinstance(model, Model)
    assert isinstance(model.algorithm, ItemKnn)
    return model.algorithm


def _fit(
    model: Recommender, ratings: Ratings, config: Config, table: str | None
) -> tuple[SparkBlocks, SparkBlocks | None]:
    """The model's parts, and the items' neighbours if wanted. kNN finds both in one search."""
    shared, wanted = context(config), config.recommend.similar
    shrinkage = getattr(getattr(model, "algorithm", None), "shrinkage", 0.0)

    def fit_whole(_: int, ratings: Ratings) -> Block:
        (part,) = model.fit(ratings, shared).collect()
        if not wanted:
            return part
        return part | {"similar": ratings.item_neighbours(wanted, shrinkage).collect()[0]}

    # One block iterates inside one task, where a step costs no Spark job.
    if ratings.layout.count == 1 and not model.needs_spark:
        parts = _stored(ratings.in_tasks(fit_whole), table)
        return parts, parts.part("similar") if wanted else None
    parts = _stored(model.fit(ratings, shared), table)
    return parts, _stored(ratings.item_neighbours(wanted, shrinkage), None) if wanted else None


def _stored(blocks: Blocks, table: str | None) -> SparkBlocks:
    assert isinstance(blocks, SparkBlocks)
    return blocks.store(table)


def _similar_rows(neighbours: SparkBlocks, bounds: tuple[int, ...]) -> DataFrame:
    def rows(number: int, own: list[Block]) -> Iterator[pa.RecordBatch]:
        matrix = own[0]["matrix"]
        items = entry_rows(matrix)
        ranks = np.arange(matrix.nnz) - matrix.indptr[items] + 1
        yield pa.record_batch([items + bounds[number], matrix.indices, ranks, matrix.data], SIMILAR)

    return neighbours.table(rows, SIMILAR)
