"""Blocks as DataFrame rows: a join is one shuffle, and then a kernel under `mapInArrow`."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, Self

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema

from prefspark.blocks import codec
from prefspark.blocks.collection import Block, Blocks, Work
from prefspark.kernels import compiled
from prefspark.spark.workspace import Workspace

# Blocks smaller than this share a task, because each task has a fixed cost.
SMALLEST_TASK_MB = 32
# Pieces are large and do not compress, and a reader holds one row group at a time.
PARQUET_OPTIONS = {
    "compression": "none",
    "parquet.enable.dictionary": "false",
    "parquet.column.statistics.enabled#data": "false",
    "parquet.block.size": str(16 * 2**20),
    "parquet.page.size.row.check.min": "1",
    "parquet.page.size.row.check.max": "8",
}


@dataclass(frozen=True)
class SparkBlocks(Blocks):
    frame: DataFrame
    count: int
    block_mb: float
    workspace: Workspace
    is_stored: bool = False
    # Maps cost no stage of their own: the task that receives a block applies them.
    maps: tuple[Callable[[Block], Block], ...] = ()

    def join(self, work: Work, *others: Self) -> Self:
        def send(number: int, *inputs: list[Block]) -> Iterator[pa.RecordBatch]:
            return codec.encode((to, number, block) for to, block in work(number, *inputs))

        frame = self.table(send, codec.SCHEMA, *others)
        return replace(self, frame=frame, is_stored=False, maps=())

    def table(
        self, work: Callable[..., Iterable[pa.RecordBatch]], schema: pa.Schema, *others: Self
    ) -> DataFrame:
        """As `join`, for work that yields the rows of an ordinary table."""
        inputs = (self, *others)
        maps = [each.maps for each in inputs]
        tasks = min(
            self.count,
            max(self.workspace.cores, math.ceil(self.count * self.block_mb / SMALLEST_TASK_MB)),
        )
        cores = self.workspace.cores_per_task(tasks)

        def run(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            compiled.threads.set(cores)
            received = codec.decode(batches)
            for number in sorted({number for number, _ in received}):
                groups = [received.pop((number, place), []) for place in range(len(maps))]
                yield from work(number, *map(_apply, maps, groups))

        frames = [each.frame.withColumn("input", F.lit(n)) for n, each in enumerate(inputs)]
        rows = reduce(DataFrame.union, frames)
        if tasks == 1 and all(each.is_stored for each in inputs):
            rows = rows.coalesce(1)
        else:
            keys = ",".join(map(str, _partition_keys(tasks)))
            rows = rows.repartition(tasks, F.expr(f"array({keys})[block % {tasks}]"))
        return rows.mapInArrow(run, from_arrow_schema(schema))

    def map(self, function: Callable[[Block], Block]) -> Self:
        return replace(self, maps=(*self.maps, function))

    def everywhere(self, count: int) -> Self:
        number = f"explode(sequence(0, {count - 1}))" if count > 1 else "0"
        frame = self.frame.selectExpr(
            f"{number} AS block", "shiftleft(bigint(block), 32) + sender AS sender",
            *codec.SCHEMA.names[2:],
        )  # fmt: skip
        return replace(self, frame=frame, count=count)

    def part(self, name: str) -> Self:
        source = self.keep() if self.maps else self
        inside = source.frame.where(F.col("name").startswith(f"{name}/"))
        frame = inside.withColumn("name", F.expr(f"substr(name, {len(name) + 2})"))
        return replace(source, frame=frame)

    def narrowed(self, count: int) -> Self:
        """Only the blocks numbered below `count`."""
        return replace(self, frame=self.frame.where(f"block < {count}"), count=count)

    def keep(self, name: str | None = None) -> Self:
        """With a name, the blocks become a table of the run."""
        if self.is_stored and not self.maps and name is None:
            return self
        source = self.join(_unchanged) if self.maps else self
        frame = self.workspace.save(name, source.frame, **PARQUET_OPTIONS)
        return replace(source, frame=frame, is_stored=True)

    def collect(self) -> list[Block]:
        source = self.join(_unchanged) if self.maps else self
        received = codec.decode(source.frame.withColumn("input", F.lit(0)).toArrow().to_batches())
        return [block for key in sorted(received) for block in received[key]]


def _unchanged(number: int, own: list[Block]) -> Iterator[tuple[int, Block]]:
    return ((number, block) for block in own)


def _apply(maps: tuple[Callable[[Block], Block], ...], blocks: list[Block]) -> list[Any]:
    for function in maps:
        blocks = [function(block) for block in blocks]
    return blocks


def _partition_keys(partitions: int) -> list[int]:
    """For each partition, a key that Spark hashes into it.

    Hashing block numbers themselves would give some tasks two blocks and others none.
    """
    keys: dict[int, int] = {}
    candidates = itertools.count()
    while len(keys) < partitions:
        key = next(candidates)
        keys.setdefault(_murmur3(key) % partitions, key)
    return [keys[partition] for partition in range(partitions)]


def _murmur3(key: int) -> int:
    """Spark's `hash` of an int."""

    def rotate(value: int, bits: int) -> int:
        value %= 2**32
        return (value << bits | value >> (32 - bits)) % 2**32

    state = 42 ^ rotate(key * 0xCC9E2D51, 15) * 0x1B873593
    state = (rotate(state, 13) * 5 + 0xE6546B64) % 2**32 ^ 4
    for shift, multiplier in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        state = (state ^ state >> shift) * multiplier % 2**32
    return state - 2**32 * (state >= 2**31)
