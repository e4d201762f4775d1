"""With `files.py`, all that touches `sparkContext` or the JVM, which Spark Connect lacks."""

import contextlib
import re
from collections.abc import Iterator
from typing import IO, NamedTuple

from pyspark import SparkConf, SparkContext, SparkFiles
from pyspark.java_gateway import launch_gateway
from pyspark.sql import SparkSession


class Cluster(NamedTuple):
    cores: int
    task_cores: int
    is_local: bool


def launch(settings: dict[str, str], errors: IO[bytes] | None) -> SparkConf:
    """Start the JVM, or join that of `spark-submit`. Returns the settings that it has."""
    if SparkContext._gateway is None:
        conf = SparkConf(loadDefaults=False).setAll(list(settings.items()))
        SparkContext._ensure_initialized(
            gateway=launch_gateway(conf, {"stdout": errors, "stderr": errors})
        )
    return SparkConf()


def reason(error: Exception) -> str:
    """What a Java exception says, without its class and its stack."""
    first_line = str(getattr(error, "java_exception", error)).splitlines()[0]
    return re.sub(r"^[\w.$]+: ", "", first_line)


def set_property(key: str, value: str) -> None:
    SparkContext.setSystemProperty(key, value)


def show_log(spark: SparkSession) -> None:
    """A JVM that Python started holds back INFO lines until the level has changed once."""
    for level in ("OFF", spark.sparkContext.getConf().get("spark.log.level", "OFF")):
        spark.sparkContext.setLogLevel(level)


def class_path() -> tuple[str, str]:
    """The running JVM's program and class path."""
    system = SparkContext._jvm.java.lang.System  # type: ignore[union-attr]
    return f"{system.getProperty('java.home')}/bin/java", system.getProperty("java.class.path")


def is_one_machine(master: str) -> bool:
    return master.split("[")[0] == "local"


def cluster(spark: SparkSession) -> Cluster:
    if not isinstance(getattr(spark, "_sc", None), SparkContext):
        return Cluster(cores=2, task_cores=1, is_local=False)
    context = spark.sparkContext
    task_cores = int(spark.conf.get("spark.task.cpus", "1") or 1)
    return Cluster(context.defaultParallelism, task_cores, is_one_machine(str(context.master)))


def temporary_folder() -> str:
    """On the disk that Spark shuffles to. Spark deletes it when the session ends."""
    return SparkFiles.getRootDirectory()


def task_progress() -> tuple[int, int]:
    """The finished and the total tasks of the stages that are running."""
    context = SparkContext._active_spark_context
    if context is None:
        return 0, 0
    tracker = context.statusTracker()
    stages = [stage for stage in map(tracker.getStageInfo, tracker.getActiveStageIds()) if stage]
    return sum(each.numCompletedTasks for each in stages), sum(each.numTasks for each in stages)


@contextlib.contextmanager
def checkpoint_folder(spark: SparkSession, folder: str) -> Iterator[None]:
    """Give the session a checkpoint folder for a while, unless it has its own."""
    context = spark.sparkContext
    if context.getCheckpointDir():
        yield
        return
    context.setCheckpointDir(folder)
    try:
        yield
    finally:
        context._jsc.sc().setCheckpointDir(None)
