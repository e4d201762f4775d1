"""How close a consensus comes to judges' reference rankings."""

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from prefspark.experts.lists import placed, unfolded
from prefspark.spark.failures import refuse_sql
from prefspark.tables import ids

METRICS = ("precision", "fpr", "fnr", "mean_precision", "map", "mrr", "mae", "rmse", "msrcc")


def measure(consensus: DataFrame, reference: DataFrame, cutoff: int) -> dict[str, float]:
    """Each metric, averaged over a topic's judges and then over topics."""
    types, given = dict(consensus.dtypes), dict(reference.dtypes)
    keys = [
        f"{ids.in_type(key, given[key], types[key], 'consensus.reference')} AS {key}"
        for key in ("topic", "item_id")
    ]
    judged = reference.selectExpr(*keys, "expert", "expert_rank", "position")
    lengths = consensus.groupBy("topic").agg(F.count("*").alias("length"))
    unknown = refuse_sql("'consensus.reference has topic ', string(topic), ', and no expert has.'")
    # i is the judge's place for an item and v the consensus's.
    pairs = (
        unfolded(placed(judged, "judge"), "topic", "expert")
        .join(consensus.select("topic", "item_id", "rank"), ["topic", "item_id"], "left")
        .join(lengths, "topic", "left")
        .selectExpr(
            "topic", "expert", "length", "place AS i",
            f"double(coalesce(rank, length + 1, {unknown})) AS v",
            f"if(place <= {cutoff} AND rank <= {cutoff}, rank, NULL) AS hit",
        )
    )  # fmt: skip
    precisions = "transform(sort_array(collect_list(hit)), (rank, at) -> (at + 1) / rank)"
    wanted = f"count_if(i <= {cutoff})"
    reachable = f"greatest(least({wanted}, {cutoff}), 1)"
    formulas = {
        "precision": f"count(hit) / {cutoff}",
        "fpr": f"(least(max(length), {cutoff}) - count(hit)) / {cutoff}",
        "fnr": f"({wanted} - count(hit)) / {cutoff}",
        "map": f"aggregate({precisions}, 0d, (a, b) -> a + b) / {reachable}",
        "mrr": "1 / min(struct(i, v)).v",
        "mae": "avg(abs(v - i))",
        "rmse": "sqrt(avg(pow(v - i, 2)))",
        "msrcc": "if(max(v) = 1, 1, 1 - avg(pow(v - i, 2)) / (pow(max(v), 2) - 1))",
    }
    judges = pairs.groupBy("topic", "expert").agg(
        *(F.expr(formula).alias(name) for name, formula in formulas.items())
    )
    topics = judges.groupBy("topic").agg(
        F.count("*").alias("judges"), *(F.avg(name).alias(name) for name in formulas)
    )
    (means,) = topics.selectExpr(
        "sum(precision * judges) / sum(judges) AS mean_precision",
        *(f"avg({name}) AS {name}" for name in formulas),
    ).collect()
    return {name: means[name] for name in METRICS}
