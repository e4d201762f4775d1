"""A table of users and their items, packed into one sparse block for each range of users."""

from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema

from prefspark.blocks.collection import Block
from prefspark.blocks.layout import Layout
from prefspark.blocks.spark.distributed import Post, SparkBlocks, posted
from prefspark.blocks.spark.placement import by_block, task_count
from prefspark.kernels.arrays import from_lengths, select_entries, with_values
from prefspark.spark.workspace import Workspace

IDS_PER_ROW = 4096


def pack(
    groups: DataFrame,
    values: dict[str, str],
    layout: Layout,
    block_mb: float,
    workspace: Workspace,
    item_numbers: DataFrame | None = None,
) -> SparkBlocks:
    """Blocks with `first`, their first user, and the result of each name -> SQL in `values`.

    A row of `groups` has a `user` number and an array of `items` that share the row's values:
    Spark hands arrays to Python many times faster than rows. No pair may occur twice. The first
    value becomes a sparse matrix, and the others arrays in its order.

    Items are numbers, or ids to look up in `item_numbers`, where unknown ones are dropped.
    """
    names, tasks = list(values), task_count(layout.count, block_mb, workspace.cores)
    rows = groups.selectExpr(
        f"{block_of(layout.user_bounds)} AS block", "user", "items",
        *(f"{sql} AS {name}" for name, sql in values.items()),
    )  # fmt: skip
    # Rows without a user bring each task the item numbers, and make sure that it runs at all.
    each_task = f"explode(sequence(0, {tasks - 1})) AS block"
    if item_numbers is None:
        extra = groups.sparkSession.range(1).selectExpr(each_task, "0 AS run")
    else:
        in_order = "sort_array(collect_list(struct(item, item_id))).item_id AS items"
        runs = item_numbers.groupBy(F.expr(f"item div {IDS_PER_ROW} AS run")).agg(F.expr(in_order))
        extra = runs.selectExpr(each_task, "run", "items")
    has_ids = item_numbers is not None

    def assemble(post: Post, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        if not (received := list(batches)):
            return
        table = pa.Table.from_batches(received)
        lookup = table.filter(pc.field("user").is_null()).sort_by("run")
        ids = pc.list_flatten(lookup["items"]) if has_ids else None
        for number in range(lookup["block"][0].as_py(), layout.count, tasks):
            own = table.filter((pc.field("block") == number) & pc.field("user").is_valid())
            first, last = layout.user_bounds[number : number + 2]
            block = _block(own, names, ids, first, (last - first, layout.items))
            yield from post(0, [(number, block)])

    placed = by_block(rows.unionByName(extra, allowMissingColumns=True), tasks)

    def send(post: Post, schema: pa.Schema) -> DataFrame:
        return placed.mapInArrow(partial(assemble, post), from_arrow_schema(schema))

    source = posted(send, layout.count, workspace, needs=(groups,))
    return SparkBlocks(source, layout.count, block_mb, workspace)


def _block(
    groups: pa.Table, names: list[str], ids: pa.Array | None, first: int, shape: tuple[int, int]
) -> Block:
    groups = groups.sort_by("user")
    items = pc.list_flatten(groups["items"])
    columns = (items if ids is None else pc.index_in(items, ids).fill_null(-1)).to_numpy()
    sizes = pc.list_value_length(groups["items"]).to_numpy()
    lengths = np.bincount(groups["user"].to_numpy() - first, sizes, shape[0]).astype(int)
    group = np.repeat(np.arange(len(groups), dtype=np.int32), sizes)
    order = from_lengths(lengths, columns, group, shape[1])
    if (columns < 0).any():
        order = select_entries(order, columns >= 0)
    order = order.tocsc().tocsr()  # Sorts each row by item, in linear time.
    block = {name: groups[name].to_numpy()[order.data] for name in names}
    return block | {"first": first, names[0]: with_values(order, block[names[0]])}


def block_of(bounds: tuple[int, ...], number: int = 0) -> str:
    """SQL that finds a user's block by bisection. `number` is that of the first of `bounds`."""
    if len(bounds) == 2:
        return str(number)
    middle = len(bounds) // 2
    lower, upper = (
        block_of(bounds[: middle + 1], number),
        block_of(bounds[middle:], number + middle),
    )
    return f"if(user < {bounds[middle]}, {lower}, {upper})"
