"""Making a run the current one, and clearing away old ones."""

import contextlib
from datetime import datetime

from pyspark.sql import SparkSession

from prefspark.config.schema import Publish
from prefspark.errors import InputError, SetupError
from prefspark.progress import log
from prefspark.runs.output import Output, Run
from prefspark.runs.record import CURRENT, Record
from prefspark.tables.reading import quoted

VIEWS = (
    "preferences", "recommendations", "similar_items", "reasons", "consensus",
    "consensus_metrics", "metrics", "comparisons", "user_metrics", "rejected",
)  # fmt: skip


def publish(spark: SparkSession, run: Run, settings: Publish, force: bool) -> None:
    """The run must be complete. Repeating this after a kill at any point finishes the job."""
    output, files, record = run.output, run.output.files, run.existing_record()
    with output.lock(".publish"):
        current = output.current()
        if current and current != run:
            if not force and (objection := _objection(run, record, current, settings)):
                if not run.is_published():
                    files.write(run.marker("refused"), b"")
                raise InputError(
                    f"Run {run.id} is kept but not published: {objection}. CURRENT stays at "
                    f"{current.id}. To publish it anyway, use publish --force --run-id {run.id}"
                )
            files.write(current.marker("published"), b"")
        if settings.database:  # Fail before the switch if the catalog cannot be reached.
            spark.sql(f"CREATE DATABASE IF NOT EXISTS {_name(settings.database)}")
        if current != run:
            files.write(f"{output.root}/{CURRENT}", f"{run.id}\n".encode())
        files.write(run.marker("published"), b"")
        files.delete(run.marker("refused"))
        if metrics := run.small_table_bytes("metrics"):
            name = run.id.replace(":", "~")  # Hadoop cannot read a file with a colon in its name.
            files.write(f"{output.root}/history/metrics/{name}.parquet", metrics)
        if settings.database:
            _point_views(spark, run, record, settings.database)
        _clean_up(output, run, settings.keep_runs)


def _objection(run: Run, new: Record, current: Run, settings: Publish) -> str | None:
    if run.is_published():
        return "it was published before, so this would be a rollback"
    old = current.record()
    if old is None:
        return None
    until = new["config"]["ratings"]["until"]
    # Without `until`, a run covers whatever there was when it started.
    covered = old["config"]["ratings"]["until"] or old["started"]
    if until and datetime.fromisoformat(until) < datetime.fromisoformat(covered):
        return f"its until ({until}) is older than the current run's ({covered})"
    now, before = (each["steps"].get("recommend", {}) for each in (new, old))
    users, usual = now.get("users", 0), before.get("users", 0)
    if users < settings.min_share * usual:
        return f"it serves {users:,} users, far fewer than the current run's {usual:,}"
    share, usual = (
        facts.get("fallback_rows", 0) / max(each["rows"].get("recommendations", 0), 1)
        for facts, each in ((now, new), (before, old))
    )
    if before and share > usual + settings.max_fallback_rise:
        return f"{share:.0%} of its rows are fallback rows, against {usual:.0%} in the current run"
    ratings, usual = (each["rows"].get("preferences", 0) for each in (new, old))
    if ratings < settings.min_share * usual and not new["config"]["recommend"]["from_run"]:
        return f"it has {ratings:,} ratings, far fewer than the current run's {usual:,}"
    return None


def _point_views(spark: SparkSession, run: Run, record: Record, database: str) -> None:
    for table in VIEWS:
        view = _name(f"{database}.{table}")
        if table in record["rows"]:
            spark.sql(
                f"CREATE OR REPLACE VIEW {view} TBLPROPERTIES ('prefspark' = 'true') "
                f"AS SELECT * FROM parquet.{quoted(f'{run.folder}/{table}')}"
            )
        elif spark.catalog.tableExists(view):
            # An earlier run's view would dangle once that run is cleared away.
            properties = spark.sql(f"SHOW TBLPROPERTIES {view}").collect()
            if any(each.key == "prefspark" for each in properties):
                spark.sql(f"DROP VIEW {view}")


def _name(dotted: str) -> str:
    return ".".join(map(quoted, dotted.split(".")))


def _clean_up(output: Output, current: Run, keep: int) -> None:
    """Only runs that `publish` has marked are removed, so none that is unfinished or foreign.

    Refused runs are counted apart, so that a week of them cannot push out every good one.
    """
    marked = {
        state: [
            output.run(name)
            for name in output.files.names(f"{output.root}/history/{state}")
            if not name.startswith(".")
        ]
        for state in ("published", "refused")
    }
    if all(len(runs) <= keep for runs in marked.values()):
        return
    records = {run: run.record() or {} for runs in marked.values() for run in runs}
    old: dict[Run, str] = {}
    for state, runs in marked.items():
        runs.sort(key=lambda run: (run == current, records[run].get("started", "")), reverse=True)
        old |= dict.fromkeys(runs[keep:], state)
    kept = (record for run, record in records.items() if record and run not in old)
    lenders = {record["config"]["recommend"]["from_run"] for record in kept}
    needed = {output.run(run_id) for run_id in lenders if run_id}
    for run in (run for run in old if run not in needed):
        with contextlib.suppress(SetupError):  # Someone is repeating it.
            with run.claimed(wait=0):
                # Without its record, a half-deleted run cannot be rolled back to.
                run.delete("run.json")
                output.files.delete(run.folder)
                output.files.delete(run.marker(old[run]))
            output.files.delete(f"{output.root}/history/locks/{run.id}")
            log.info("Removed the old run %s", run.id)
