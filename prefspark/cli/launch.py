"""Starting Spark for a job, and printing what the job found."""

import contextlib
import json
import logging
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pyspark.sql import SparkSession

from prefspark.cli import printing
from prefspark.cli.stored import StoredRun
from prefspark.config.loading import Settings, dotted
from prefspark.config.recommenders import recommender
from prefspark.config.schema import Config
from prefspark.errors import InputError
from prefspark.pipeline.jobs import Job
from prefspark.spark import jvm, session


def launch(name: str, settings: Settings, run_id: str | None, force: bool = False) -> None:
    job = Job(name, settings, run_id, force)
    config = job.check()
    if run_id:  # The session must suit the settings that the job inherits, such as a catalog.
        with contextlib.suppress(InputError):
            config = job.config_after(StoredRun.open(config.output, run_id).record)
    # A rollback may have views to move, whatever the old run says.
    needs_catalog = name == "publish" and (force or "://" in (config.output or ""))
    uses_kernels = config.engine == "blocks" and name not in ("consensus", "publish")
    run = job.execute(spark_for(config, uses_kernels, needs_catalog))
    steps = run.existing_record()["steps"]
    if name in ("run", "evaluate") and "evaluate" in steps:
        printing.metrics(run.small_table("metrics"), run.small_table("comparisons"))
    if name == "consensus":
        printing.consensus(steps["consensus"]["report"]["topics"])
        printing.consensus_metrics(run.small_table("consensus_metrics"))
    if name == "tune":
        printing.trials(run.small_table("trials"))


def spark_for(
    config: Config, uses_kernels: bool = True, needs_catalog: bool = False
) -> SparkSession:
    """The session is left to end with the process, which is quicker than stopping it."""
    # These log each failed query as JSON, before the exception that we explain.
    for name in ("DataFrameQueryContextLogger", "SQLQueryContextLogger", "py4j"):
        logging.getLogger(name).disabled = True
    own = {
        f"spark.{key.removeprefix('spark.')}": value
        if isinstance(value, str)
        else json.dumps(value)
        for key, value in dotted(config.spark).items()
    }
    sources = config.sources().values()
    needs_catalog |= bool(config.publish.database) or any(source.table for source in sources)
    # Rating-level joins and MLlib keep the JVM busy, however small the input.
    models = [config.recommend.model, *(config.evaluate.models if config.evaluate else ())]
    is_light = config.engine == "blocks" and not any(
        recommender(name, config).needs_spark for name in models
    )
    sizes = [_local_bytes(source.path) for source in sources]
    is_known = is_light and sizes and None not in sizes
    spark = session.start(
        own,
        sum(filter(None, sizes)) if is_known else None,
        needs_catalog,
        is_light and uses_kernels,
    )
    if uses_kernels and jvm.cluster(spark).is_local:
        threading.Thread(target=_wake_a_worker, args=[spark], daemon=True).start()
    return spark


def _wake_a_worker(spark: SparkSession) -> None:
    """A Python worker takes seconds to import its libraries. Let it, while the input is read."""

    def load(batches: Iterator[Any]) -> Iterator[Any]:
        from prefspark.kernels.compiled import wake

        wake()
        return batches

    with contextlib.suppress(Exception):  # The job's own tasks will say what is wrong.
        spark.range(0, 1, 1, 1).mapInArrow(load, "id long").collect()


def _local_bytes(path: str | None) -> int | None:
    if not path or not Path(path).exists():
        return None
    return sum(
        file.stat().st_size for file in (Path(path), *Path(path).rglob("*")) if file.is_file()
    )
