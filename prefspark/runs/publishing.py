"""Making a run the current one."""

from collections.abc import Callable
from datetime import UTC, datetime

from pyspark.sql import SparkSession

from prefspark.config.schema import Publish
from prefspark.errors import InputError
from prefspark.progress import log
from prefspark.runs import views
from prefspark.runs.checks import objection
from prefspark.runs.clean_up import clean_up
from prefspark.runs.output import Run
from prefspark.runs.overlap import overlap
from prefspark.runs.record import CURRENT, Record


def publish(
    spark: SparkSession,
    run: Run,
    settings: Publish,
    force: bool,
    write_report: Callable[[Run], None],
) -> None:
    """The run must be complete. Repeating this after a kill at any point finishes the job."""
    output, database = run.output, settings.database
    with output.lock(".publish"):
        current, is_new = output.current(), not run.is_published()
        try:
            old, damage = output.current_record(), None
        except InputError as error:
            old, damage = None, str(error).rstrip(".")
        if is_new:
            previous = overlap(spark, run, current) if current and old else {}
            with run.editing() as record:
                record["previous"] = previous
                # A rollback from this run has to find its views.
                record["config"]["publish"] = settings.model_dump(mode="json")
            write_report(run)
        if current != run and not force:
            _refuse_if_suspect(run, old, damage, settings)
        statements = views.view_changes(spark, run, database) if database else []
        if current and old:
            if not output.files.exists(current.marker("published")):
                _mark(current, "published")
            if old_database := old["config"]["publish"]["database"]:
                views.note_unless_known(current, old_database)
        if current != run:
            output.write(CURRENT, f"{run.id}\n".encode())
        _mark(run, "published")
        output.files.delete(run.marker("refused"))
        if metrics := run.small_table_bytes("metrics"):
            name = run.id.replace(":", "~")  # Hadoop cannot read a file with a colon in its name.
            output.write(f"history/metrics/{name}.parquet", metrics)
        if database:
            views.move_views(spark, run, database, statements)
        for name, run_ids in views.runs_read(output).items():
            if run_ids != [run.id]:
                log.info("The views in %s stay at run %s, which is kept for them", name, run_ids[0])
        if is_new or current == run:  # A rollback removes nothing.
            clean_up(output, settings.keep_runs)


def _refuse_if_suspect(run: Run, old: Record | None, damage: str | None, settings: Publish) -> None:
    is_rollback = run.is_published()
    if damage:
        reason = f"it cannot be checked against the current one. {damage}"
    elif is_rollback:
        reason = "it was published before, so this would be a rollback"
    elif not (reason := objection(run.existing_record(), old, settings) or ""):
        return
    if not is_rollback:
        _mark(run, "refused")
    stays = f" CURRENT stays at {old['run_id']}." if old else ""
    raise InputError(
        f"Run {run.id} is kept but not published: {reason}.{stays} To publish it anyway, use "
        f"publish --force --run-id {run.id}"
    )


def _mark(run: Run, state: str) -> None:
    run.output.write(f"history/{state}/{run.id}", datetime.now(UTC).isoformat().encode())
