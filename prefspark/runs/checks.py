"""Why a run should not replace the current one."""

from collections.abc import Iterator
from datetime import datetime

import numpy as np
from pyspark.sql import SparkSession

from prefspark.config.schema import Publish
from prefspark.errors import InputError
from prefspark.runs.output import Run
from prefspark.runs.record import Record

# If two windows of time share less than this, missing ratings are no sign of anything.
LEAST_SHARED_TIME = 0.1


def require_whole(spark: SparkSession, run: Run) -> None:
    """Not even force publishes a run that has lost rows since it was written."""
    record = run.existing_record()
    for table, expected in record["rows"].items():
        with run.reading(spark, table) as frame:
            # A count reads only the files' footers, so the lists are read in full.
            every_value = "bit_xor(hash(*))" if table == "recommendations" else "0"
            ((rows, _),) = frame.selectExpr("count(*)", every_value).collect()
        is_whole = rows == expected
        if table == "preferences":  # Under from_run the table also has items that the model lacks.
            is_whole = rows >= expected or bool(record["config"]["recommend"]["from_run"])
        if not is_whole:
            raise InputError(
                f"Run {run.id} is damaged: {run.shown(table)} has {rows:,} of its "
                f"{expected:,} rows."
            )


def objection(new: Record, old: Record | None, settings: Publish) -> str | None:
    """`old` is the record of the current run, if there is one."""
    if new["rows"].get("recommendations") == 0:
        return "its lists have no rows at all"
    if old is None:
        return None
    checks = (_is_older, _has_far_less, _has_other_ratings)
    return next((said for check in checks for said in check(new, old, settings)), None)


def _is_older(new: Record, old: Record, _: Publish) -> Iterator[str]:
    """Runs that were reading at the same time are equally new."""
    covered, usual = _covers(new, "read_until"), _covers(old, "read_from")
    if covered < usual:
        until = new["config"]["ratings"]["until"]
        what = "until" if until and covered == datetime.fromisoformat(until) else "input"
        yield (
            f"its {what} ({covered:%Y-%m-%d %H:%M:%S %Z}) is older than the current run's "
            f"({usual:%Y-%m-%d %H:%M:%S %Z})"
        )


def _covers(record: Record, moment: str) -> datetime:
    """A run knows nothing from after it read its input, whatever its `until` says."""
    read = record["steps"].get("prepare", {}).get(moment, record["started"])
    return min(
        map(datetime.fromisoformat, filter(None, (read, record["config"]["ratings"]["until"])))
    )


def _has_far_less(new: Record, old: Record, settings: Publish) -> Iterator[str]:
    now, before = (each["steps"].get("recommend", {}) for each in (new, old))
    rows, old_rows = (each["rows"].get("recommendations", 0) for each in (new, old))
    users, old_users = now.get("users", 0), before.get("users", 0)
    if users < settings.min_share * old_users:
        yield f"it serves {users:,} users, far fewer than the current run's {old_users:,}"
    items, usual = now.get("allowed_items"), before.get("allowed_items")
    has_same_rules = _item_rules(new) == _item_rules(old)
    if has_same_rules and items is not None and usual and items < settings.min_item_share * usual:
        yield f"its rules allow {items:,} items, far fewer than the current run's {usual:,}"
    if users and old_users:
        length, usual = rows / users, min(old_rows / old_users, new["config"]["recommend"]["n"])
        if length < settings.min_share * usual:
            yield f"its lists have {length:.1f} rows on average, where {usual:.1f} is usual"
        share, usual = now["fallback_rows"] / rows, before["fallback_rows"] / old_rows
        if share > usual + settings.max_fallback_rise:
            yield f"{share:.0%} of its rows are fallback rows, where {usual:.0%} is usual"
    ratings, usual = (each["rows"].get("preferences", 0) for each in (new, old))
    if ratings < settings.min_share * usual:
        yield f"it has {ratings:,} ratings, far fewer than the current run's {usual:,}"


def _item_rules(record: Record) -> list[bool]:
    return [bool(record["config"]["recommend"][key]) for key in ("allow_items", "deny_items")]


def _has_other_ratings(new: Record, old: Record, settings: Publish) -> Iterator[str]:
    """A new model changes the lists, but only a broken input changes the past."""
    found, expected = new.get("previous", {}), _share_in_both_windows(new, old)
    if "kept_ratings" not in found or expected < LEAST_SHARED_TIME or not settings.min_kept_share:
        return
    if found["kept_ratings"] + 2 * found["kept_error"] < settings.min_kept_share * expected:
        yield (
            f"only {max(found['kept_ratings'], 0):.0%} of the current run's ratings are still in "
            "its input, beyond chance. Check for swapped columns, and for ids that have changed"
        )


def _share_in_both_windows(new: Record, old: Record) -> float:
    now, before = (each["steps"].get("prepare", {}).get("time_percentiles") for each in (new, old))
    if now and before:  # A few stray old rows do not mark the start of a window.
        return float(np.mean(np.array(before) >= now[1]))
    since, old_since = (each["config"]["ratings"]["since"] for each in (new, old))
    return 0.0 if since and since != old_since else 1.0
