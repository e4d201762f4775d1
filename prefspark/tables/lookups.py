"""The inputs that refer to the ratings' ids: rules, titles and other systems' lists."""

from collections.abc import Mapping

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from prefspark.spark.failures import refuse_sql
from prefspark.spark.workspace import Workspace
from prefspark.tables import ids, values
from prefspark.tables.columns import Input, Wanted
from prefspark.tables.matching import TITLES, Strictness, check_match

# For "user" or "item": a table that has the known user_id or item_id, and how they must match.
Sides = Mapping[str, tuple[DataFrame, Strictness]]


def read_ids(
    table: Input,
    sides: Sides,
    workspace: Workspace,
    *others: str,
    may_be_missing: str | None = None,
) -> DataFrame:
    """The id column of each side, in the ratings' types, and then `others` (SQL).

    A row that lacks an id is skipped, unless that side `may_be_missing`. One that cannot be read
    stops the job: a deny list that was quietly cut short would do harm.
    """
    columns = {side: table.need(side) for side in sides}
    faults = [malformed(table), *damaged_ids(table, *columns.values())]
    own = (
        f"if({ids.is_missing(table, column)}, NULL, {ids.read(table, column)}) AS {side}_id"
        for side, column in columns.items()
    )
    is_readable = f"CASE {refusals(table, faults, table.line(columns.values()))} ELSE true END"
    rows = table.frame.where(is_readable).selectExpr(*own, *others)
    # It is read once, so that what is checked is what is used.
    rows = workspace.save(None, rows).dropna(
        subset=[f"{s}_id" for s in sides if s != may_be_missing]
    )
    return matched(table, rows, sides)


def matched(table: Wanted, rows: DataFrame, sides: Sides) -> DataFrame:
    """The rows with their ids checked against the known ones, and in the same types."""
    for side, (known, strictness) in sides.items():
        name = f"{side}_id"
        check_match(table, f"{side} ids", rows.select(name), known.select(name), strictness)
        given, wanted = dict(rows.dtypes)[name], dict(known.dtypes)[name]
        rows = rows.withColumn(name, F.expr(ids.in_type(name, given, wanted, table.label)))
    return rows


def malformed(table: Input) -> tuple[str, str]:
    advice = f"Check {table.key}.separator, and its quotes."
    return table.is_malformed, f"the wrong number of fields. {advice}"


def damaged_ids(table: Input, *columns: str) -> list[tuple[str, str]]:
    return [
        (condition, f"a {name}. {ids.ADVICE[name].format(key=table.key)}")
        for condition, name in ids.damage(table, *columns)
    ]


def refusals(table: Input, faults: list[tuple[str, str]], line: str) -> str:
    """The branches of a CASE that stop the job. A fault is a condition, and what the row has."""
    quoted_line = f"translate(left({line}, 200), '\\n', ' ')"
    return " ".join(
        f"WHEN {condition} THEN "
        + refuse_sql(
            f"{values.literal(f'In {table.label}, the row ')}, '\"', {quoted_line}, '\"', "
            f"{values.literal(f' has {fault}')}"
        )
        for condition, fault in faults
    )


def titles(table: Input, items: DataFrame, workspace: Workspace) -> DataFrame:
    """Each item's commonest title. Of equally common ones, the longest says most."""
    title = f"nullif(trim(make_valid_utf8(string({table.need('title')}))), '') AS title"
    rows = read_ids(table, {"item": (items, TITLES)}, workspace, title)
    best = "min(struct(title IS NULL, -count, -length(title), title)).title AS title"
    return rows.groupBy("item_id", "title").count().groupBy("item_id").agg(F.expr(best))
