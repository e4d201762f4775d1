"""Blocks as DataFrame rows: a join is one shuffle, and then a kernel under `mapInArrow`."""

import uuid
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
from prefspark.blocks.placement import by_block, task_count
from prefspark.blocks.shelf import Shelf, shelves_in
from prefspark.kernels import compiled, parallel
from prefspark.spark.workspace import Workspace

# Pieces are large and do not compress, and a reader holds one row group at a time.
PARQUET_OPTIONS = {
    "compression": "none",
    "parquet.enable.dictionary": "false",
    "parquet.column.statistics.enabled#data": "false",
    "parquet.block.size": str(4 * 2**20),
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
    shelf: Shelf | None = None  # Where the large arrays are, if not in the rows.

    def join(self, work: Work, *others: Self) -> Self:
        folder = self.workspace.shelves if self.count > 1 or self.shelf else None
        return self._join(work, others, Shelf(folder, uuid.uuid4().hex) if folder else None)

    def _join(self, work: Work, others: tuple[Self, ...], shelf: Shelf | None) -> Self:
        def send(number: int, *inputs: list[Block]) -> Iterator[pa.RecordBatch]:
            return codec.encode(((to, number, block) for to, block in work(number, *inputs)), shelf)

        frame = self.table(send, codec.SCHEMA, *others)
        return replace(self, frame=frame, is_stored=False, maps=(), shelf=shelf)

    def table(
        self, work: Callable[..., Iterable[pa.RecordBatch]], schema: pa.Schema, *others: Self
    ) -> DataFrame:
        """As `join`, for work that yields the rows of an ordinary table."""
        inputs = (self, *others)
        maps = [each.maps for each in inputs]
        tasks = task_count(self.count, self.block_mb, self.workspace.cores)
        cores, shelves = self.workspace.cores_per_task(tasks), self.workspace.shelves

        def run(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            compiled.wake()
            parallel.threads.set(cores)
            received = codec.decode(batches, shelves)
            for number in sorted({number for number, _ in received}):
                groups = [received.pop((number, place), []) for place in range(len(maps))]
                yield from work(number, *map(_apply, maps, groups))

        frames = [each.frame.withColumn("input", F.lit(n)) for n, each in enumerate(inputs)]
        rows = reduce(DataFrame.union, frames)
        is_at_hand = tasks == 1 and all(each.is_stored for each in inputs)
        rows = rows.coalesce(1) if is_at_hand else by_block(rows, tasks)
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
        return replace(self, frame=self.frame.where(f"block < {count}"), count=count)

    def keep(self) -> Self:
        if self.maps:
            return self.join(_unchanged).keep()
        return self if self.is_stored else self._saved(None)

    def store(self, name: str | None) -> Self:
        """As `keep`, with no array left on a shelf. With a name, this is a table of the run."""
        whole = self._join(_unchanged, (), None) if self.maps or self.shelf else self
        return whole if whole.is_stored and name is None else whole._saved(name)

    def _saved(self, name: str | None) -> Self:
        frame = self.workspace.save(name, self.frame, **PARQUET_OPTIONS)
        return replace(self, frame=frame, is_stored=True)

    def shelved(self) -> Self:
        """Stored blocks that will be joined many times, taken out of their table once."""
        return self.join(_unchanged).keep() if self.workspace.shelves and self.count > 1 else self

    def discard(self) -> None:
        if self.shelf:
            self.shelf.clear()

    def tidily(self, work: Callable[[], list[Blocks]]) -> list[Blocks]:
        if not (folder := self.workspace.shelves):
            return work()
        earlier, results = shelves_in(folder), work()
        needed = {each.shelf for each in results if isinstance(each, SparkBlocks)}
        for shelf in shelves_in(folder) - earlier - needed:
            shelf.clear()
        return results

    def collect(self) -> list[Block]:
        source = self.join(_unchanged) if self.maps else self
        rows = source.frame.withColumn("input", F.lit(0)).toArrow()
        received = codec.decode(rows.to_batches(), self.workspace.shelves)
        return [block for key in sorted(received) for block in received[key]]


def _unchanged(number: int, own: list[Block]) -> Iterator[tuple[int, Block]]:
    return ((number, block) for block in own)


def _apply(maps: tuple[Callable[[Block], Block], ...], blocks: list[Block]) -> list[Any]:
    for function in maps:
        blocks = [function(block) for block in blocks]
    return blocks
