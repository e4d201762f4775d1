"""Where a step keeps its tables: a folder, or else the session's own storage."""

import contextlib
import shutil
import tempfile
import threading
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypeVar

from py4j.protocol import Py4JJavaError
from pyspark import StorageLevel, inheritable_thread_target
from pyspark.sql import DataFrame, DataFrameReader, Observation, SparkSession
from pyspark.sql import functions as F

from prefspark.spark import jvm
from prefspark.spark.files import Files
from prefspark.spark.settings import preferring, sized_for

Result = TypeVar("Result")
SCRATCH = "_scratch"
_checkpointing = threading.Lock()  # A session has one checkpoint folder, for all its threads.
# Beyond this, a cluster's own network carries more than the one server of a mounted folder.
MOST_CORES_ON_A_MOUNT = 16


@dataclass(frozen=True)
class Workspace:
    """Named tables go to `folder` and unnamed ones to `scratch`. If None, Spark holds them."""

    spark: SparkSession
    folder: str | None = None
    scratch: str | None = None
    shelves: Path | None = None  # A folder that all tasks reach, for the arrays that they exchange.
    # Raises if the folder is no longer this process's to write.
    before_writing: Callable[[], None] = lambda: None

    @classmethod
    def for_job(
        cls, spark: SparkSession, folder: str, lane: str, before_writing: Callable[[], None]
    ) -> Self:
        """On one machine no executor can be lost, so a step's own tables need not be Parquet."""
        if shelves := _local_shelves(spark):
            return cls(spark, folder, None, shelves, before_writing)
        scratch = f"{folder}/{SCRATCH}/{lane}"
        mounted = Files.local_path(scratch)
        shelves = Path(f"{mounted}-shelves") if mounted else None
        return cls(spark, folder, scratch, shelves, before_writing)

    @classmethod
    def for_frames(cls, spark: SparkSession, output: str | None) -> Self:
        folder = f"{output}/frames/{uuid.uuid4().hex}" if output else None
        return cls(spark, folder, folder, _local_shelves(spark))

    def open_shelves(self) -> Path | None:
        """The folder, ready for new files, unless arrays should pass through the shuffle."""
        cluster = jvm.cluster(self.spark)
        if not self.shelves or (not cluster.is_local and cluster.cores > MOST_CORES_ON_A_MOUNT):
            return None
        if not self.shelves.exists():  # Spark gives it the permissions that executors need.
            Files(self.spark).make_folder(f"file:{self.shelves}")
        return self.shelves

    @contextlib.contextmanager
    def emptied_shelves(self) -> Iterator[None]:
        """Before as well as after, since a killed attempt may have left them full."""
        with contextlib.ExitStack() as stack:
            if self.shelves:
                shutil.rmtree(self.shelves, ignore_errors=True)
                stack.callback(shutil.rmtree, self.shelves, ignore_errors=True)
            yield

    @property
    def cores(self) -> int:
        cluster = jvm.cluster(self.spark)
        return max(cluster.cores // cluster.task_cores, 1)

    def cores_per_task(self, tasks: int) -> int:
        """On one machine, a stage with few tasks may use the cores that would be idle."""
        cluster = jvm.cluster(self.spark)
        return max(cluster.task_cores, cluster.cores // tasks if cluster.is_local else 1)

    def sized_for(self, rows: int) -> contextlib.AbstractContextManager[None]:
        return preferring(self.spark, sized_for(rows, self.cores))

    def start(self, pool: Executor, work: Callable[..., Result], *arguments: Any) -> Future[Result]:
        """Work in the background. Its Spark jobs stay in the caller's group and scheduler pool."""
        inherit = inheritable_thread_target(self.spark)  # No function if threads are not pinned.
        return pool.submit(inherit(work) if callable(inherit) else work, *arguments)

    def save(self, name: str | None, frame: DataFrame, **options: str) -> DataFrame:
        """Compute the frame and cut its lineage. Without a name it lasts only for the step."""
        # New names keep Spark from mistaking a checkpoint's columns for those that it came from.
        frame = frame.toDF(*frame.columns)
        if self.folder is None:
            return frame.localCheckpoint()
        if name is None and self.scratch is None:
            return frame.localCheckpoint(storageLevel=StorageLevel.DISK_ONLY)
        path = f"{self.folder}/{name}" if name else f"{self.scratch}/{uuid.uuid4().hex}"
        self.before_writing()
        frame.write.options(**options).parquet(path, mode="overwrite")
        return literal_reader(self.spark).schema(frame.schema).parquet(path)

    def save_totalled(
        self, name: str | None, frame: DataFrame, *, onto: DataFrame | None = None, **totals: str
    ) -> tuple[DataFrame, Counter[str]]:
        """As `save`, computing SQL aggregates on the way. Rows may go `onto` the saved table."""
        observation = Observation()
        frame = frame.observe(observation, *(F.expr(sql).alias(key) for key, sql in totals.items()))
        saved = self.save(name, frame) if onto is None else self._append(name, onto, frame)
        return saved, Counter({key: value or 0 for key, value in observed(observation).items()})

    def save_counted(self, name: str | None, frame: DataFrame) -> tuple[DataFrame, int]:
        saved, totals = self.save_totalled(name, frame, rows="count(*)")
        return saved, totals["rows"]

    def load(self, name: str) -> DataFrame:
        return literal_reader(self.spark).parquet(f"{self.folder}/{name}")

    @contextlib.contextmanager
    def checkpoints(self) -> Iterator[None]:
        """MLlib's ALS overflows the stack after about 30 iterations without these."""
        with contextlib.ExitStack() as stack:
            stack.enter_context(_checkpointing)
            folder = self.scratch
            if jvm.cluster(self.spark).is_local:
                local = tempfile.TemporaryDirectory(dir=jvm.temporary_folder())
                folder = f"file:{stack.enter_context(local)}"
            if folder:
                stack.enter_context(jvm.checkpoint_folder(self.spark, folder))
            yield

    def _append(self, name: str | None, saved: DataFrame, more: DataFrame) -> DataFrame:
        if self.folder is None or name is None:
            return saved.union(self.save(None, more))
        self.before_writing()
        more.write.parquet(f"{self.folder}/{name}", mode="append")
        return literal_reader(self.spark).schema(saved.schema).parquet(f"{self.folder}/{name}")


def literal_reader(spark: SparkSession) -> DataFrameReader:
    """It takes no path for a pattern, whatever brackets the path has."""
    return spark.read.option("__globPaths__", "false")


def observed(observation: Observation) -> dict[str, Any]:
    """Its values, or none at all if Spark found the query empty and dropped them from its plan."""
    try:
        return observation.get
    except Py4JJavaError as error:
        if "AssertionError" not in str(error):
            raise
        return {}


def _local_shelves(spark: SparkSession) -> Path | None:
    return Path(jvm.temporary_folder(), uuid.uuid4().hex) if jvm.cluster(spark).is_local else None
