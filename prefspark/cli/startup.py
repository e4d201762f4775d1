"""Starting the Spark session that suits a job.

The JVM launches while the models and their libraries are imported, so this file imports neither.
"""

import contextlib
import json
import logging
import math
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from pyspark.sql import SparkSession

from prefspark.cli.interrupt import end_on_interrupt
from prefspark.config.loading import dotted
from prefspark.config.schema import Config
from prefspark.spark import jvm, session

# Below this much input, the JVM's optimising compiler costs more time than it wins back.
SMALL_INPUT_BYTES = 4 * 2**20


@dataclass(frozen=True)
class Startup:
    """The Spark settings that follow from a job's name and config."""

    job: str
    config: Config
    force: bool = False

    def launch(self) -> None:
        session.launch(self._settings, self._workload)

    def spark(self) -> SparkSession:
        """It is left to end with the process, which is quicker than stopping it."""
        # These log each failed query as JSON, before the exception that we explain.
        for name in ("DataFrameQueryContextLogger", "SQLQueryContextLogger", "py4j"):
            logging.getLogger(name).disabled = True
        catalog = {"spark.sql.catalogImplementation": "hive"} if self._needs_catalog else {}
        spark = session.start(catalog | self._settings, self._workload)
        end_on_interrupt()  # pyspark has just put its own handler in place of ours.
        if self._uses_kernels and jvm.cluster(spark).is_local:
            threading.Thread(target=_wake_a_worker, args=[spark], daemon=True).start()
        return spark

    @property
    def _settings(self) -> dict[str, str]:
        given = dotted(self.config.spark).items()
        texts = {key: each if isinstance(each, str) else json.dumps(each) for key, each in given}
        return {f"spark.{key.removeprefix('spark.')}": text for key, text in texts.items()}

    @property
    def _uses_kernels(self) -> bool:
        return self.config.engine == "blocks" and self.job not in ("consensus", "publish")

    @property
    def _needs_catalog(self) -> bool:
        config = self.config
        # A rollback may have views to move, whatever the old run says.
        may_roll_back = self.job == "publish" and (self.force or "://" in (config.output or ""))
        reads_tables = any(source.table for source in config.sources().values())
        return may_roll_back or reads_tables or bool(config.publish.database)

    @cached_property
    def _workload(self) -> session.Workload:
        config = self.config
        models = [config.recommend.model, *(config.evaluate.models if config.evaluate else ())]
        algorithms = [config.models.get(name, {}).get("algorithm", name) for name in models]
        # Rating-level joins and MLlib keep the JVM busy, however small the input.
        if config.engine == "joins" or "mllib_als" in algorithms:
            return session.Workload()
        sizes = [_local_bytes(source.path) for source in config.sources().values()]
        is_small = bool(sizes) and sum(sizes) < SMALL_INPUT_BYTES
        return session.Workload(is_small=is_small, shuffles_little=self._uses_kernels)


def _wake_a_worker(spark: SparkSession) -> None:
    """A Python worker takes seconds to import its libraries. Let it, while the input is read."""

    def load(batches: Iterator[Any]) -> Iterator[Any]:
        from prefspark.blocks.worker import wake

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
