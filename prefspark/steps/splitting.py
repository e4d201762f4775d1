"""Ratings made ready to be measured on: packed once, with the splits to apply to them."""

from dataclasses import dataclass

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from prefspark.config.schema import Config, Evaluate
from prefspark.errors import InputError
from prefspark.evaluation.splits import Fold, GivenN, Marked, Split
from prefspark.progress import log
from prefspark.spark.workspace import Workspace
from prefspark.steps.prepare import Prepared, number_and_pack
from prefspark.tables.columns import Input
from prefspark.tables.lookups import matched
from prefspark.tables.matching import TEST_ITEMS, TEST_USERS
from prefspark.tables.preferences import merge_duplicates, score_levels, to_levels, to_preferences
from prefspark.tables.quantile import quantile
from prefspark.tables.ratings import RatingsCheck

DEFAULT_TEST_USERS = 0.2


@dataclass(frozen=True)
class Divided:
    prepared: Prepared
    splits: list[Split]
    lowest_rating: float


def check_for(ratings: Input, config: Config) -> RatingsCheck:
    is_timed = config.evaluate is not None and config.evaluate.split == "time"
    return RatingsCheck(
        ratings,
        config.ratings,
        is_timed,
        is_timed and bool(config.evaluate and config.evaluate.cut),
    )


def divide(
    ratings: RatingsCheck, test: Input | None, config: Config, workspace: Workspace
) -> Divided:
    settings, size, held_out = config.evaluate or Evaluate(), ratings.estimated_rows, None
    if settings.split == "time":
        training, held_out = _cut_in_time(_read_once(ratings, workspace), settings)
        scored = score_levels(lambda: training, size, config, workspace)
    else:
        scored = score_levels(ratings.usable_rows, size, config, workspace)
        ratings.verdict()
    levels, known = scored.levels, to_preferences(scored.levels)
    if settings.split == "files":
        held_out = _test_rows(test, known, config, workspace)
    if held_out is not None:
        # A pair on both sides stays in training, where it makes the item no candidate.
        unseen = merge_duplicates(held_out, config.ratings.unrated_value).join(
            known, ["user_id", "item_id"], "left_anti"
        )
        marked = unseen.withColumn("preference", F.lit(float("nan")))
        levels = workspace.save(None, levels.unionByName(to_levels(marked)))
    prepared = number_and_pack(levels, config.model_copy(update={"engine": "blocks"}), workspace)
    return Divided(prepared, _splits(settings, config.seed, prepared.layout.users), scored.lowest)


def _read_once(ratings: RatingsCheck, workspace: Workspace) -> DataFrame:
    rows = workspace.save(None, ratings.usable_rows())
    ratings.verdict()
    return rows


def _splits(settings: Evaluate, seed: int, users: int) -> list[Split]:
    folds = range(settings.folds)
    if settings.split == "kfold":
        return [Fold(seed, settings.folds, fold) for fold in folds]
    if settings.split != "given_n":
        return [Marked(settings.split)]
    tested = settings.test_users or max(round(DEFAULT_TEST_USERS * users), 1)
    sizes = settings.training_users or [max(users - tested, 1)]
    if max(sizes) + tested > users:
        raise InputError(
            f"evaluate.training_users ({max(sizes):,}) and evaluate.test_users ({tested:,}) add "
            f"up to more than the {users:,} users in the ratings."
        )
    return [
        GivenN(seed, users, size, tested, given, fold)
        for size in sizes
        for given in settings.given
        for fold in folds
    ]


def _cut_in_time(rows: DataFrame, settings: Evaluate) -> tuple[DataFrame, DataFrame]:
    """One cut for everyone, before duplicates are merged, so nothing trains on the future."""
    cut = (
        settings.cut.timestamp()
        if settings.cut
        else quantile(rows, "time", 1 - settings.test_share)
    )
    assert cut is not None
    moment = f"{np.datetime64(int(cut), 's')} UTC"  # A misnamed unit can put it past year 9999.
    before, after = rows.where(F.col("time") < cut), rows.where(F.col("time") >= cut)
    for name, side in (("before", before), ("from", after)):
        if side.isEmpty():
            raise InputError(f"There are no ratings {name} the cut at {moment}. Set evaluate.cut.")
    log.info("Ratings from %s on are the test", moment)
    return before, after


def _test_rows(
    test: Input | None, training: DataFrame, config: Config, workspace: Workspace
) -> DataFrame:
    if test is None:
        raise InputError('split = "files" needs the test ratings in evaluate.test.')
    rows = _read_once(RatingsCheck(test, config.test_ratings), workspace)
    return matched(test, rows, {"user": (training, TEST_USERS), "item": (training, TEST_ITEMS)})
