"""Reading ranked lists, from experts or from judges."""

import unicodedata

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from prefspark.errors import InputError
from prefspark.progress import log
from prefspark.spark.failures import refuse_sql
from prefspark.tables import ids, values
from prefspark.tables.columns import MALFORMED, Input
from prefspark.tables.lookups import damaged_ids, malformed, refusals

ONLY_TOPIC = "all"


def entries(table: Input, author: str) -> DataFrame:
    """topic, expert, expert_rank, item_id and position. A faulty row stops the query.

    `author` is the column that says whose list a row is in: "expert" or "judge". Leaving a row out
    would shift the rest of its list, so only one that is in no list, such as a total, is skipped.
    """
    who, item = table.need(author), table.need("item")
    names = {"topic": table.find("topic"), "expert": who, "item_id": item}
    numbers = {"expert_rank": table.find("expert_rank"), "position": table.need("position")}
    used = {name: column for name, column in (names | numbers).items() if column}
    faults = damaged_ids(table, *filter(None, names.values()))
    for name, column in used.items():
        is_missing = ids.is_missing if name == "item_id" else values.is_blank
        faults.append((is_missing(table, column), f"no {name.replace('expert', author)}."))
        if name in numbers:
            faults += [
                (
                    values.is_ambiguous_number(table, column),
                    f"an ambiguous {name}. Set {table.key}.decimal.",
                ),
                (f"{values.number(table, column)} IS NULL", f"no number as its {name}."),
            ]
    line = table.line(used.values())
    is_entry = (
        f"CASE {refusals(table, [malformed(table)], line)} "
        f"WHEN {values.is_blank(table, who)} AND {values.is_blank(table, item)} THEN false "
        f"{refusals(table, faults, line)} ELSE true END"
    )
    unused = [
        name
        for name, (column, _) in table.columns.items()
        if column not in used.values() and name != MALFORMED
    ]
    for role in ("topic", "expert_rank") if unused and author == "expert" else ():
        if role not in used:
            advice = f"If it is among {unused}, set {table.key}.{role}"
            log.info("%s has no %s column. %s", table.label, role, advice)

    def name_in(column: str) -> str:
        # Text pasted into a spreadsheet brings no-break spaces, which would split a name.
        name = ids.read(table, column)
        return f"trim(replace({name}, '\xa0', ' '))" if table.is_text else name

    topic, rank = names["topic"], numbers["expert_rank"]
    return table.frame.where(is_entry).selectExpr(
        f"{name_in(topic) if topic else repr(ONLY_TOPIC)} AS topic",
        f"{name_in(who)} AS expert",
        f"{values.number(table, rank) if rank else '1d'} AS expert_rank",
        f"{name_in(item)} AS item_id",
        f"{values.number(table, used['position'])} AS position",
    )


def check_spellings(table: Input, rows: DataFrame) -> None:
    """A topic or an expert that was typed in two ways would be split in two without a word."""
    if not table.is_text or table.source.exact_ids:
        return
    names = rows.select("topic", "expert").distinct().toArrow().to_pydict().values()
    spellings: dict[tuple[str, ...], str] = {}
    for topic, expert in sorted(zip(*names, strict=True)):
        for name, key in ((topic, (_loosely(topic),)), (expert, (topic, _loosely(expert)))):
            if (other := spellings.setdefault(key, name)) != name:
                raise InputError(
                    f"{table.label} has both {other!a} and {name!a}. Spell them alike, or if they "
                    f"are different, set {table.key}.exact_ids = true."
                )


def _loosely(name: object) -> str:
    return " ".join(unicodedata.normalize("NFKC", str(name)).casefold().split()).rstrip(".")


def placed(rows: DataFrame, author: str) -> DataFrame:
    """A row for each list: topic, expert, expert_rank, and its items and positions in order."""
    lists = rows.groupBy("topic", "expert").agg(
        F.min("expert_rank").alias("expert_rank"),
        F.max("expert_rank").alias("other_rank"),
        F.sort_array(F.collect_list(F.struct("position", "item_id"))).alias("entries"),
    )
    who = f"'In topic ', string(topic), ', {author} ', string(expert)"
    two_ranks = (
        f"{who}, ' has two ranks, ', format_number(expert_rank, '0.###'), ' and ', "
        "format_number(other_rank, '0.###'), ', in the list with ', "
        "left(array_join(cast(items AS array<string>), ', '), 300), '.'"
    )
    in_order = "sort_array(items)"
    repeated = (
        f"zip_with({in_order}, slice({in_order}, 2, size(items)), (a, b) -> if(a = b, a, NULL))"
    )
    twice = f"{who}, ' lists item ', string(array_max({repeated})), ' twice.'"
    lists = lists.selectExpr("*", "entries.item_id AS items", "entries.position AS positions")
    return lists.where(
        f"CASE WHEN expert_rank != other_rank THEN {refuse_sql(two_ranks)} "
        f"WHEN size(array_distinct(items)) < size(items) THEN {refuse_sql(twice)} ELSE true END"
    ).select("topic", "expert", "expert_rank", "items", "positions")


def unfolded(lists: DataFrame, *kept: str) -> DataFrame:
    """A row for each entry, with `place`: 1.. without gaps, and the mean place for a tie."""
    has_ties = "size(array_distinct(positions)) < size(positions)"
    lists = lists.selectExpr("*", f"if({has_ties}, reverse(positions), NULL) AS backwards")
    first = "array_position(positions, positions[at])"
    last = "size(positions) + 1 - array_position(backwards, positions[at])"
    return lists.selectExpr("*", "posexplode(items) AS (at, item_id)").selectExpr(
        *kept, "item_id", f"if(backwards IS NULL, at + 1d, ({first} + {last}) / 2) AS place"
    )
