"""SQL settings that hold while a step runs."""

import contextlib
import json
import math
import threading
from collections import Counter
from collections.abc import Iterator

from pyspark.sql import SparkSession

ROWS_PER_PARTITION = 500_000
SMALL_ROWS = 250_000
HUGE_METHOD = "spark.sql.codegen.hugeMethodLimit"
FOR_EVERY_STEP = {
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.legacy.parquet.nanosAsLong": "true",
    "spark.sql.legacy.javaCharsets": "true",
    "spark.sql.legacy.timeParserPolicy": "CORRECTED",
    # With pruning, a CSV row that has too many fields would pass unnoticed.
    "spark.sql.csv.parser.columnPruning.enabled": "false",
    # By default Java compiles no longer method, and the checks of a text file would make one.
    HUGE_METHOD: "8000",
    "spark.sql.execution.arrow.maxBytesPerBatch": str(4 * 2**20),
    "spark.sql.execution.arrow.maxRecordsPerBatch": "100000",
    # Even shares of the input keep every core busy to the end of a scan.
    "spark.sql.files.maxPartitionBytes": str(16 * 2**20),
    # Spark would give every four small files a task, and list each of many paths in another.
    "spark.sql.files.openCostInBytes": str(2**16),
    "spark.sql.sources.parallelPartitionDiscovery.parallelism": "16",
    # Partitions are small enough to group by hashing, which Spark gives up at 128 groups.
    "spark.sql.objectHashAggregate.sortBased.fallbackThreshold": "200000",
}
NO_REPLANNING = {"spark.sql.adaptive.enabled": "false"}
# Replanning after each stage takes longer than a small query does.
SMALL_QUERIES = {"spark.sql.shuffle.partitions": "1"} | NO_REPLANNING
# Spark takes what Python makes of a few rows to be as small, so only measured sizes may count.
MEASURED_BROADCASTS = {
    "spark.sql.autoBroadcastJoinThreshold": "-1",
    "spark.sql.adaptive.autoBroadcastJoinThreshold": "10MB",
}

# How many calls rely on each of our settings. It is kept in the session that it describes.
HOLDERS = "spark.prefspark.settingHolders"
_changing = threading.Lock()


@contextlib.contextmanager
def preferring(spark: SparkSession, settings: dict[str, str]) -> Iterator[None]:
    """Apply the settings that the session has no value of its own for, then take them back.

    Calls on other threads may share the session, so a setting stays until the last one is done.
    """
    with _holders(spark) as holders:
        ours = [key for key in settings if holders[key] or spark.conf.get(key, None) is None]
        for key in ours:
            if not holders[key]:
                spark.conf.set(key, settings[key])
        holders.update(ours)
    try:
        yield
    finally:
        with _holders(spark) as holders:
            holders.subtract(ours)
            for key in ours:
                if not holders[key]:
                    spark.conf.unset(key)


@contextlib.contextmanager
def _holders(spark: SparkSession) -> Iterator[Counter[str]]:
    with _changing:
        holders = Counter[str](json.loads(spark.conf.get(HOLDERS, None) or "{}"))
        yield holders
        if +holders:
            spark.conf.set(HOLDERS, json.dumps(+holders))
        else:
            spark.conf.unset(HOLDERS)


def partitions_for(rows: int, cores: int) -> int:
    if rows < SMALL_ROWS:
        return 1
    return cores * math.ceil(rows / ROWS_PER_PARTITION / cores)


def sized_for(rows: int, cores: int) -> dict[str, str]:
    if rows < SMALL_ROWS:
        return SMALL_QUERIES
    return {"spark.sql.shuffle.partitions": str(partitions_for(rows, cores))} | MEASURED_BROADCASTS
