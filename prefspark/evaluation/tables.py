"""The columns of the evaluation's tables, and per-user results as rows."""

from collections.abc import Callable, Iterator
from itertools import product
from typing import Any

import numpy as np
import pyarrow as pa

from prefspark.blocks.collection import Block
from prefspark.evaluation.metrics import LIST_METRICS
from prefspark.evaluation.summary import Row, Study, result_name

ToRows = Callable[[Study, Block], Iterator[pa.RecordBatch]]
TEXT, WHOLE, REAL = pa.string(), pa.int32(), pa.float64()
WHAT = {"candidates": TEXT, "metric": TEXT, "cutoff": WHOLE}
INTERVAL = {"low": REAL, "high": REAL}
WHERE = {"model": TEXT, "candidates": TEXT, "split": TEXT, "fold": WHOLE, "user": WHOLE}

METRICS = pa.schema(
    {"run_id": TEXT, "model": TEXT} | WHAT | {"value": REAL} | INTERVAL
    | {"users": pa.int64(), "split": TEXT}
)  # fmt: skip
COMPARISONS = pa.schema(
    {"run_id": TEXT, "model": TEXT, "against": TEXT} | WHAT | {"difference": REAL} | INTERVAL
    | {"p_value": REAL, "split": TEXT}
)  # fmt: skip
USER_METRICS = pa.schema(
    WHERE | {"history": WHOLE, "cutoff": WHOLE} | dict.fromkeys((*LIST_METRICS, "atop"), REAL)
)
LISTS = pa.schema(WHERE | {"item": WHOLE, "rank": WHOLE})


def with_run_id(rows: list[Row], schema: pa.Schema, run_id: str | None) -> pa.Table:
    """NaN, as in an interval over one user, is stored as null."""
    columns = {name: [row.get(name) for row in rows] for name in schema.names}
    columns["run_id"] = [run_id] * len(rows)
    arrays = [pa.array(columns[each.name], each.type, from_pandas=True) for each in schema]
    return pa.table(arrays, schema=schema)


def user_rows(study: Study, results: Block) -> Iterator[pa.RecordBatch]:
    for where, result in _each(study, results):
        atop = pa.array(result["atop"], from_pandas=True)
        for place, cutoff in enumerate(study.protocol.cutoffs):
            labels, count = _repeated(where, len(atop)), len(atop)
            values = [result["users"], result["history"], np.full(count, cutoff)]
            yield pa.record_batch(
                [*labels, *values, *result["values"][:, place].T, atop], USER_METRICS
            )


def list_rows(study: Study, results: Block) -> Iterator[pa.RecordBatch]:
    for where, result in _each(study, results):
        rows, places = np.nonzero(result["lists"] >= 0)
        values = [result["users"][rows], result["lists"][rows, places], places + 1]
        yield pa.record_batch([*_repeated(where, len(rows)), *values], LISTS)


def _each(study: Study, results: Block) -> Iterator[tuple[tuple[Any, ...], Block]]:
    for (place, split), (number, model) in product(
        enumerate(study.splits), enumerate(study.models)
    ):
        for candidates, result in results[result_name(place, number)].items():
            yield (model, candidates, split.label, split.fold), result


def _repeated(labels: tuple[Any, ...], count: int) -> list[pa.Array]:
    return [pa.repeat(label, count) for label in labels]
