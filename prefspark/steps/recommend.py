"""A full list for every wanted user."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from pyspark.sql import DataFrame

from prefspark.config.schema import Config
from prefspark.spark.workspace import Workspace
from prefspark.steps.fallback import fallback_rows, usable_picks
from prefspark.steps.lists import Lister

RECOMMENDATIONS = "recommendations"
SIZES: dict[str, Any] = {"rows": "count(*)", "users": "count_if(rank = 1)"}


@dataclass(frozen=True)
class Recommended:
    table: DataFrame
    users: int
    rows: int
    fallback_rows: int


def recommend(
    lister: Lister, consensus: DataFrame | None, config: Config, workspace: Workspace
) -> Recommended:
    prepared, rules, picks, topic = lister.prepared, lister.rules, None, None
    if consensus is not None:
        picks, topic = usable_picks(consensus, prepared, rules, config)
    table, own = workspace.save_totalled(RECOMMENDATIONS, lister.lists(), **SIZES)
    wanted = prepared.users.count if rules.users is None else rules.users.count()
    more = Counter[str]()
    if own["rows"] < wanted * lister.n:
        rows = fallback_rows(table, lister, picks, topic, workspace)
        table, more = workspace.save_totalled(RECOMMENDATIONS, rows, onto=table, **SIZES)
    total = own + more
    return Recommended(table, total["users"], total["rows"], more["rows"])
