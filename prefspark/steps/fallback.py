"""Filling short and absent lists: from the user's topic's consensus first, then by popularity."""

from functools import reduce

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from prefspark.config.schema import Config, Source
from prefspark.errors import InputError
from prefspark.progress import log
from prefspark.spark.workspace import Workspace
from prefspark.steps.lists import Lister
from prefspark.steps.prepare import Prepared
from prefspark.steps.rules import Rules
from prefspark.tables import ids, matching
from prefspark.tables.columns import Wanted
from prefspark.tables.lookups import matched
from prefspark.tables.numbering import broadcast_if_small


def fallback_rows(
    lists: DataFrame,
    lister: Lister,
    picks: DataFrame | None,
    topic: str | None,
    workspace: Workspace,
) -> DataFrame:
    """The rows to add to `lists`. `picks` is the consensus, and `topic` the default one.

    Each user's offers and taken items are arrays in one row, which is far cheaper than a row each.
    """
    prepared, rules, n = lister.prepared, lister.rules, lister.n
    short = _short_users(lists, prepared, rules, n, topic)
    short, sizes = workspace.save_totalled(None, short, depth="max(depth)", users="count(*)")
    who = broadcast_if_small(short.select("user_id"), sizes["users"])
    popular = prepared.items.table.selectExpr("item_id", "double(ratings) AS popularity")
    popular, picks = rules.allowed(popular), None if picks is None else rules.allowed(picks)
    offers = _offers(short, sizes["depth"], popular, picks, rules)
    offers, offered = workspace.save_totalled(None, offers, items="sum(size(offers))")
    # This join comes last, so that no shuffle carries the whole ranking for each user.
    users = short.join(_taken(who, lists, prepared, rules), "user_id", "left").join(
        broadcast_if_small(offers, offered["items"]), "kind", "inner"
    )
    untaken = "array_except(slice(offers, 1, depth), coalesce(taken, array()))"
    fresh = f"slice({untaken}, 1, {n} - listed)"
    rows = users.selectExpr(
        "user_id", "topic", "listed", f"posexplode({fresh}) AS (place, item_id)"
    )
    used = popular.join(offers.selectExpr("explode(offers) AS item_id"), "item_id", "left_semi")
    rows = rows.join(broadcast_if_small(used, offered["items"]), "item_id", "left")
    if picks is None:
        rows = rows.withColumn("score", F.lit(None))
    else:
        best = picks.groupBy("topic", "item_id").agg(F.min_by("score", "rank").alias("score"))
        rows = rows.join(best, ["topic", "item_id"], "left")
    return rows.selectExpr(
        "user_id",
        "item_id",
        "int(listed + place + 1) AS rank",
        "coalesce(score, popularity) AS score",
        "if(score IS NULL, 'item_popularity', 'consensus') AS source",
    )


def _offers(
    short: DataFrame, depth: int, popular: DataFrame, picks: DataFrame | None, rules: Rules
) -> DataFrame:
    """For each `kind` of user, the array of `offers`: the picks, and then the most popular."""
    kinds = short.groupBy("kind", "topic", *rules.groups).agg(F.max("depth").alias("depth"))
    picked, liked, reach = "array()", "popular", "depth"
    if picks is not None:
        kinds = kinds.join(
            picks.groupBy("topic").agg(_in_order("rank").alias("picked")), "topic", "left"
        )
        picked = "coalesce(picked, array())"
    if rules.allow_groups:
        rated = rules.allow_groups.items.join(popular, "item_id", "left").withColumnRenamed(
            "group", "allow"
        )
        arrays = rated.groupBy("allow").agg(
            F.collect_list("item_id").alias("allowed"),
            _in_order("-popularity", "popularity IS NOT NULL").alias("own_popular"),
        )
        kinds, liked = kinds.join(arrays, "allow", "left"), "coalesce(own_popular, popular)"
        picked = f"coalesce(array_intersect({picked}, allowed), {picked})"
    denied = "array()"
    if rules.deny_groups:
        arrays = rules.deny_groups.items.groupBy(F.col("group").alias("deny")).agg(
            F.collect_list("item_id").alias("denied")
        )
        kinds, denied = kinds.join(arrays, "deny", "left"), "coalesce(denied, array())"
        depth += arrays.selectExpr("coalesce(max(size(denied)), 0)").collect()[0][0]
        reach = f"depth + size({denied})"
    best = popular.orderBy(F.desc("popularity"), "item_id").limit(depth)
    kinds = kinds.crossJoin(F.broadcast(best.agg(_in_order("-popularity").alias("popular"))))
    offers = f"array_except(concat({picked}, slice({liked}, 1, {reach})), {denied})"
    return kinds.selectExpr("kind", f"slice({offers}, 1, depth) AS offers")


def usable_picks(
    consensus: DataFrame, prepared: Prepared, rules: Rules, config: Config
) -> tuple[DataFrame, str | None]:
    """The consensus of the topics that users have, in the ratings' ids, and the default topic."""
    types, topic = dict(consensus.dtypes), config.recommend.fallback_topic
    consensus = consensus.withColumn("topic", F.expr(ids.as_text("topic", types["topic"])))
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
        own = rules.users.select("topic").where("topic IS NOT NULL")
        if not own.isEmpty():
            users = Wanted("recommend.users", config.recommend.users or Source(), ())
            matching.check_match(users, "topics", own, topics, matching.USERS, "the experts' lists")
        used = used.union(own)
    # Other topics may list things of another kind, whose ids need not fit the ratings'.
    picks = consensus.join(used.distinct().withColumn("is_used", F.lit(True)), "topic", "left")
    picks = picks.selectExpr("topic", "if(is_used, item_id, NULL) AS item_id", "score", "rank")
    experts = Wanted("experts", config.experts or Source(), ())
    picks = matched(experts, picks, {"item": (prepared.items.table, matching.EXPERTS)})
    return picks.where("item_id IS NOT NULL"), topic


def _short_users(
    lists: DataFrame, prepared: Prepared, rules: Rules, n: int, topic: str | None
) -> DataFrame:
    """user_id, topic, how many rows are `listed`, and the `depth` that is sure to hold enough.

    Users of one `kind` have the same topic, and the same group under each rule.
    """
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
    for name, groups in rules.groups.items():
        users = users.join(groups.members.withColumnRenamed("group", name), "user_id", "left")
    return (
        users.withColumn("topic", F.coalesce("topic", F.lit(topic)))
        .select(
            "user_id",
            "topic",
            *rules.groups,
            F.xxhash64(F.to_json(F.struct("topic", *rules.groups))).alias("kind"),
            F.coalesce("listed", F.lit(0)).cast("int").alias("listed"),
            depth.cast("int").alias("depth"),
        )
        .where(F.col("listed") < n)
    )


def _taken(users: DataFrame, lists: DataFrame, prepared: Prepared, rules: Rules) -> DataFrame:
    """For each of the users, the array of items that are listed, rated or excluded."""
    tables = [each for each in (lists, prepared.preferences, rules.exclude) if each is not None]
    pairs = reduce(DataFrame.union, (each.select("user_id", "item_id") for each in tables))
    own = pairs.join(users, "user_id", "left_semi")
    return own.groupBy("user_id").agg(F.collect_list("item_id").alias("taken"))


def _in_order(place: str, where: str = "true") -> Column:
    entries = f"collect_list(struct({place} AS place, item_id)) FILTER (WHERE {where})"
    return F.expr(f"sort_array({entries}).item_id")
