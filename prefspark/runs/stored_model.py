"""A run's model, loaded without Spark."""

from typing import Any, NamedTuple

from prefspark.blocks.rows import decode_table
from prefspark.config.recommenders import from_row
from prefspark.errors import InputError
from prefspark.models.model import Loaded
from prefspark.runs.stored import StoredRun


class StoredModel(NamedTuple):
    scorer: Loaded
    item_ids: list[Any]  # In the order of their numbers, which are the columns of any scores.


def load_model(run: StoredRun) -> StoredModel:
    if "train" not in run.record["steps"] or run.record["config"]["engine"] != "blocks":
        raise InputError(f"Run {run.record['run_id']} has no model of the blocks engine.")
    facts, parts = run.record["steps"]["train"], decode_table(run.table("model").to_batches())
    items = run.table("item_numbers").to_table().sort_by("item")["item_id"]
    return StoredModel(from_row(facts["definition"], facts["model"]).load(parts), items.to_pylist())
