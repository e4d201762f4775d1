"""Checking ratings: which rows count, which are rejected, and when to stop."""

from dataclasses import dataclass

import numpy as np
from pyspark.sql import DataFrame, Observation
from pyspark.sql import functions as F

from prefspark.config.schema import RatingsSource
from prefspark.errors import InputError
from prefspark.spark.settings import SMALL_QUERIES, preferring
from prefspark.spark.workspace import observed
from prefspark.tables import ids, times, values
from prefspark.tables.columns import MALFORMED, Input

OUTSIDE = "outside the date window"
# Reasons that say that the whole file may be misread, so that no share of them is acceptable.
AMBIGUOUS = ids.ADVICE | {
    "ambiguous rating": 'Set {key}.decimal to "," or ".".',
    "ambiguous timestamp": 'Set ratings.timestamp_format, for example to "yyyyMMdd", '
    '"yyyyMMddHHmm" or "seconds".',
}
ADVICE = {
    "malformed line": "In CSV, check {key}.separator, and quote numbers with a decimal comma.",
    "unreadable rating": "Check that {key}.rating names a column of numbers.",
    "unreadable timestamp": 'Set ratings.timestamp_format, for example to "dd/MM/yyyy HH:mm", or '
    'ratings.timestamp = "" to ignore the column.',
}
SAMPLED_TIMES = 4000


@dataclass(frozen=True)
class Checked:
    """What one read of the ratings held. `count` is of the usable rows, before merging."""

    rejected: DataFrame
    count: int
    rejected_count: int
    left_out: dict[str, int]
    time_percentiles: list[float]  # From 0 to 100, of a sample. Empty if there are no times.


class RatingsCheck:
    """Rows are checked by the very query that uses them, since a second read may find others.

    Compute something of `usable_rows`, and then ask for the `verdict` on that read. With
    `needs_times` every row must have one; with `needs_dates` its unit must be known too.
    """

    def __init__(
        self,
        table: Input,
        settings: RatingsSource,
        needs_times: bool = False,
        needs_dates: bool = False,
    ) -> None:
        needs_dates |= bool(settings.since or settings.until)
        self.table, self._settings = table, settings
        self._judged = _judge(table, settings, needs_times or needs_dates, needs_dates)
        self.estimated_rows = table.estimated_rows or table.frame.count()

    def usable_rows(self) -> DataFrame:
        """user_id, item_id, rating and time (epoch seconds or null), for one query."""
        step = self.estimated_rows // SAMPLED_TIMES + 1
        is_sampled = f"reason IS NULL AND xxhash64(user_id, item_id) % {step} = 0"
        self._observation = Observation()
        watched = self._judged.selectExpr(
            "user_id",
            "item_id",
            "rating",
            "time",
            "reason",
            f"if({is_sampled}, time, NULL) AS drawn",
        ).observe(
            self._observation,
            F.expr("count(*) AS rows"),
            F.expr("count(reason) AS left_out"),
            F.expr(f"count_if(reason = '{OUTSIDE}') AS outside"),
            F.expr("collect_list(drawn) AS times"),
        )
        return watched.where("reason IS NULL").select("user_id", "item_id", "rating", "time")

    def verdict(self) -> Checked:
        """Stop the job if too much of the last read was wrong."""
        seen, table = observed(self._observation), self.table
        count = seen["rows"] - seen["left_out"] if seen else 0
        left_out = {OUTSIDE: seen["outside"]} if seen.get("outside") else {}
        if not count or seen["left_out"] > seen["outside"]:  # Only faults cost another read.
            with preferring(self._judged.sparkSession, SMALL_QUERIES):
                reasons = self._judged.where("reason IS NOT NULL").groupBy("reason").count()
                left_out = dict(reasons.orderBy(F.desc("count"), "reason").collect())
        faults = {reason: rows for reason, rows in left_out.items() if reason != OUTSIDE}
        rejected = seen["left_out"] - seen["outside"] if seen else sum(faults.values())
        self._refuse_if_misread(faults, rejected, count)
        if not count:
            where = " between ratings.since and ratings.until" if OUTSIDE in left_out else ""
            found = [name for name in table.columns if name != MALFORMED]
            raise InputError(f"{table.label} is empty: it has no ratings{where}. Columns: {found}.")
        refused = self._judged.where(f"reason != '{OUTSIDE}'" if rejected else "false")
        return Checked(
            refused.selectExpr("user_id", "item_id", "given AS rating", "reason", "line"),
            count,
            rejected,
            left_out,
            np.percentile(seen["times"], range(101), method="lower").tolist()
            if seen["times"]
            else [],
        )

    def _refuse_if_misread(self, faults: dict[str, int], rejected: int, count: int) -> None:
        table, allowed = self.table, self._settings.max_rejected_share
        if rejected != sum(faults.values()):
            raise InputError(
                f"{table.label} changed while it was read. Run again once it is whole."
            )
        for reason in (each for each in faults if each in AMBIGUOUS):
            advice = AMBIGUOUS[reason].format(key=table.key)
            raise InputError(f"{table.label}: {reason} in {self._example(reason)}. {advice}")
        if rejected > allowed * (rejected + count):
            worst = next(iter(faults))
            raise InputError(
                f"{table.label}: {rejected:,} of {rejected + count:,} rows are unusable, more than "
                f"ratings.max_rejected_share = {allowed:g} allows. The main reason: {worst}, as in "
                f"{self._example(worst)}. {ADVICE.get(worst, '').format(key=table.key)}".rstrip()
            )

    def _example(self, reason: str) -> str:
        rows = self._judged.where(F.col("reason") == reason).head(1)
        return "".join(repr(row.line[:200]) for row in rows)


