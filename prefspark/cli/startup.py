"""Starting the Spark session that suits a job."""

import contextlib
import json
import logging
import math
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pyspark.sql import SparkSession

from prefspark.config.loading import dotted
from prefspark.config.recommenders import recommender
from prefspark.config.schema import Config
from prefspark.pipeline.jobs import Job
from prefspark.spark import jvm, session

# Below this much input, the JVM's optimising compiler costs more time than it wins back.
SMALL_INPUT_BYTES = 4 * 2**20


def spark_for(job: Job, config: Config) -> SparkSession:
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
    uses_kernels = config.engine == "blocks" and job.name not in ("consensus", "publish")
    if _needs_catalog(job, config):
        own.setdefault("spark.sql.catalogImplementation", "hive")
    spark = session.start(own, _workload(config, uses_kernels))
    if uses_kernels and jvm.cluster(spark).is_local:
        threading.Thread(target=_wake_a_worker, args=[spark], daemon=True).start()
    return spark


def _needs_catalog(job: Job, config: Config) -> bool:
    # A rollback may have views to move, whatever the old run says.
    may_roll_back = job.name == "publish" and (job.force or "://" in (config.output or ""))
    reads_tables = any(source.table for source in config.sources().values())
    return may_roll_back or reads_tables or bool(config.publish.database)


def _workload(config: Config, uses_kernels: bool) -> session.Workload:
    # Rating-level joins and MLlib keep the JVM busy, however small the input.
    models = [config.recommend.model, *(config.evaluate.models if config.evaluate else ())]
    if config.engine == "joins" or any(recommender(name, config).needs_spark for name in models):
        return session.Workload()
    sizes = [_local_bytes(source.path) for source in config.sources().values()]
    is_small = bool(sizes) and sum(sizes) < SMALL_INPUT_BYTES
    return session.Workload(is_small=is_small, shuffles_blocks=uses_kernels)


def _wake_a_worker(spark: SparkSession) -> None:
    """A Python worker takes seconds to import its libraries. Let it, while the input is read."""

    def load(batches: Iterator[Any]) -> Iterator[Any]:
        from prefspark.kernels.compiled import wake

        wake()
        return batches

    with contextlib.suppress(Exception):  # The job's own tasks will say what is wrong.
        spark.range(0, 1, 1, 1).mapInArrow(load, "id long").collect()


def _local_bytes(path: str | None) -> float:
    if not path or not Path(path).exists():
        return math.inf
    return sum(
        file.stat().st_size for file in (Path(path), *Path(path).rglob("*")) if file.is_file()
    )
