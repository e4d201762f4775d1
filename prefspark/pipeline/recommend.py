"""A full list for every wanted user."""

from dataclasses import dataclass

from pyspark.sql import DataFrame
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
    lists, listed = workspace.save_counted(RECOMMENDATIONS, lister.lists())
    users = prepared.users.count if rules.users is None else rules.users.count()
    if listed == users * lister.n:
        return Recommended(lists, users, listed, 0)
    more = fallback_rows(lists, lister, picks, topic, workspace)
    table = workspace.append(RECOMMENDATIONS, lists, more)
    rows, users = table.agg(F.count("*"), F.count_if(F.col("rank") == 1)).collect()[0]
    return Recommended(table, users, rows, rows - listed)
