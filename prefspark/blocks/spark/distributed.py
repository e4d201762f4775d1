"""Blocks on Spark: a join brings them together, and runs a kernel under `mapInArrow`.

They travel as rows through a shuffle, or as files on a shelf where all tasks share a disk.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, Self

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql.pandas.types import from_arrow_schema

from prefspark.blocks import rows, worker
from prefspark.blocks.collection import Block, Blocks, Sent, Work
from prefspark.blocks.shelf import LOCATIONS, Shelf, Shelved
from prefspark.blocks.spark.placement import by_block, task_count
from prefspark.blocks.spark.shuffled import Rows, only_numbers
from prefspark.kernels import parallel
from prefspark.spark.settings import NO_REPLANNING, preferring
from prefspark.spark.workspace import Workspace

TableWork = Callable[..., Iterable[pa.RecordBatch]]
# A sender's number and the blocks that it sends, to the rows that its task yields.
Post = Callable[[int, Sent], Iterator[pa.RecordBatch]]


@dataclass(frozen=True)
class SparkBlocks(Blocks):
    source: Rows | Shelved
    count: int
    block_mb: float
    workspace: Workspace
    # Maps cost no stage of their own: the task that receives a block applies them.
    maps: tuple[Callable[[Block], Block], ...] = ()

    def join(self, work: Work, *others: Self) -> Self:
        def tasks(post: Post, schema: pa.Schema) -> DataFrame:
            return self.table(lambda n, *inputs: post(n, work(n, *inputs)), schema, *others)

        source = posted(tasks, self.count, self.workspace, needs=(self, *others))
        return replace(self, source=source, maps=())

    def table(self, work: TableWork, schema: pa.Schema, *others: Self) -> DataFrame:
        """As `join`, for work that yields the rows of an ordinary table.

        The table is lazy. Hold on to the blocks until it is computed, or their shelves are freed.
        """
        inputs = (self, *others)
        maps = [each.maps for each in inputs]
        shelved = [each.source if isinstance(each.source, Shelved) else None for each in inputs]
        tasks = task_count(self.count, self.block_mb, self.workspace.cores, all(shelved))
        cores = self.workspace.cores_per_task(tasks)

        def run(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            worker.wake()
            parallel.threads.set(cores)
            received = rows.decode(batches)
            for number in sorted({number for number, _ in received}):
                groups = [
                    each.numbered(number) if each else received.pop((number, place), [])
                    for place, each in enumerate(shelved)
                ]
                if any(groups):
                    yield from work(number, *map(_apply, maps, groups))

        placed = self._placed([each.source for each in inputs], tasks)
        return placed.mapInArrow(run, from_arrow_schema(schema))

    def map(self, function: Callable[[Block], Block]) -> Self:
        return replace(self, maps=(*self.maps, function))

    def everywhere(self, count: int) -> Self:
        return replace(self, source=self.source.everywhere(count), count=count)

    def part(self, name: str) -> Self:
        return replace(self, source=self._mapped().source.part(name), maps=())

    def narrowed(self, count: int) -> Self:
        return replace(self, source=self.source.narrowed(count), count=count)

    def keep(self) -> Self:
        mapped = self._mapped()
        if mapped.source.is_computed:
            return mapped
        with preferring(self.workspace.spark, NO_REPLANNING):  # Joins of blocks have one good plan.
            return mapped.store(None)

    def store(self, name: str | None) -> Self:
        """As `keep`, leaving the session's settings alone. A name makes a table of the run too."""
        mapped = self._mapped()
        if name is None and mapped.source.is_computed:
            return mapped
        if isinstance(mapped.source, Shelved):
            frame = mapped.table(lambda n, own: rows.encode(n, _unchanged(n, own)), rows.SCHEMA)
            self.workspace.save(name, frame, **rows.PARQUET_OPTIONS)
            return mapped
        frame = self.workspace.save(name, mapped.source.frame, **rows.PARQUET_OPTIONS)
        return replace(mapped, source=Rows(frame))

    def shelved(self) -> Self:
        """Stored blocks that will be joined many times, taken out of their table once."""
        is_tabled = self.count > 1 and isinstance(self.source, Rows)
        return self.join(_unchanged) if is_tabled and self.workspace.open_shelves() else self

    def collect(self) -> list[Block]:
        return self._mapped().source.collect()

    def _placed(self, sources: list[Rows | Shelved], tasks: int) -> DataFrame:
        """The rows that each task receives. Of shelved blocks, it needs only the numbers."""
        frames = [each.as_input(n) for n, each in enumerate(sources) if isinstance(each, Rows)]
        if len(frames) < len(sources):
            numbers = only_numbers(self.workspace.spark, self.count, tasks)
            if not frames:
                return numbers
            frames.append(numbers)
        frame = reduce(DataFrame.union, frames)
        is_at_hand = tasks == 1 and all(each.is_computed for each in sources)
        return frame.coalesce(1) if is_at_hand else by_block(frame, tasks)

    def _mapped(self) -> Self:
        return self.join(_unchanged) if self.maps else self


def posted(
    tasks: Callable[[Post, pa.Schema], DataFrame],
    count: int,
    workspace: Workspace,
    needs: tuple[object, ...],
) -> Rows | Shelved:
    """What some tasks send: onto a shelf at once if there is one, else as lazy rows."""
    folder = workspace.open_shelves()
    if folder is None:
        return Rows(tasks(rows.encode, rows.SCHEMA), needs)
    shelf = Shelf.new(folder)
    return Shelved.of(shelf, count, tasks(shelf.put, LOCATIONS).collect())


def _unchanged(number: int, own: list[Block]) -> Sent:
    return ((number, block) for block in own)


def _apply(maps: tuple[Callable[[Block], Block], ...], blocks: list[Block]) -> list[Any]:
    for function in maps:
        blocks = [function(block) for block in blocks]
    return blocks
