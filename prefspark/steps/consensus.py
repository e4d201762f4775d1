"""Experts' lists to one ranking for each topic, and its agreement with judges."""

from dataclasses import dataclass

import pyarrow as pa
from pyspark.sql import DataFrame

from prefspark.config.schema import Consensus
from prefspark.errors import InputError
from prefspark.experts.lists import check_spellings, entries
from prefspark.experts.metrics import measure
from prefspark.experts.owa import rank_items
from prefspark.experts.weights import weighting
from prefspark.spark.settings import partitions_for
from prefspark.spark.workspace import Workspace
from prefspark.tables.columns import Input
from prefspark.tables.matching import TEST_ITEMS, check_match

METRICS = pa.schema({"method": pa.string(), "metric": pa.string(), "value": pa.float64()})


@dataclass(frozen=True)
class Agreed:
    table: DataFrame
    rows: int
    metrics: pa.Table | None


def agree(
    lists: Input,
    reference: Input | None,
    settings: Consensus,
    workspace: Workspace,
    name: str | None,
) -> Agreed:
    size = _size(lists)
    with workspace.sized_for(size):
        # Everything that follows stays within a topic, so this is the only shuffle.
        rows = entries(lists, "expert").repartition(partitions_for(size, workspace.cores), "topic")
        check_spellings(lists, rows)
        table, count = workspace.save_counted(
            name, rank_items(rows, weighting(settings.method, settings))
        )
        if reference is None:
            return Agreed(table, count, None)
        _size(reference)
        judged, found = workspace.save(None, entries(reference, "judge")), []
        given, known = judged.select("item_id"), table.select("item_id")
        check_match(reference, "item ids", given, known, TEST_ITEMS, "the experts' lists")
        for method in dict.fromkeys([settings.method, *settings.compare]):
            is_main = method == settings.method
            ranking = (
                table
                if is_main
                else workspace.save(None, rank_items(rows, weighting(method, settings)))
            )
            values = measure(ranking, judged, settings.cutoff)
            found += [{"method": method, "metric": key, "value": values[key]} for key in values]
    return Agreed(table, count, pa.Table.from_pylist(found, METRICS))


def _size(table: Input) -> int:
    if size := table.frame.count():
        return size
    raise InputError(f"{table.label} is empty: it has no lists.")
