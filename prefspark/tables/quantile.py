"""An exact quantile. Spark's approximate one would depend on how rows are partitioned."""

from pyspark.sql import DataFrame
from pyspark.sql import functions as F


def quantile(frame: DataFrame, column: str, share: float) -> float | None:
    """The lowest value that at least `share` of the rows do not exceed."""
    running = (
        frame.groupBy(column)
        .agg(F.count("*").alias("rows"))
        .selectExpr(
            column,
            f"sum(rows) OVER (ORDER BY {column} ROWS UNBOUNDED PRECEDING) AS up_to",
            "sum(rows) OVER () AS total",
        )
    )
    return running.where(f"up_to >= {share} * total").agg(F.min(column)).collect()[0][0]
