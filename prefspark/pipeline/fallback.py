"""Filling short and absent lists: from the user's topic's consensus first, then by popularity."""

from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from prefspark.errors import InputError
from prefspark.pipeline.prepare import Prepared
from prefspark.pipeline.rules import Rules
from prefspark.progress import log
from prefspark.tables.lookups import as_id


def fallback_rows(
    lists: DataFrame,
    prepared: Prepared,
    rules: Rules,
    n: int,
    picks: DataFrame | None,
    topic: str | None,
) -> DataFrame:
    """The rows to add to `lists`. `picks` is the consensus, and `topic` the default one."""
    short = _short_users(lists, prepared, rules, n, topic)
    popular = prepared.items.table.selectExpr(
        "'' AS topic", "item_id", "double(ratings) AS score", "-ratings AS rank"
    )
    offers = _offers(short.withColumn("topic", F.lit("")), popular, rules, "item_popularity")
    if picks is not None:
        picks = picks.withColumn("topic", F.col("topic").cast("string"))
        offers = offers.union(_offers(short, picks, rules, "consensus"))
    taken = lists.select("user_id", "item_id").union(
        prepared.preferences.select("user_id", "item_id")
    )
    if rules.exclude is not None:
        taken = taken.union(rules.exclude)
    # "consensus" sorts before "item_popularity".
    first_offer = F.min(F.struct("source", "place", "score")).alias("offer")
    in_turn = Window.partitionBy("user_id").orderBy("offer")
    return (
        offers.join(taken.join(short, "user_id", "left_semi"), ["user_id", "item_id"], "left_anti")
        .groupBy("user_id", "item_id", "listed")
        .agg(first_offer)
        .withColumn("rank", (F.col("listed") + F.row_number().over(in_turn)).cast("int"))
        .where(F.col("rank") <= n)
        .select("user_id", "item_id", "rank", "offer.score", "offer.source")
    )


def usable_picks(
    consensus: DataFrame, prepared: Prepared, rules: Rules, topic: str | None
) -> tuple[DataFrame, str | None]:
    """The consensus of the topics that users have, in the ratings' ids, and the default topic."""
    consensus = consensus.withColumn("topic", F.col("topic").cast("string"))
    topics = consensus.select("topic").distinct()
    some = [row.topic for row in topics.orderBy("topic").head(10)]
    if topic is None and len(some) == 1:
        topic = some[0]
    elif topic is not None and topics.where(F.col("topic") == topic).isEmpty():
        raise InputError(f"recommend.fallback_topic = {topic!r} is not a topic. Some are: {some}.")
    elif topic is None:
        log.info("Users without a topic get no consensus: set recommend.fallback_topic for that.")
    used = consensus.sparkSession.range(1).select(F.lit(topic).cast("string").alias("topic"))
    if rules.users is not None:
        used = used.union(rules.users.select("topic"))
    # Other topics may list things of another kind, whose ids need not fit the ratings'.
    item = as_id("item_id", dict(consensus.dtypes)["item_id"], prepared.items.id_type, "experts")
    picks = consensus.join(used.distinct().withColumn("is_used", F.lit(True)), "topic", "left")
    picks = picks.selectExpr("topic", f"if(is_used, {item}, NULL) AS item_id", "score", "rank")
    return picks.where("item_id IS NOT NULL"), topic


def _short_users(
    lists: DataFrame, prepared: Prepared, rules: Rules, n: int, topic: str | None
) -> DataFrame:
    """user_id, topic, how many rows are `listed`, and the `depth` that is sure to hold enough."""
    users = prepared.users.table.select(
        "user_id", "ratings", F.lit(None).cast("string").alias("topic")
    )
    if rules.users is not None:
        users = rules.users.join(users.drop("topic"), "user_id", "left")
    users = users.join(
        lists.groupBy("user_id").agg(F.count("*").alias("listed")), "user_id", "left"
    )
    depth = n + F.coalesce("ratings", F.lit(0))
    if rules.exclude is not None:
        users = users.join(rules.exclude.groupBy("user_id").count(), "user_id", "left")
        depth += F.coalesce("count", F.lit(0))
    return users.select(
        "user_id",
        F.coalesce("topic", F.lit(topic)).alias("topic"),
        F.coalesce("listed", F.lit(0)).alias("listed"),
        depth.alias("depth"),
    ).where(F.col("listed") < n)


def _offers(users: DataFrame, ranking: DataFrame, rules: Rules, source: str) -> DataFrame:
    """Each user beside the first `depth` allowed items of their topic's ranking."""
    in_order = Window.partitionBy("topic").orderBy("rank", "item_id")
    placed = rules.allowed(ranking).withColumn("place", F.row_number().over(in_order))
    return (
        users.withColumn("place", F.expr("explode(sequence(1, int(depth)))"))
        .join(placed, ["topic", "place"], "inner")
        .select("user_id", "item_id", "listed", "place", "score", F.lit(source).alias("source"))
    )
