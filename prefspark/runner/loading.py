"""Opening the prepared ratings and the model that a run has stored."""

from dataclasses import replace
from typing import Any

from pyspark.sql import functions as F

from prefspark.blocks.layout import Layout
from prefspark.blocks.spark.distributed import SparkBlocks
from prefspark.blocks.spark.shuffled import Rows
from prefspark.config.loading import validated
from prefspark.config.recommenders import from_row
from prefspark.config.schema import Config, RatingsSource
from prefspark.errors import InputError
from prefspark.runs.output import Run
from prefspark.spark.workspace import Workspace
from prefspark.steps.prepare import ITEM_NUMBERS, RATING_BLOCKS, USER_NUMBERS, Prepared
from prefspark.steps.similar_items import SIMILAR_ITEMS
from prefspark.steps.train import MODEL, Trained
from prefspark.tables import ids
from prefspark.tables.columns import Input, quoted
from prefspark.tables.numbering import Numbers

SIMILAR_LEFT = "similar_left_to_recommend"


def prepared_facts(prepared: Prepared) -> dict[str, Any]:
    layout = prepared.layout
    return {
        "users": layout.users,
        "items": layout.items,
        "ratings": layout.ratings,
        "user_bounds": layout.user_bounds,
        "item_bounds": layout.item_bounds,
        "max_user_items": prepared.max_user_items,
    }


def load_prepared(run: Run, workspace: Workspace, known_items: Numbers | None) -> Prepared:
    facts, theirs = run.existing_record()["steps"]["prepare"], replace(workspace, folder=run.folder)
    config = validated(facts["settings"])
    layout = Layout(tuple(facts["user_bounds"]), tuple(facts["item_bounds"]), facts["ratings"])
    users = Numbers("user", theirs.load(USER_NUMBERS), layout.users, layout.ratings)
    items = known_items or Numbers("item", theirs.load(ITEM_NUMBERS), layout.items, layout.ratings)
    histories = None
    if config.engine == "blocks":
        rows = Rows(theirs.load(RATING_BLOCKS))
        histories = SparkBlocks(rows, layout.count, config.block_mb, workspace)
    return Prepared(
        theirs.load("preferences"), users, items, layout, histories, facts.get("max_user_items")
    )


def load_trained(run: Run, config: Config, workspace: Workspace) -> Trained:
    record = run.existing_record()
    if model_run := record["config"].get("recommend", {}).get("from_run"):
        raise InputError(f"Run {run.id} has no model of its own. It used that of run {model_run}.")
    if "train" not in record["steps"]:
        raise InputError(f"Run {run.id} has no trained model.")
    for key in ("engine", "preference"):
        if record["config"][key] != config.model_dump()[key]:
            raise InputError(
                f"The model of run {run.id} was trained with {key} = {record['config'][key]!r}. "
                "Use the same to score with it."
            )
    theirs = replace(workspace, folder=run.folder)
    facts, sizes = record["steps"]["train"], record["steps"]["prepare"]
    frame, count = theirs.load(MODEL), len(sizes["item_bounds"]) - 1
    blocks = SparkBlocks(Rows(frame), count, config.block_mb, workspace)
    return Trained(
        facts["model"],
        from_row(facts["definition"], facts["model"]),
        blocks if config.engine == "blocks" else frame,
        Numbers("item", theirs.load(ITEM_NUMBERS), sizes["items"], sizes["ratings"]),
        theirs.load(SIMILAR_ITEMS) if SIMILAR_ITEMS in record["rows"] else None,
        record["rows"].get(SIMILAR_ITEMS, 0),
        tuple(facts["notes"]),
        facts.get(SIMILAR_LEFT, False),
    )


def respelled(trained: Trained, ratings: RatingsSource, workspace: Workspace) -> Trained:
    """A saved model may know 101 as 101.0, or as both, or know an item NULL.

    Its ids become those that the ratings give. One that would repeat another, or is a null mark,
    keeps its spelling and is retired.
    """
    if trained.items.id_type != "string":
        return trained
    table = Input("ratings", ratings, (), trained.items.table)
    column = quoted("item_id")
    new_id = f"if({ids.is_missing(table, column)}, NULL, {ids.read(table, column)}) AS new_id"
    rows = table.frame.selectExpr("*", new_id)
    if rows.where("new_id IS DISTINCT FROM item_id").isEmpty():
        return trained
    is_first = "row_number() OVER (PARTITION BY new_id ORDER BY new_id != item_id, item) = 1"
    rows = workspace.save(
        None, rows.withColumn("is_kept", F.expr(f"new_id IS NOT NULL AND {is_first}"))
    )
    renamed = rows.withColumn("item_id", F.expr("if(is_kept, new_id, item_id)"))
    return replace(
        trained,
        items=replace(trained.items, table=renamed.select(table.frame.columns)),
        similar_left_to_recommend=trained.similar_left_to_recommend or bool(trained.similar_rows),
        retired_items=rows.where("NOT is_kept").select("item_id"),
    )
