"""Item rules that name whom they are for, by user_id or by a column of the `users` table."""

import re
from dataclasses import dataclass
from functools import reduce

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from prefspark.spark.workspace import Workspace
from prefspark.tables import ids, values
from prefspark.tables.columns import MALFORMED, NOT_PLAIN, Input, plain

ROW_NUMBERS = re.compile(r"(indexlevel\d+|unnamed\d+|index)?")  # pandas adds these to any table.


@dataclass(frozen=True)
class Groups:
    """Users to whom the same rows of a rule apply form a group. Other users are in none."""

    members: DataFrame  # user_id, group
    items: DataFrame  # group, item_id

    @classmethod
    def of(cls, rule: DataFrame, users: DataFrame, workspace: Workspace) -> "Groups":
        """The rule's columns besides item_id are those of `users`. A null in one matches all."""
        scope = [name for name in rule.columns if name != "item_id"]
        rule = rule.withColumn("segment", F.xxhash64(F.to_json(F.struct(*scope))))
        segments = rule.drop("item_id").distinct()
        is_set = F.array(*(F.col(name).isNotNull() for name in scope))

        def matching(pattern: list[bool]) -> DataFrame:
            names = [name for name, is_used in zip(scope, pattern, strict=True) if is_used]
            own = segments.where(is_set == F.lit(pattern)).select("segment", *names)
            joined = users.join(own, names, "inner") if names else users.crossJoin(own)
            return joined.select("user_id", "segment")

        patterns = [row[0] for row in segments.select(is_set).distinct().collect()]
        pairs = reduce(DataFrame.union, map(matching, patterns or [[True] * len(scope)]))
        each = pairs.groupBy("user_id").agg(
            F.sort_array(F.collect_set("segment")).alias("segments")
        )
        members = workspace.save(None, each.withColumn("group", F.xxhash64("segments")))
        parts = members.selectExpr("group", "explode(segments) AS segment").distinct()
        items = parts.join(rule, "segment", "inner").select("group", "item_id").distinct()
        return cls(members.drop("segments"), workspace.save(None, items))


def segment_columns(rule: Input, users: Input | None) -> dict[str, tuple[str, str]]:
    """By name, each column that both tables have: SQL for its text in the rule and in `users`."""
    if users is None:
        return {}
    ours, theirs = _texts(rule), _texts(users)
    return {name: (ours[name], theirs[name]) for name in ours if name in theirs}


def _texts(table: Input) -> dict[str, str]:
    taken = (table.find("user"), table.find("item"))
    return {
        plain(name): f"if({values.is_blank(table, column)}, NULL, "
        f"{ids.as_text(ids.read(table, column), kind)})"
        for name, (column, kind) in table.columns.items()
        if name != MALFORMED and column not in taken and not kind.startswith(NOT_PLAIN)
        if not ROW_NUMBERS.fullmatch(plain(name))
    }
