"""Checking ratings: which rows count, which are rejected, and when to stop."""

from dataclasses import dataclass

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from prefspark.config.schema import RatingsSource
from prefspark.errors import InputError
from prefspark.spark.settings import SMALL_QUERIES, preferring
from prefspark.tables import values
from prefspark.tables.columns import MALFORMED, Input

OUTSIDE = "outside the date window"
# Reasons that say that the whole file may be misread, so that no share of them is acceptable.
AMBIGUOUS = {
    "garbled id": 'Set {key}.encoding, for example to "windows-1252".',
    "ambiguous rating": 'Set {key}.decimal to "," or ".".',
    "ambiguous timestamp": 'Set ratings.timestamp_format, for example to "yyyyMMdd" or "seconds".',
}
ADVICE = {
    "malformed line": "Check {key}.separator, and quote any number that has a decimal comma.",
    "unreadable rating": "Check that {key}.rating names a column of numbers.",
    "unreadable timestamp": 'Set ratings.timestamp_format, for example to "dd/MM/yyyy HH:mm", or '
    'ratings.timestamp = "" to ignore the column.',
}


@dataclass(frozen=True)
class Checked:
    """`rows` has user_id, item_id, rating and time (epoch seconds or null), before merging."""

    rows: DataFrame
    rejected: DataFrame
    count: int
    rejected_count: int
    left_out: dict[str, int]
    lowest: float
    highest: float


def check(
    table: Input, settings: RatingsSource, needs_times: bool = False, needs_dates: bool = False
) -> Checked:
    """One pass over the input, which stops the job if too much of it is wrong.

    With `needs_times` every row must have one; with `needs_dates` its unit must be known too.
    """
    needs_dates |= bool(settings.since or settings.until)
    judged = _judge(table, settings, needs_times or needs_dates, needs_dates)
    summaries = F.count("*").alias("rows"), F.min("rating"), F.max("rating")
    with preferring(judged.sparkSession, SMALL_QUERIES):
        # Spark's quick hash map takes no null key.
        groups = judged.groupBy(F.expr("coalesce(reason, '') AS reason")).agg(*summaries).collect()

    def example(reason: str) -> str:
        return repr(judged.where(F.col("reason") == reason).head(1)[0].line[:200])

    good = next((group for group in groups if not group.reason), None)
    bad = sorted((g for g in groups if g.reason not in ("", OUTSIDE)), key=lambda g: -g.rows)
    rejected, count = sum(group.rows for group in bad), good.rows if good else 0
    for group in bad:
        if group.reason in AMBIGUOUS:
            advice = AMBIGUOUS[group.reason].format(key=table.key)
            raise InputError(f"{table.label}: {group.reason} in {example(group.reason)}. {advice}")
    if rejected > settings.max_rejected_share * (rejected + count):
        worst = bad[0]
        raise InputError(
            f"{table.label}: {rejected:,} of {rejected + count:,} rows are unusable, more than "
            f"ratings.max_rejected_share = {settings.max_rejected_share:g} allows. The main "
            f"reason: {worst.reason}, as in {example(worst.reason)}. "
            + ADVICE.get(worst.reason, "").format(key=table.key)
        )
    if good is None:
        where = " between ratings.since and ratings.until" if len(groups) > len(bad) else ""
        found = [name for name in table.frame.columns if name != MALFORMED]
        raise InputError(f"{table.label} is empty: it has no ratings{where}. Columns: {found}.")
    refused = judged.where(f"reason != '{OUTSIDE}'" if rejected else "false")
    usable = judged if len(groups) == 1 else judged.where("reason IS NULL")
    return Checked(
        usable.select("user_id", "item_id", "rating", "time"),
        refused.selectExpr("user_id", "item_id", "given AS rating", "reason", "line"),
        count,
        rejected,
        {group.reason: group.rows for group in groups if group.reason},
        good["min(rating)"],
        good["max(rating)"],
    )


def _judge(
    table: Input, settings: RatingsSource, needs_times: bool, needs_dates: bool
) -> DataFrame:
    """Every row with its values, and the reason that it cannot be used, if any."""
    user, item = table.need("user"), table.need("item")
    rating = None if settings.implicit else table.need("rating")
    stamp = table.need("timestamp") if needs_times else table.find("timestamp")
    value = values.number(table, rating) if rating else "1d"
    time = (
        values.epoch_seconds(table, stamp, settings.timestamp_format) if stamp else "double(NULL)"
    )
    faults = [
        (table.is_malformed, "malformed line"),
        (f"{values.is_garbled(table, user)} OR {values.is_garbled(table, item)}", "garbled id"),
    ]
    if settings.since:
        faults.append((f"_as_time < {settings.since.timestamp()}d", OUTSIDE))
    if settings.until:
        faults.append((f"_as_time >= {settings.until.timestamp()}d", OUTSIDE))
    faults += [
        (values.is_blank(table, user), "missing user id"),
        (values.is_blank(table, item), "missing item id"),
    ]
    if rating:
        faults += [
            (values.is_blank(table, rating), "missing rating"),
            (values.is_ambiguous_number(table, rating), "ambiguous rating"),
            ("_as_number IS NULL", "unreadable rating"),
        ]
    if stamp:
        faults.append(
            (f"_as_time IS NULL AND NOT {values.is_blank(table, stamp)}", "unreadable timestamp")
        )
    if needs_times:
        faults.append(("_as_time IS NULL", "missing timestamp"))
    # Any unit puts ratings in the right order, so the unit matters only against a date.
    if stamp and needs_dates and not settings.timestamp_format:
        faults.insert(
            2, (values.is_unlikely_epoch(table, stamp, "_as_time"), "ambiguous timestamp")
        )
    line = table.line(filter(None, (user, item, rating, stamp)))
    reason = " ".join(f"WHEN {condition} THEN '{name}'" for condition, name in faults)
    return table.frame.selectExpr("*", f"{value} AS _as_number", f"{time} AS _as_time").selectExpr(
        f"{user} AS user_id",
        f"{item} AS item_id",
        "_as_number AS rating",
        "_as_time AS time",
        f"CASE {reason} END AS reason",
        f"string({rating or 'NULL'}) AS given",
        f"{line} AS line",
    )