def _judge(
    table: Input, settings: RatingsSource, needs_times: bool, needs_dates: bool
) -> DataFrame:
    """Every row with its values, and the reason that it cannot be used, if any."""
    user, item = table.need("user"), table.need("item")
    rating = None if settings.implicit else table.need("rating")
    stamp = table.need("timestamp") if needs_times else table.find("timestamp")
    pattern, count, time = settings.timestamp_format, "double(NULL)", "double(NULL)"
    if stamp:
        count = times.as_count(table, stamp, pattern)
        time = times.epoch_seconds(table, stamp, "_as_count", pattern)
    # Parsing is the costly part, and Spark would repeat it at each mention within one select.
    parsed = table.frame.selectExpr(
        "*",
        f"{values.as_double(table, rating) if rating else '1d'} AS _as_double",
        f"{count} AS _as_count",
    ).selectExpr("*", f"{values.finite('_as_double')} AS _as_number", f"{time} AS _as_time")
    faults = [(table.is_malformed, "malformed line"), *ids.damage(table, user, item)]
    # Any unit puts ratings in the right order, so the unit matters only against a date.
    if stamp and needs_dates and not pattern:
        is_unlikely = times.is_unlikely_epoch("_as_count", "_as_time")
        faults.append(
            (f"NOT {ids.is_missing(table, item)} AND {is_unlikely}", "ambiguous timestamp")
        )
    if settings.since:
        faults.append((f"_as_time < {settings.since.timestamp()}d", OUTSIDE))
    if settings.until:
        faults.append((f"_as_time >= {settings.until.timestamp()}d", OUTSIDE))
    faults += [
        (ids.is_missing(table, user), "missing user id"),
        (ids.is_missing(table, item), "missing item id"),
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
    line = table.line(filter(None, (user, item, rating, stamp)))
    reason = " ".join(f"WHEN {condition} THEN '{name}'" for condition, name in faults)
    return parsed.selectExpr(
        f"{ids.read(table, user)} AS user_id",
        f"{ids.read(table, item)} AS item_id",
        "_as_number AS rating",
        "_as_time AS time",
        f"CASE {reason} END AS reason",
        f"string({rating or 'NULL'}) AS given",
        f"{line} AS line",
    )
