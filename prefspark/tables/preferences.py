"""One rating for each (user, item), and its Borda preference score by window functions.

A user's equal ratings get equal scores, so they are kept together as a *level*: one row with
user_id, rating, preference and the array of its `items`. Windows then run over a few levels for
each user, not over every rating.
"""

from collections.abc import Callable
from typing import NamedTuple

from pyspark.sql import Column, DataFrame, Observation, Window
from pyspark.sql import functions as F

from prefspark.config.schema import Config
from prefspark.kernels.borda import UNRATED, borda
from prefspark.spark.settings import partitions_for
from prefspark.spark.workspace import Workspace, observed


class Scored(NamedTuple):
    levels: DataFrame
    has_repeats: bool = False  # Whether some pair may have had several rows.
    lowest: float = 0
    highest: float = 0


def score_levels(
    read: Callable[[], DataFrame], estimated_rows: int, config: Config, workspace: Workspace
) -> Scored:
    """The levels of checked rows. They are those of the last call to `read`."""
    partitions = partitions_for(estimated_rows, workspace.cores)

    def attempt(is_merged: bool) -> Scored:
        rows, observation = read().repartition(partitions, "user_id"), Observation()
        rows = merge_duplicates(rows, config.ratings.unrated_value) if is_merged else rows
        users = _scored_users(rows, config).observe(
            observation,
            F.max(F.lit(True) if is_merged else _has_repeats()).alias("has_repeats"),
            F.expr("min(array_min(levels.rating)) AS lowest"),
            F.expr("max(array_max(levels.rating)) AS highest"),
        )
        levels = workspace.save(None, users.selectExpr("user_id", "inline(levels)"))
        return Scored(levels, **observed(observation))

    # Merging costs more than scoring, and most tables have nothing to merge. So score first,
    # look for repeats in passing, and start again only if there are some. Clicks always repeat.
    first = attempt(is_merged=config.ratings.implicit)
    return attempt(is_merged=True) if first.has_repeats and not config.ratings.implicit else first


def to_preferences(levels: DataFrame) -> DataFrame:
    return levels.selectExpr("user_id", "explode(items) AS item_id", "rating", "preference")


def to_levels(preferences: DataFrame) -> DataFrame:
    shared = preferences.groupBy("user_id", "rating", "preference")
    return shared.agg(F.collect_list("item_id").alias("items"))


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
    """A row for each user, with the array of their `levels`."""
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
