"""`pref_item_knn` in plain rating-level joins, for executors that have no Python packages.

This is a deliberate second implementation. It rounds weights and scores to single
precision where the kernels do, so that both engines break ties alike.
"""

from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F


def neighbours(
    pairs: DataFrame, k: int, shrinkage: float, allowed: DataFrame | None = None
) -> DataFrame:
    """item, similar_item, rank and score: each item's k best cosines with `allowed` items."""
    rated = pairs.select("user", "item")
    counts = rated.groupBy("item").agg(F.count("*").alias("raters"))
    candidates = (
        rated if allowed is None else rated.join(allowed, "item", "left_semi").select(rated.columns)
    )
    cosines = (
        rated.join(candidates.toDF("user", "similar_item"), "user", "inner")
        .where("item != similar_item")
        .groupBy("item", "similar_item")
        .agg(F.count("*").alias("shared"))
        .join(counts, "item", "inner")
        .join(counts.toDF("similar_item", "their_raters"), "similar_item", "inner")
    )
    cosine = F.col("shared") / (F.sqrt("raters") * F.sqrt("their_raters") + shrinkage)
    return _best(cosines.withColumn("score", cosine), "item", "similar_item", k)


def scores(pairs: DataFrame, neighbours: DataFrame, k: int) -> DataFrame:
    """user, item and score for every unseen item that has a neighbour among the user's."""
    signals = pairs.selectExpr("user", "item AS similar_item", "float(preference) AS preference")
    return (
        signals.join(neighbours.where(F.col("rank") <= k), "similar_item", "inner")
        .groupBy("user", "item")
        .agg(F.sum(F.col("score") * F.col("preference")).alias("score"))
        .where("score != 0")
        .join(pairs, ["user", "item"], "left_anti")
    )


def top_lists(scores: DataFrame, n: int) -> DataFrame:
    return _best(scores, "user", "item", n)


def _best(frame: DataFrame, owner: str, candidate: str, count: int) -> DataFrame:
    best_first = Window.partitionBy(owner).orderBy(F.desc("score"), candidate)
    return (
        frame.withColumn("score", F.col("score").cast("float").cast("double"))
        .withColumn("rank", F.row_number().over(best_first))
        .where(F.col("rank") <= count)
        .select(owner, candidate, "rank", "score")
    )
