"""SQL for reading times out of a column of any type, in any spelling that has one meaning."""

import time

from pyspark.sql import functions as F

from prefspark.tables.columns import Input
from prefspark.tables.values import literal

NAMED_UNITS = {"seconds": 1, "milliseconds": 1e3, "microseconds": 1e6, "nanoseconds": 1e9}
TIME_TYPES = ("date", "timestamp", "timestamp_ntz")
# As epoch seconds, 1973 and 2200. A number outside these may be a spreadsheet's day or 20240131.
EARLIEST, LATEST = 1e8, 7.3e9
YEAR_1980 = 315_532_800
COMPACT = "'^(19|20)[0-9]{2}(0[1-9]|1[0-2])[0-3][0-9][0-2][0-9]([0-5][0-9])?$'"
# A weekday, which is dropped, and three parts of a date, in which a month keeps three letters.
PART = "([0-9]+|[a-z]{3})[a-z]*"
DATE = f"'(?i)^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?{PART}[ ./-]+{PART}[ ,./-]+([0-9]+)'"
PATTERNS = {
    "^[0-9]{1,2} [A-Za-z]{3} [0-9]{4}": "d MMM yyyy",
    "^[A-Za-z]{3} [0-9]{1,2} [0-9]{4}": "MMM d yyyy",
    "^[0-9]{4} [0-9]{1,2} [0-9]{1,2}": "yyyy M d",
}
YEAR_LAST = "^([0-9]{1,2})[ ./-]([0-9]{1,2})[ ./-][0-9]{4}"
CLOCK_24, CLOCK_12 = "[[,] H:mm[:ss][.SSSSSSSSS][ ][XXX][XX][z]]", "[,] h:mm[:ss][ ]a"
PROBED_ROWS = 100


def as_count(table: Input, column: str, pattern: str | None) -> str:
    """The time as a plain number, where it is one."""
    kind, count = table.type_of(column), f"try_cast({column} AS double)"
    if kind in TIME_TYPES or (pattern and pattern not in NAMED_UNITS):
        return "double(NULL)"
    if kind != "string" or pattern:
        return count
    # A cast that fails is slow, so text with a clock or a date's dashes is not tried as a number.
    return f"if(NOT contains({column}, ':') AND instr({column}, '-') < 2, {count}, NULL)"


def epoch_seconds(table: Input, column: str, count: str, pattern: str | None) -> str:
    """A time as a double, or null. The unit of its `count` is told by size, unless it is named."""
    kind = table.type_of(column)
    if kind in TIME_TYPES:
        return f"double(timestamp({column}))"
    if pattern in NAMED_UNITS:
        return f"{count} / {NAMED_UNITS[pattern]}d"
    if pattern:
        text = f"string(try_cast({column} AS bigint))" if kind == "double" else f"string({column})"
        return f"double(try_to_timestamp({text}, {literal(pattern)}))"
    sizes = (f"WHEN abs({count}) < {1e11 * each}d THEN {each}d" for each in NAMED_UNITS.values())
    seconds = f"{count} / CASE {' '.join(sizes)} END"
    if kind != "string":
        return seconds
    iso = f"try_cast({column} AS timestamp)"
    return f"coalesce({seconds}, double(coalesce({iso}, {_written_out(table, column)})))"


def is_unlikely_epoch(count: str, seconds: str) -> str:
    """202312011400 would be a count of milliseconds in 1976, and 2023120114 of seconds in 2034."""
    return (
        f"CASE WHEN {seconds} BETWEEN {YEAR_1980} AND {time.time():.0f} THEN false "
        f"ELSE {count} > 0 AND ({seconds} NOT BETWEEN {EARLIEST} AND {LATEST} "
        f"OR string(try_cast({count} AS bigint)) RLIKE {COMPACT}) END"
    )


def _written_out(table: Input, column: str) -> str:
    """A time such as 31 Jan 2024, January 31, 2024 2:05 PM or 2024/01/31."""
    text = f"regexp_replace({column}, {DATE}, '$1 $2 $3')"
    order = _order_of_day_and_month(table, column)
    branches = (
        f"WHEN {text} RLIKE '{shape}' THEN if({text} RLIKE '(?i)[ap]m$', "
        f"try_to_timestamp({text}, '{date}{CLOCK_12}'), "
        f"try_to_timestamp({text}, '{date}{CLOCK_24}'))"
        for shape, date in (PATTERNS | ({YEAR_LAST: order} if order else {})).items()
    )
    return f"CASE {' '.join(branches)} END"


def _order_of_day_and_month(table: Input, column: str) -> str | None:
    """01/02/2024 has one meaning only in a column where one of its two places goes past 12."""
    texts = table.frame.selectExpr(f"{column} AS text").where("text IS NOT NULL")
    if texts.limit(PROBED_ROWS).where(F.col("text").rlike(YEAR_LAST)).isEmpty():
        return None
    is_past_12 = (
        f"max(try_cast(regexp_extract(text, '{YEAR_LAST}', {place}) AS int) BETWEEN 13 AND 31)"
        for place in (1, 2)
    )
    (found,) = texts.selectExpr(*is_past_12).collect()
    return {(True, False): "d M yyyy", (False, True): "M d yyyy"}.get(tuple(found))
