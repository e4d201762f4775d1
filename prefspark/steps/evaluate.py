"""Measuring models, and other systems' lists, into tables."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import pyarrow as pa
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from prefspark.blocks.collection import Block, Blocks
from prefspark.blocks.layout import Layout
from prefspark.blocks.spark.distributed import SparkBlocks
from prefspark.config.recommenders import context, recommender
from prefspark.config.schema import Config, Evaluate
from prefspark.errors import InputError
from prefspark.evaluation import tables
from prefspark.evaluation.measuring import NEW_USERS, Protocol, lowest_relevant
from prefspark.evaluation.running import run_study
from prefspark.evaluation.summary import Study, all_results, summarise
from prefspark.kernels.top_k import NOTHING
from prefspark.models.model import Recommender
from prefspark.models.ratings import Ratings
from prefspark.progress import log
from prefspark.spark.failures import refuse_sql
from prefspark.spark.workspace import Workspace
from prefspark.steps.prepare import Prepared
from prefspark.steps.splitting import check_for, divide
from prefspark.tables import values
from prefspark.tables.columns import Input
from prefspark.tables.lookups import read_ids
from prefspark.tables.matching import OUTSIDE_LISTS


@dataclass(frozen=True)
class Evaluated:
    metrics: pa.Table
    comparisons: pa.Table
    per_user: dict[str, tuple[DataFrame, int]]  # user_metrics and evaluation_lists, with sizes
    relevant: float
    notes: list[str]


def evaluate(
    inputs: Mapping[str, Input], config: Config, workspace: Workspace, run_id: str | None
) -> Evaluated:
    settings, check = config.evaluate or Evaluate(), check_for(inputs["ratings"], config)
    with workspace.sized_for(check.estimated_rows):
        divided = divide(check, inputs.get("evaluate.test"), config, workspace)
        prepared = divided.prepared
        ratings = prepared.ratings(config)
        protocol = _protocol(settings, ratings)
        names = list(dict.fromkeys(settings.models))
        twice = [name for name in names if settings.models.count(name) > 1]
        study = Study(divided.splits, [*names, *settings.lists], protocol, twice)
        log.info(
            "Measuring %d models on %d splits of %s ratings; ratings from %g up are relevant",
            len(study.models), len(study.splits), f"{prepared.layout.ratings:,}", protocol.relevant,
        )  # fmt: skip
        entrants: list[Recommender | Blocks] = [
            *(recommender(name, config) for name in names),
            *(
                _packed_lists(inputs[f"evaluate.lists.{name}"], prepared, protocol, workspace)
                for name in settings.lists
            ),
        ]
        results = run_study(ratings, study.splits, entrants, protocol, context(config))
        metrics, comparisons = summarise(study, results)
        skipped = [
            name
            for name in settings.candidates
            if all(row["candidates"] != name for row in metrics)
        ]
        notes = [_why_skipped(name, protocol, prepared.layout) for name in skipped]
        if not metrics:
            raise InputError(f"There is nothing to measure. {notes[0]}")
        if any(row["candidates"] == NEW_USERS for row in metrics):
            notes.append(
                f"Users with no history count only under {NEW_USERS}. There each of our models "
                "lists the most popular items, as the job would."
            )
        for note in notes:
            log.info("%s", note)
        wanted = {"user_metrics": (tables.user_rows, tables.USER_METRICS)}
        if settings.write_lists:
            wanted["evaluation_lists"] = (tables.list_rows, tables.LISTS)
        saved = {}
        for name, (to_rows, schema) in wanted.items():

            def rows(
                _: int, *groups: list[Block], to_rows: tables.ToRows = to_rows
            ) -> Iterator[pa.RecordBatch]:
                return to_rows(study, all_results(groups))

            frame = prepared.users.decode(results[0].table(rows, schema, *results[1:]))  # type: ignore[attr-defined]
            frame = prepared.items.decode(frame) if "item" in schema.names else frame
            columns = [f"{each}_id" if each in ("user", "item") else each for each in schema.names]
            saved[name] = workspace.save_counted(name, frame.select(columns))
    return Evaluated(
        tables.with_run_id(metrics, tables.METRICS, run_id),
        tables.with_run_id(comparisons, tables.COMPARISONS, run_id),
        saved,
        protocol.relevant,
        notes,
    )


def _protocol(settings: Evaluate, ratings: Ratings) -> Protocol:
    return Protocol(
        lowest_relevant(ratings) if settings.relevant is None else settings.relevant,
        tuple(sorted(settings.cutoffs)),
        # Another system may serve users of whom our models know nothing, so they count apart.
        (*settings.candidates, *([NEW_USERS] if settings.lists else [])),
        settings.head_items,
        with_lists=settings.write_lists,
    )


def _why_skipped(candidates: str, protocol: Protocol, layout: Layout) -> str:
    if candidates == "long_tail" and layout.items <= protocol.head_items:
        return (
            f"long_tail is skipped: evaluate.head_items = {protocol.head_items} leaves none of "
            f"the {layout.items} items."
        )
    return (
        f"{candidates} is skipped: no user has an unseen test rating of {protocol.relevant:g} "
        "or more among those candidates. Check evaluate.relevant and the split."
    )


def _packed_lists(
    table: Input, prepared: Prepared, protocol: Protocol, workspace: Workspace
) -> SparkBlocks:
    """Users x places of item numbers, in the order of `rank`. An item counts the first time."""
    sides = {each.side: (each.table, OUTSIDE_LISTS) for each in (prepared.users, prepared.items)}
    no_rank = refuse_sql(values.literal(f"{table.label} has a rank that is not a number."))
    rank = f"coalesce({values.number(table, table.need('rank'))}, {no_rank}) AS rank"
    in_order = Window.partitionBy("user_id").orderBy("rank", "item_id")
    depth = max(protocol.cutoffs) + protocol.head_items
    rows = (
        read_ids(table, sides, workspace, rank)
        .groupBy("user_id", "item_id")
        .agg(F.min("rank").alias("rank"))
        .withColumn("place", F.row_number().over(in_order) - 1)
        .where(F.col("place") < depth)
    )
    pairs = prepared.users.encode(prepared.items.encode(rows, "left")).selectExpr(
        "user", "array(place) AS items", f"coalesce(item, {NOTHING}) AS listed"
    )
    return prepared.packed(pairs, {"listed": "listed"}, depth)
