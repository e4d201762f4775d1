"""Blocks as a DataFrame of their rows, which a shuffle moves."""

from dataclasses import dataclass, replace
from typing import Self

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from prefspark.blocks.collection import Block
from prefspark.blocks.rows import SCHEMA, decode_table


@dataclass(frozen=True)
class Rows:
    frame: DataFrame
    # Until it is computed, a frame holds on to the blocks that it is made from.
    pending: tuple[object, ...] = ()

    @property
    def is_computed(self) -> bool:
        return not self.pending

    def everywhere(self, count: int) -> Self:
        number = f"explode(sequence(0, {count - 1}))" if count > 1 else "0"
        labels = f"{number} AS block", "shiftleft(bigint(block), 32) + sender AS sender"
        return replace(self, frame=self.frame.selectExpr(*labels, *SCHEMA.names[2:]))

    def part(self, name: str) -> Self:
        inside = self.frame.where(F.col("name").startswith(f"{name}/"))
        shorter = F.expr(f"substr(name, {len(name) + 2})")
        return replace(self, frame=inside.withColumn("name", shorter))

    def narrowed(self, count: int) -> Self:
        return replace(self, frame=self.frame.where(f"block < {count}"))

    def collect(self) -> list[Block]:
        return decode_table(self.frame.toArrow().to_batches())

    def as_input(self, place: int) -> DataFrame:
        return self.frame.withColumn("input", F.lit(place))


def only_numbers(spark: SparkSession, count: int, tasks: int) -> DataFrame:
    """An empty array of no input under each number, already shared out among the tasks."""
    return spark.sql(
        "SELECT int(id) AS block, 0L AS sender, '' AS name, 'u1' AS dtype, '0' AS shape, "
        f"0L AS offset, x'' AS data, -1 AS input FROM range(0, {count}, 1, {tasks})"
    )
