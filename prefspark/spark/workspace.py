"""Where a step keeps its tables: a folder, or else the session's own storage."""

import contextlib
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pyspark import StorageLevel
from pyspark.sql import DataFrame, DataFrameReader, Observation, SparkSession
from pyspark.sql import functions as F

from prefspark.spark import jvm
from prefspark.spark.settings import preferring, sized_for

SCRATCH = "_scratch"


@dataclass(frozen=True)
class Workspace:
    """Named tables go to `folder` and unnamed ones to `scratch`. If None, Spark holds them."""

    spark: SparkSession
    folder: str | None = None
    scratch: str | None = None
    shelves: Path | None = None  # On one machine, a folder for the arrays that tasks exchange.

    @classmethod
    def for_job(cls, spark: SparkSession, folder: str, lane: str) -> Self:
        """On one machine no executor can be lost, so a step's own tables need not be Parquet."""
        shelves = _new_shelves(spark)
        return cls(spark, folder, None if shelves else f"{folder}/{SCRATCH}/{lane}", shelves)

    @classmethod
    def for_frames(cls, spark: SparkSession, output: str | None) -> Self:
        folder = f"{output}/frames/{uuid.uuid4().hex}" if output else None
        return cls(spark, folder, folder, _new_shelves(spark))

    def clear_shelves(self) -> None:
        if self.shelves:
            shutil.rmtree(self.shelves, ignore_errors=True)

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

    def save(self, name: str | None, frame: DataFrame, **options: str) -> DataFrame:
        """Compute the frame and cut its lineage. Without a name it lasts only for the step."""
        if self.folder is None:
            return frame.localCheckpoint()
        if name is None and self.scratch is None:
            return frame.localCheckpoint(storageLevel=StorageLevel.DISK_ONLY)
        path = f"{self.folder}/{name}" if name else f"{self.scratch}/{uuid.uuid4().hex}"
        frame.write.options(**options).parquet(path, mode="overwrite")
        return self._reader().schema(frame.schema).parquet(path)

    def save_counted(self, name: str | None, frame: DataFrame) -> tuple[DataFrame, int]:
        """As `save`, counting the rows on the way."""
        counter = Observation()
        saved = self.save(name, frame.observe(counter, F.count("*").alias("rows")))
        return saved, counter.get.get("rows", 0)

    def append(self, name: str, saved: DataFrame, more: DataFrame) -> DataFrame:
        if self.folder is None:
            return saved.union(more.localCheckpoint())
        more.write.parquet(f"{self.folder}/{name}", mode="append")
        return self._reader().schema(saved.schema).parquet(f"{self.folder}/{name}")

    def load(self, name: str) -> DataFrame:
        return self._reader().parquet(f"{self.folder}/{name}")

    @contextlib.contextmanager
    def checkpoints(self) -> Iterator[None]:
        """MLlib's ALS overflows the stack after about 30 iterations without these."""
        with contextlib.ExitStack() as stack:
            folder = self.scratch
            if self.shelves:
                local = tempfile.TemporaryDirectory(dir=self.shelves.parent)
                folder = f"file:{stack.enter_context(local)}"
            if folder:
                stack.enter_context(jvm.checkpoint_folder(self.spark, folder))
            yield

    def _reader(self) -> DataFrameReader:
        # Our own paths are never patterns, whatever brackets the output folder has in its name.
        return self.spark.read.option("__globPaths__", "false")


def _new_shelves(spark: SparkSession) -> Path | None:
    return Path(jvm.temporary_folder(), uuid.uuid4().hex) if jvm.cluster(spark).is_local else None
