"""What a run has in common with the current one, measured on hashed samples."""

import itertools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from prefspark.errors import InputError
from prefspark.progress import log
from prefspark.runs.output import Run
from prefspark.runs.record import Record
from prefspark.spark.settings import ROWS_PER_PARTITION, SMALL_QUERIES, preferring
from prefspark.spark.workspace import Workspace
from prefspark.tables import ids

SAMPLE = 2000
PAIR = ("user_id", "item_id")


def overlap(spark: SparkSession, run: Run, current: Run) -> Record:
    """The figures for the run's record. A table that the current run has lost gives none."""
    new, old = run.existing_record(), current.existing_record()

    def compare(table: str, measure: Callable[..., Record]) -> Record:
        if new["rows"].get(table) and old["rows"].get(table):
            with run.reading(spark, table) as ours:
                try:
                    with current.reading(spark, table) as theirs:
                        return measure(ours, theirs, old)
                except InputError as error:
                    log.info("The runs are not compared in full. %s", error)
        return {}

    # Side by side, since either query may be a single task.
    with preferring(spark, SMALL_QUERIES), ThreadPoolExecutor(1) as pool:
        lists = Workspace(spark).start(pool, compare, "recommendations", _shared_rows)
        return {"run_id": current.id} | compare("preferences", _kept_ratings) | lists.result()


def _kept_ratings(new: DataFrame, old: DataFrame, old_record: Record) -> Record:
    """The share of the old ratings that are still there, beyond what chance would give.

    In dense data any user is likely to have any item. Pairing each sampled user with the next
    one's item shows how likely.
    """
    # The table's partitions are hashed by user, so its first one is a sample already.
    rows, draw = min(old_record["rows"]["preferences"], ROWS_PER_PARTITION), F.xxhash64(*PAIR)
    step = rows // SAMPLE + 1
    drawn = old.where(draw % step == 0).select(draw, *(_text(old, name) for name in PAIR))
    real = [(user, item) for _, user, item in sorted(drawn.head(SAMPLE))]
    mixed = [(a[0], b[1]) for a, b in itertools.pairwise(real) if a[0] != b[0] and a[1] != b[1]]
    if not mixed:
        return {}
    users, items = zip(*real, *mixed, strict=True)
    asked = new.sparkSession.createDataFrame(pa.table({"user": users, "item": items})).select(
        "*",
        *(
            F.expr(ids.in_type(side, "string", dict(new.dtypes)[name], None)).alias(name)
            for side, name in zip(("user", "item"), PAIR, strict=True)
        ),
    )
    present = set(new.join(F.broadcast(asked), list(PAIR)).select("user", "item").collect())
    kept, chance = (np.mean([pair in present for pair in pairs]) for pairs in (real, mixed))
    if chance == 1:
        return {}
    error = np.sqrt(2 * chance / (1 - chance) / len(mixed))
    return {"kept_ratings": float((kept - chance) / (1 - chance)), "kept_error": float(error)}


def _shared_rows(new: DataFrame, old: DataFrame, old_record: Record) -> Record:
    """Of the new rows of users who have a list in both runs, the share that they had before."""
    step = old_record["steps"]["recommend"]["users"] // (SAMPLE // 4) + 1

    def drawn(lists: DataFrame) -> set[tuple[str, str]]:
        texts = lists.select(*(_text(lists, name) for name in PAIR))
        return set(map(tuple, texts.where(F.xxhash64("user_id") % step == 0).collect()))

    before = drawn(old)
    users = {user for user, _ in before}
    is_shared = [pair in before for pair in drawn(new) if pair[0] in users]
    return {"shared_rows": float(np.mean(is_shared))} if is_shared else {}


def _text(frame: DataFrame, name: str) -> Column:
    """Ids may change their type from night to night, and a stored one may be spelled 101.0."""
    kind = dict(frame.dtypes)[name]
    return F.expr(ids.respelled(name) if kind == "string" else ids.as_text(name, kind)).alias(name)
