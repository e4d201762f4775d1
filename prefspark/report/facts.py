"""Small summaries of a step's tables, kept in run.json so that the page needs no Spark."""

from collections import defaultdict
from typing import Any

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from prefspark.runs.stored import id_text
from prefspark.tables.ids import as_text

Facts = dict[str, Any]
SAMPLE_REASONS = 2
SHOWN_RANKS = 10
SHOWN_TOPICS = 6
SHOWN_BOTS = 10
RATING_BUCKETS = 20
HISTORY_STEP = 3  # Each band of history lengths is this many times the last.


def data_profile(levels: DataFrame, items: DataFrame, scale: tuple[float, float]) -> Facts:
    """How ratings spread over the scale, and over each tenth of the catalogue."""
    lowest, highest = scale
    share = (F.col("rating") - lowest) / ((highest - lowest) or 1)
    bucket = F.least(F.floor(share * RATING_BUCKETS), F.lit(RATING_BUCKETS - 1))
    columns = (
        F.min("rating").alias("low"),
        F.max("rating").alias("high"),
        F.sum(F.size("items")).alias("rows"),
    )
    spread = levels.groupBy(bucket.alias("key")).agg(*columns)
    tail = items.groupBy("ratings").count().selectExpr("ratings", "NULL", "NULL", "count")
    rows = sorted(spread.union(tail).collect(), key=lambda row: row.key)
    counts = np.array([(row.key, row.rows) for row in rows if row.low is None])[::-1]
    items_up_to, ratings_up_to = (
        np.append(0, each.cumsum()) for each in (counts[:, 1], counts.prod(1))
    )
    tenths = np.interp(np.linspace(0, items_up_to[-1], 11), items_up_to, ratings_up_to)
    return {
        "spread": [
            [f"{row.low:.3g}" + (f" to {row.high:.3g}" if row.high > row.low else ""), row.rows]
            for row in rows
            if row.low is not None
        ],
        "tenths": (np.diff(tenths) / tenths[-1]).round(4).tolist(),
    }


def sample_lists(frame: DataFrame, count: int, titles: DataFrame | None) -> Facts:
    """From a few users' lists, or their reasons."""
    rows = [row.asDict() for row in frame.where(F.col("rank") <= SHOWN_RANKS).collect()]
    names = _names([row.get(key) for row in rows for key in ("item_id", "because_item_id")], titles)
    lists: dict[str, dict[int, Facts]] = defaultdict(dict)
    for row in sorted(
        rows, key=lambda row: (row["user_id"], row["rank"], -row.get("contribution", 0))
    ):
        blank = {"item": names[row["item_id"]], "score": row["score"], "because": []}
        entry = lists[id_text(row["user_id"])].setdefault(row["rank"], blank)
        if row.get("because_item_id") is not None:
            entry["because"].append(names[row["because_item_id"]])
    return {
        "samples": {user: list(entries.values()) for user, entries in list(lists.items())[:count]}
    }


def bots_note(bots: DataFrame, limit: int) -> str:
    count, largest = bots.count(), bots.orderBy(F.desc("ratings"), "user_id").head(SHOWN_BOTS)
    named = ", ".join(f"{row.user_id} ({row.ratings:,} items)" for row in largest)
    others = f" and {count - len(largest):,} more" if count > len(largest) else ""
    return (
        f"Taken for bots, with over {limit:,} items each: user {named}{others}. They get lists, "
        "but no model learns from them. ratings.max_user_items sets the limit."
    )


def consensus_tops(consensus: DataFrame, titles: DataFrame | None) -> Facts:
    tops = consensus.where(F.col("rank") <= SHOWN_RANKS).drop("contributions")
    rows = tops.orderBy("topic", "rank").head(SHOWN_RANKS * SHOWN_TOPICS)
    names, topics = _names([row.item_id for row in rows], titles), defaultdict(list)
    for row in rows:
        entry = {"item": names[row.item_id], "score": row.score, "experts": row.experts}
        topics[str(row.topic)].append(entry)
    return {"topics": dict(list(topics.items())[:SHOWN_TOPICS])}


def by_history(user_metrics: DataFrame, like: Facts, cutoff: int) -> Facts:
    """Mean NDCG by model and by the length of the user's history, for the experiment of `like`."""
    band = F.floor(F.log(float(HISTORY_STEP), F.col("history") + 0.5)).alias("band")
    rows = (
        user_metrics.where(
            (F.col("split") == like["split"]) & (F.col("candidates") == like["candidates"])
        )
        .where(F.col("cutoff") == cutoff)
        .groupBy("model", band)
        .agg(F.avg("ndcg").alias("ndcg"), F.count("*").alias("cases"))
        .collect()
    )
    return {
        "by_history": [
            {"model": row.model, "band": _band(row.band), "ndcg": row.ndcg, "cases": row.cases}
            for row in sorted(rows, key=lambda row: (row.band, row.model))
        ]
    }


def _band(power: int) -> str:
    return f"{HISTORY_STEP**power}-{HISTORY_STEP ** (power + 1) - 1}" if power >= 0 else "0"


def _names(ids: list[Any], titles: DataFrame | None) -> dict[Any, str]:
    texts = {each: id_text(each) for each in ids if each is not None}
    known: dict[str, str] = {}
    if titles is not None and texts:
        named = titles.select(
            F.expr(as_text("item_id", dict(titles.dtypes)["item_id"])).alias("item_id"), "title"
        )
        known = dict(named.where(F.col("item_id").isin(*texts.values())).collect())
    return {each: known.get(text) or text for each, text in texts.items()}
