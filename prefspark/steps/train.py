"""Fitting a model under either engine, and saving it with its similar items."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from pyspark.sql import DataFrame

from prefspark.blocks.collection import Block, Blocks
from prefspark.blocks.spark.distributed import SparkBlocks
from prefspark.config.recommenders import context, for_joins, recommender
from prefspark.config.schema import Config
from prefspark.models.model import Recommender
from prefspark.models.ratings import Ratings
from prefspark.progress import log
from prefspark.spark.workspace import Workspace
from prefspark.steps import joins
from prefspark.steps.prepare import Prepared
from prefspark.steps.similar_items import (
    SIMILAR_ITEMS,
    shrinkage_of,
    similar_pairs,
    with_item_ids,
)
from prefspark.tables.numbering import Numbers

MODEL = "model"


@dataclass(frozen=True)
class Trained:
    """`parts` are the model's blocks, or under the joins engine its table of neighbours."""

    name: str
    model: Recommender
    parts: SparkBlocks | DataFrame
    items: Numbers
    similar_items: DataFrame | None = None
    similar_rows: int = 0
    notes: tuple[str, ...] = ()
    # Rules apply before the cut, so under them the search for similar items is `recommend`'s.
    similar_left_to_recommend: bool = False
    retired_items: DataFrame | None = None  # Those of a saved model that no input can name.


def train(
    prepared: Prepared, config: Config, workspace: Workspace, is_stored: bool = False
) -> Trained:
    name, layout, items = config.recommend.model, prepared.layout, prepared.items
    model, is_left = recommender(name, config), is_stored and config.recommend.has_item_rules
    wanted = 0 if is_left else config.recommend.similar
    model_table, similar_table = (MODEL, SIMILAR_ITEMS) if is_stored else (None, None)
    sizes = f"{layout.ratings:,} ratings by {layout.users:,} users of {layout.items:,} items"
    log.info("Fitting %s on %s; blocks on each side: %d", name, sizes, layout.count)

    def save_similar(pairs: DataFrame | None) -> tuple[DataFrame | None, int]:
        if pairs is None:
            return None, 0
        return workspace.save_counted(similar_table, with_item_ids(pairs, items))

    if config.engine == "joins":
        knn, pairs = for_joins(model), prepared.pairs()
        best = joins.neighbours(pairs, max(knn.neighbours, wanted), knn.shrinkage)
        best = workspace.save(model_table, best)
        similar = save_similar(best.where(f"rank <= {wanted}") if wanted else None)
        return Trained(name, model, best, items, *similar, (), is_left)
    fitted, neighbours = _fit(model, prepared.ratings(config), wanted, config)
    assert isinstance(fitted, SparkBlocks)
    with ThreadPoolExecutor(1) as pool:  # Either table alone would leave cores idle.
        storing = workspace.start(pool, fitted.store, model_table)
        found = similar_pairs(neighbours, layout.item_bounds) if neighbours else None
        similar = save_similar(found)
    parts = storing.result()
    notes = [note["text"] for note in parts.part("note").collect()] if model.leaves_notes else []
    for note in notes:
        log.info("%s", note)
    return Trained(name, model, parts, items, *similar, tuple(notes), is_left)


def _fit(
    model: Recommender, ratings: Ratings, wanted: int, config: Config
) -> tuple[Blocks, Blocks | None]:
    """The model's parts, and `wanted` neighbours of each item. kNN finds both in one search."""
    shared = context(config)
    shrinkage = shrinkage_of(model)

    def fit(ratings: Ratings) -> tuple[Blocks, Blocks | None]:
        parts = model.fit(ratings, shared)
        return parts, ratings.item_neighbours(wanted, shrinkage) if wanted else None

    def fit_whole(_: int, ratings: Ratings) -> Block:
        parts, neighbours = fit(ratings)
        similar = {"similar": neighbours.collect()[0]} if neighbours else {}
        return {"parts": parts.collect()[0]} | similar

    if ratings.layout.count > 1 or model.needs_spark:
        return fit(ratings)
    # One block iterates inside one task, where a step costs no Spark job.
    whole = ratings.in_tasks(fit_whole)
    if not wanted:
        return whole.part("parts"), None
    whole = whole.keep()
    return whole.part("parts"), whole.part("similar")
