"""The one id encoding: ids of any type get dense numbers, in the order of the ids."""

from dataclasses import dataclass

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from prefspark.blocks.layout import RATING_BYTES, ROW_BYTES
from prefspark.spark.workspace import Workspace

LARGEST_BROADCAST = 1_000_000


@dataclass(frozen=True)
class Numbers:
    """For the side "user", `table` has user_id, user (its number), ratings and ratings_before."""

    side: str
    table: DataFrame
    count: int
    ratings: int
    most_ratings: int = 0  # Of any one id. Known only where the numbers were made.

    @property
    def id(self) -> str:
        return f"{self.side}_id"

    @property
    def id_type(self) -> str:
        return self.table.schema[self.id].dataType.simpleString()

    def encode(self, frame: DataFrame, how: str = "inner") -> DataFrame:
        """Replace ids by numbers. An inner join drops the ids that have none."""
        return frame.join(self._lookup(self.id, self.side), self.id, how).drop(self.id)

    def decode(self, frame: DataFrame, prefix: str = "", how: str = "inner") -> DataFrame:
        """Replace the numbers in column prefix + side by ids."""
        number = prefix + self.side
        return frame.join(self._lookup(prefix + self.id, number), number, how).drop(number)

    def bounds(self, blocks: int) -> tuple[int, ...]:
        """Ranges of numbers that each need about the same memory."""
        if blocks == 1:
            return 0, self.count
        share = (self.ratings * RATING_BYTES + self.count * ROW_BYTES) / blocks
        before = F.col("ratings_before") * RATING_BYTES + F.col(self.side).cast("long") * ROW_BYTES
        firsts = self.table.groupBy(F.floor(before / share)).agg(F.min(self.side)).collect()
        return tuple(
            min((first for block, first in firsts if block >= number), default=self.count)
            for number in range(blocks + 1)
        )

    def _lookup(self, id_name: str, number_name: str) -> DataFrame:
        lookup = self.table.selectExpr(f"{self.id} AS {id_name}", f"{self.side} AS {number_name}")
        return broadcast_if_small(lookup, self.count)


def broadcast_if_small(ids: DataFrame, count: int) -> DataFrame:
    """The hint for many ids also keeps Spark from broadcasting the other side of the join."""
    return F.broadcast(ids) if count <= LARGEST_BROADCAST else ids.hint("shuffle_hash")


def number(levels: DataFrame, side: str, workspace: Workspace, name: str | None) -> Numbers:
    """One task sorts the distinct ids, spilling to disk if need be. The driver sees none."""
    in_order = f"OVER (ORDER BY {side}_id ROWS UNBOUNDED PRECEDING)"
    mentions = {"user": ("user_id", "size(items)"), "item": ("explode(items)", "1")}[side]
    table = (
        levels.selectExpr(f"{mentions[0]} AS {side}_id", f"{mentions[1]} AS ratings")
        .groupBy(f"{side}_id")
        .agg(F.sum("ratings").alias("ratings"))
        .selectExpr(
            f"{side}_id",
            f"int(count(*) {in_order} - 1) AS {side}",
            "ratings",
            f"sum(ratings) {in_order} - ratings AS ratings_before",
        )
    )
    saved, totals = workspace.save_totalled(
        name, table, count="count(*)", ratings="sum(ratings)", most="max(ratings)"
    )
    return Numbers(side, saved, totals["count"], totals["ratings"], totals["most"])
