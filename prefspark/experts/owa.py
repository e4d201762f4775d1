"""Positional scores, and their ordered weighted average as a grouped aggregate.

An unlisted item scores 0 and adds nothing in either order, so only listed entries are touched.
"""

from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from prefspark.experts.lists import placed, unfolded
from prefspark.experts.weights import Weighting

# Terms are added as whole numbers of this unit, so that row order cannot change a sum.
UNIT = 2.0**-60
DIGITS = 1e12  # Scores that agree to this many places are tied.


def rank_items(entries: DataFrame, weighting: Weighting) -> DataFrame:
    """topic, item_id, rank, score, experts (how many listed it) and contributions."""
    sizes = entries.groupBy("topic").agg(F.count_distinct("item_id").alias("n"))
    lists = _with_expert_weights(placed(entries, "expert"), weighting).join(sizes, "topic", "inner")
    scored = unfolded(lists, "topic", "expert", "weight", "n", "m")
    if weighting.order == "score":
        best_first = Window.partitionBy("topic", "item_id").orderBy("place", "expert")
        scored = scored.withColumn("k", F.row_number().over(best_first).cast("long"))
        k = F.col("k")
        scored = scored.withColumn("weight", weighting.mean_weight(k - 1, k, F.col("m")))
    scored = scored.selectExpr("*", "weight * (n - place + 1) / n AS contribution")
    items = scored.groupBy("topic", "item_id").agg(
        F.expr(
            f"rint(sum(bigint(contribution / {UNIT}d)) * {UNIT}d * {DIGITS}d) / {DIGITS}d"
        ).alias("score"),
        F.expr("sum(n - place + 1)").alias("points"),
        F.count("*").cast("int").alias("experts"),
        F.expr("sort_array(collect_list(struct(expert, place AS position, contribution)))").alias(
            "contributions"
        ),
    )
    best_first = Window.partitionBy("topic").orderBy(F.desc("score"), F.desc("points"), "item_id")
    rank = F.row_number().over(best_first).alias("rank")
    return items.select("topic", "item_id", rank, "score", "experts", "contributions")


def _with_expert_weights(lists: DataFrame, weighting: Weighting) -> DataFrame:
    """Adds m and each expert's weight. Experts of equal rank share theirs."""
    by_rank = Window.partitionBy("topic").orderBy("expert_rank")
    start, end = Window.unboundedPreceding, Window.unboundedFollowing
    counted = lists.withColumns(
        {
            "before": F.rank().over(by_rank).cast("long") - 1,
            "up_to": F.count("*").over(by_rank.rangeBetween(start, Window.currentRow)),
            "m": F.count("*").over(by_rank.rowsBetween(start, end)),
        }
    )
    weight = weighting.mean_weight(F.col("before"), F.col("up_to"), F.col("m"))
    return counted.withColumn("weight", weight).drop("before", "up_to")
