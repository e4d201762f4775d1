"""A full list for every wanted user."""

from collections import Counter
from dataclasses import dataclass

from pyspark.sql import DataFrame, Observation
from pyspark.sql import functions as F

from prefspark.config.schema import Config
from prefspark.pipeline.fallback import fallback_rows, usable_picks
from prefspark.pipeline.lists import Lister
from prefspark.spark.workspace import Workspace

RECOMMENDATIONS = "recommendations"


@dataclass(frozen=True)
class Recommended:
    table: DataFrame
    users: int
    rows: int
    fallback_rows: int


def recommend(
    lister: Lister, consensus: DataFrame | None, config: Config, workspace: Workspace
) -> Recommended:
    prepared, rules, topic = lister.prepared, lister.rules, config.recommend.fallback_topic
    picks = None
    if consensus is not None:
        picks, topic = usable_picks(consensus, prepared, rules, topic)
    own, added = Observation(), Observation()
    sizes = F.count("*").alias("rows"), F.count_if(F.col("rank") == 1).alias("users")
    table = workspace.save(RECOMMENDATIONS, lister.lists().observe(own, *sizes))
    wanted = prepared.users.count if rules.users is None else rules.users.count()
    counts, more = Counter(own.get), Counter[str]()
    if counts["rows"] < wanted * lister.n:
        rows = fallback_rows(table, lister, picks, topic, workspace)
        table = workspace.append(RECOMMENDATIONS, table, rows.observe(added, *sizes))
        more.update(added.get)
    total = counts + more
    return Recommended(table, total["users"], total["rows"], more["rows"])
