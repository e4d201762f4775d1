"""Keeping a run's record true to its files: a step counts only once it is whole."""

import contextlib
import importlib.metadata
import platform
import time
from collections.abc import Iterable

from pyspark.sql import SparkSession

from prefspark import __version__
from prefspark.config.loading import merged, validated
from prefspark.config.schema import Config
from prefspark.errors import InputError
from prefspark.progress import working
from prefspark.runner import plan
from prefspark.runner.run_steps import Steps
from prefspark.runs.output import Run
from prefspark.runs.record import Record
from prefspark.spark import jvm
from prefspark.spark.settings import SMALL_QUERIES, preferring


def require_steps(run: Run, steps: Iterable[str], config: Config | None) -> None:
    for step in steps:
        if fault := plan.fault(run.record(), step, config):
            raise InputError(f"Run {run.id} is incomplete: {fault}. Run {step} first.")


def forget_steps(run: Run, steps: tuple[str, ...]) -> None:
    """Unrecord the steps before touching their files, so that half of one never counts as done."""
    is_new = run.record() is None
    tables = [table for step in steps for table in plan.STEPS[step].writes]
    with run.editing() as record:
        for part, names in (("steps", steps), ("seconds", steps), ("rows", tables)):
            record[part] = {key: value for key, value in record[part].items() if key not in names}
    if not is_new:
        run.output.files.delete(run.marker("refused"))
        for table in tables:
            run.delete(table)


def record_runs_used(run: Run, model_run: str | None, runs_read: set[str]) -> None:
    """Clean-up spares these runs from now on, and not only once a step has finished."""
    if not model_run and not runs_read:
        return
    with run.editing() as record:
        record["reads_runs"] = sorted({*record.get("reads_runs", ()), *runs_read})
        if model_run:
            record["config"] = merged(record["config"], {"recommend": {"from_run": model_run}})


def do_step(steps: Steps, name: str) -> None:
    run, spark, started = steps.run, steps.workspace.spark, time.perf_counter()
    try:
        with working(name, jvm.task_progress):
            done = steps.do(name)
        finished = time.perf_counter()
        with preferring(spark, SMALL_QUERIES):
            described = done.describe()
    finally:
        if scratch := steps.workspace.scratch:
            with contextlib.suppress(Exception):  # Whatever stopped the step is the better error.
                run.output.confirm_locks()
                run.output.files.delete(scratch)
    with run.editing() as record:
        given = steps.config.model_dump(mode="json", exclude_unset=True, exclude={"spark"})
        record["steps"][name] = done.facts | {"report": described, "settings": given}
        record["rows"] |= done.rows
        seconds = record["seconds"]
        seconds[name] = round(finished - started, 3)
        seconds["report"] = round(seconds.get("report", 0) + time.perf_counter() - finished, 3)
        _summarise(record, spark)


def _summarise(record: Record, spark: SparkSession) -> None:
    whole = validated(plan.inherited(record))
    # [spark] may hold credentials, and says nothing of the results.
    record["config"] = whole.model_dump(mode="json", exclude={"spark"})
    record["versions"] = record["versions"] or {
        "prefspark": __version__,
        "python": platform.python_version(),
        "spark": spark.version,
        **{
            name: importlib.metadata.version(name)
            for name in ("numpy", "scipy", "numba", "pyarrow")
        },
    }
