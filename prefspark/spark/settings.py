"""SQL settings that hold while a step runs, and the translation of Spark's errors."""

import contextlib
import math
import re
from collections.abc import Iterator

from pyspark.sql import SparkSession

from prefspark.errors import InputError, SetupError

ROWS_PER_PARTITION = 500_000
SMALL_ROWS = 250_000
REFUSAL = "InputError: "
FOR_EVERY_STEP = {
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.legacy.parquet.nanosAsLong": "true",
    "spark.sql.legacy.javaCharsets": "true",
    "spark.sql.legacy.timeParserPolicy": "CORRECTED",
    # With pruning, a CSV row that has too many fields would pass unnoticed.
    "spark.sql.csv.parser.columnPruning.enabled": "false",
    "spark.sql.execution.arrow.maxBytesPerBatch": str(4 * 2**20),
    "spark.sql.execution.arrow.maxRecordsPerBatch": "100000",
    # Even shares of the input keep every core busy to the end of a scan.
    "spark.sql.files.maxPartitionBytes": str(16 * 2**20),
    # Partitions are small enough to group by hashing, which Spark gives up at 128 groups.
    "spark.sql.objectHashAggregate.sortBased.fallbackThreshold": "200000",
}
# Replanning after each stage takes longer than a small query does.
SMALL_QUERIES = {"spark.sql.shuffle.partitions": "1", "spark.sql.adaptive.enabled": "false"}


@contextlib.contextmanager
def preferring(spark: SparkSession, settings: dict[str, str]) -> Iterator[None]:
    """Apply the settings that the session has no value of its own for, then take them back."""
    ours = [key for key in settings if spark.conf.get(key, None) is None]
    for key in ours:
        spark.conf.set(key, settings[key])
    try:
        yield
    finally:
        for key in ours:
            spark.conf.unset(key)


def partitions_for(rows: int, cores: int) -> int:
    if rows < SMALL_ROWS:
        return 1
    return cores * math.ceil(rows / ROWS_PER_PARTITION / cores)


def sized_for(rows: int, cores: int) -> dict[str, str]:
    if rows < SMALL_ROWS:
        return SMALL_QUERIES
    return {"spark.sql.shuffle.partitions": str(partitions_for(rows, cores))}


def refuse_sql(message_sql: str) -> str:
    """SQL that stops the query with an InputError, for a check that needs no pass of its own."""
    return f"raise_error(concat('{REFUSAL}', {message_sql}, '\\n'))"


@contextlib.contextmanager
def plain_errors() -> Iterator[None]:
    """Turn failures that come back from Spark wrapped in stack traces into their cause."""
    try:
        yield
    except (InputError, SetupError):
        raise
    except Exception as error:
        text = str(error)
        if refusal := re.search(f"(?:errors\\.|\\] ){REFUSAL}(.*)", text):
            raise InputError(refusal[1]) from error
        if "No space left on device" in text or "Disk quota exceeded" in text:
            raise SetupError("The disk is full. Free some space and run again.") from error
        if unreadable := re.search(r"FAILED_READ_FILE[^\]]*\].*?(\w+:/\S+?)\.?\s", text):
            causes = re.findall(r"Caused by: \S+ (.*)", text) or [""]
            raise InputError(f"Cannot read {unreadable[1]}. {causes[-1][:300]}") from error
        if "DATETIME_PATTERN" in text:
            raise InputError(
                "ratings.timestamp_format is not a pattern that Spark knows."
            ) from error
        if missing := re.search(
            r"(?:ModuleNotFoundError: No module named '|PACKAGE_NOT_INSTALLED\] )(\w+)", text
        ):
            raise SetupError(
                f"The executors' Python cannot import {missing[1]}. Install it there, or ship "
                "code with --py-files and dependencies with --archives (docs/clusters.md)."
            ) from error
        raise
