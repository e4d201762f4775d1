"""One rating for each (user, item), and its Borda preference score by window functions."""

from pyspark.sql import Column, DataFrame, Observation, Window
from pyspark.sql import functions as F

from prefspark.config.schema import Config
from prefspark.kernels.borda import UNRATED, borda
from prefspark.spark.settings import partitions_for
from prefspark.spark.workspace import Workspace


def save_preferences(
    rows: DataFrame, count: int, config: Config, workspace: Workspace, name: str | None = None
) -> DataFrame:
    """user_id, item_id, rating and preference, from `count` checked rows."""
    partitions = partitions_for(count, workspace.cores)
    rows = rows.repartition(partitions, "user_id")
    # Merging costs more than scoring, and most tables have nothing to merge. So score first,
    # look for repeats in passing, and start again only if there are some. Clicks always repeat.
    if not config.ratings.implicit:
        repeats = Observation()
        users = _scored_users(rows, config).observe(repeats, F.max(_has_repeats()).alias("any"))
        preferences = workspace.save(name, _one_row_each(users))
        if not repeats.get["any"]:
            return preferences
    merged = merge_duplicates(rows, config.ratings.unrated_value)
    return workspace.save(name, _one_row_each(_scored_users(merged, config)))


def merge_duplicates(rows: DataFrame, unrated_value: float | None) -> DataFrame:
    """The latest rating counts, and equally late ones are averaged. "Seen" yields to a rating."""
    latest_first = Window.partitionBy("user_id", "item_id").orderBy(
        is_rated(unrated_value).desc(), F.col("time").desc_nulls_last()
    )
    # Rounding hides the order in which a mean was added up.
    mean = F.expr("if(min(rating) = max(rating), min(rating), round(avg(rating), 9))")
    return (
        rows.withColumn("lateness", F.rank().over(latest_first))
        .where("lateness = 1")
        .groupBy("user_id", "item_id")
        .agg(mean.alias("rating"))
    )


def is_rated(unrated_value: float | None) -> Column:
    return ~F.col("rating").eqNullSafe(F.lit(unrated_value))


def _scored_users(rows: DataFrame, config: Config) -> DataFrame:
    """A row for each user, with their `levels`: each rating value, its score and its items.

    Equal ratings get equal scores, so the windows run over a few levels, not over every rating.
    """
    rated = is_rated(config.ratings.unrated_value)
    user = Window.partitionBy("user_id").orderBy("rating")
    equal = F.when(rated, F.size("items")).otherwise(0)
    up_to = F.sum(equal).over(user.rowsBetween(Window.unboundedPreceding, Window.currentRow))
    total = F.sum(equal).over(
        user.rowsBetween(Window.unboundedPreceding, Window.unboundedFollowing)
    )
    score = borda(up_to - equal, equal, total, config.preference.alpha, config.preference.beta)
    return (
        rows.groupBy("user_id", "rating")
        .agg(F.collect_list("item_id").alias("items"))
        .withColumn("preference", F.when(rated, score).otherwise(UNRATED))
        .groupBy("user_id")
        .agg(F.collect_list(F.struct("rating", "preference", "items")).alias("levels"))
    )


def _has_repeats() -> Column:
    return F.expr("size(array_distinct(flatten(levels.items))) < size(flatten(levels.items))")


def _one_row_each(users: DataFrame) -> DataFrame:
    levels = users.selectExpr("user_id", "inline(levels)")
    return levels.selectExpr("user_id", "explode(items) AS item_id", "rating", "preference")
