"""From checked ratings to preferences, numbers and blocks."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from prefspark.blocks.distributed import SparkBlocks
from prefspark.blocks.layout import Layout, block_count
from prefspark.blocks.packing import pack
from prefspark.config.schema import Config
from prefspark.models.ratings import Ratings
from prefspark.spark.workspace import Workspace
from prefspark.tables.lookups import as_id
from prefspark.tables.numbering import Numbers, number

USER_NUMBERS, ITEM_NUMBERS, RATING_BLOCKS = "user_numbers", "item_numbers", "rating_blocks"


@dataclass(frozen=True)
class Prepared:
    """`histories` is None under the joins engine, which needs no blocks."""

    preferences: DataFrame
    users: Numbers
    items: Numbers
    layout: Layout
    histories: SparkBlocks | None

    def ratings(self, config: Config) -> Ratings:
        assert self.histories is not None
        weights = config.preference.alpha, config.preference.beta
        return Ratings(self.histories, self.layout, weights)

    def numbered(self, frame: DataFrame) -> DataFrame:
        return self.users.encode(self.items.encode(frame))

    def with_ids(self, frame: DataFrame) -> DataFrame:
        return self.users.decode(self.items.decode(frame))


def index(
    preferences: DataFrame,
    config: Config,
    workspace: Workspace,
    known_items: Numbers | None = None,
    is_stored: bool = False,
) -> Prepared:
    """Number the ids and pack the blocks. With a saved model's items, others are left out."""

    def name(table: str) -> str | None:
        return table if is_stored else None

    if known_items and (given := dict(preferences.dtypes)["item_id"]) != known_items.id_type:
        item_id = as_id("item_id", given, known_items.id_type, "The new ratings")
        preferences = preferences.withColumn("item_id", F.expr(item_id))
    with ThreadPoolExecutor(1) as pool:  # Each ends in a single task, so they overlap well.
        numbering = pool.submit(number, preferences, "user", workspace, name(USER_NUMBERS))
        items = known_items or number(preferences, "item", workspace, name(ITEM_NUMBERS))
        users = numbering.result()
    blocks = block_count(users.ratings, max(users.count, items.count), config.block_mb)
    layout = Layout(users.bounds(blocks), items.bounds(blocks), users.ratings)
    if config.engine == "joins":
        return Prepared(preferences, users, items, layout, None)
    pairs = users.encode(items.encode(preferences))
    if config.ratings.unrated_value is not None:
        is_unrated = F.col("rating") == config.ratings.unrated_value
        pairs = pairs.withColumn(
            "rating", F.when(is_unrated, float("nan")).otherwise(F.col("rating"))
        )
    values = {"ratings": "float(rating)", "preferences": "float(preference)"}
    histories = pack(pairs, values, layout, config.block_mb, workspace).keep(name(RATING_BLOCKS))
    return Prepared(preferences, users, items, layout, histories)
