"""The steps as functions from DataFrames to DataFrames, on the caller's session.

`config` has the keys of the TOML file, as nested dicts or dotted names. Results are computed at
once and held by the executors. With `output` set, tables go to a new folder under it instead. On a
cluster the model does too, and all survive the loss of an executor.
"""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from pyspark.sql import DataFrame, SparkSession

from prefspark.config.loading import merged, nested, validated
from prefspark.config.recommenders import check_models
from prefspark.config.schema import RULES, Config, ExpertsSource, Source
from prefspark.errors import InputError
from prefspark.runner.jobs import Job
from prefspark.spark.failures import plain_errors
from prefspark.spark.settings import FOR_EVERY_STEP, preferring
from prefspark.spark.workspace import Workspace
from prefspark.steps import evaluate as evaluating
from prefspark.steps import recommend as recommending
from prefspark.steps import train as training
from prefspark.steps import tune as tuning
from prefspark.steps.consensus import agree
from prefspark.steps.lists import Lister
from prefspark.steps.prepare import Prepared, check_new_items, number_and_pack
from prefspark.steps.rules import Rules
from prefspark.steps.similar_items import save_ruled
from prefspark.tables.columns import Input, Wanted
from prefspark.tables.preferences import score_levels, to_levels, to_preferences
from prefspark.tables.ratings import RatingsCheck

Options = Mapping[str, Any] | None
# The levels behind each table that `prepare` returned, which need not be grouped again.
_known_levels: WeakKeyDictionary[DataFrame, DataFrame] = WeakKeyDictionary()


class Preparation(NamedTuple):
    preferences: DataFrame
    rejected: DataFrame


class Evaluation(NamedTuple):
    metrics: DataFrame
    comparisons: DataFrame
    user_metrics: DataFrame
    lists: DataFrame | None


class Tuning(NamedTuple):
    trials: DataFrame
    winner: dict[str, Any]


@dataclass(frozen=True)
class TrainedModel:
    trained: training.Trained
    prepared: Prepared
    settings: dict[str, Any]

    @property
    def similar_items(self) -> DataFrame | None:
        return self.trained.similar_items


def prepare(ratings: DataFrame, config: Options = None) -> Preparation:
    """Check the ratings, merge duplicates and add each one's Borda preference."""
    with _step(ratings, config) as (settings, workspace):
        check = RatingsCheck(_input("ratings", ratings, settings), settings.ratings)
        with workspace.sized_for(check.estimated_rows):
            scored = score_levels(check.usable_rows, check.estimated_rows, settings, workspace)
            rejected, preferences = check.verdict().rejected, to_preferences(scored.levels)
            _known_levels[preferences] = scored.levels
            return Preparation(preferences, workspace.save(None, rejected))


def train(preferences: DataFrame, config: Options = None) -> TrainedModel:
    """Fit `recommend.model` on the preferences that `prepare` made."""
    with (
        _step(preferences, config) as (settings, workspace),
        workspace.sized_for(_size(preferences)),
    ):
        prepared = number_and_pack(_levels(preferences, workspace), settings, workspace)
        return TrainedModel(training.train(prepared, settings, workspace), prepared, nested(config))


def recommend(
    model: TrainedModel,
    preferences: DataFrame | None = None,
    config: Options = None,
    consensus: DataFrame | None = None,
    **rules: DataFrame,
) -> DataFrame:
    """Lists for the users of `preferences`, or else for those that the model was trained on.

    The rules are `users`, `allow_items`, `deny_items` and `exclude`.
    """
    if consensus is not None:
        _require_result(consensus, "consensus", "topic", "item_id", "rank", "score")
    with _listing(model, preferences, config, rules) as (lister, settings, workspace):
        return recommending.recommend(lister, consensus, settings, workspace).table


def reasons(
    model: TrainedModel,
    preferences: DataFrame | None = None,
    config: Options = None,
    **rules: DataFrame,
) -> DataFrame:
    """The rated items behind each item that `recommend` lists: `recommend.reasons`, or three."""
    with _listing(model, preferences, config, rules) as (lister, settings, workspace):
        if settings.engine == "joins":
            raise InputError('Reasons need engine = "blocks".')
        return workspace.save(None, lister.reasons(settings.recommend.reasons or 3))


def similar_items(model: TrainedModel, config: Options = None, **rules: DataFrame) -> DataFrame:
    """As `model.similar_items`, among the items that `allow_items` and `deny_items` let through."""
    with _listing(model, None, config, rules) as (lister, settings, workspace):
        trained = model.trained.model
        return save_ruled(trained, model.prepared, lister.rules, settings, workspace, None)[0]


def consensus(lists: DataFrame, config: Options = None) -> DataFrame:
    """One ranking for each topic, from experts' ranked lists."""
    with _step(lists, config) as (settings, workspace):
        return agree(
            _input("experts", lists, settings), None, settings.consensus, workspace, None
        ).table


def consensus_metrics(lists: DataFrame, reference: DataFrame, config: Options = None) -> DataFrame:
    """How close `consensus.method` and those in `consensus.compare` come to judges' rankings."""
    with _step(lists, merged({"consensus": {"reference": {}}}, nested(config))) as (
        settings,
        workspace,
    ):
        experts = _input("experts", lists, settings)
        judges = _input("consensus.reference", reference, settings)
        agreed = agree(experts, judges, settings.consensus, workspace, None)
        return lists.sparkSession.createDataFrame(agreed.metrics)


def evaluate(
    ratings: DataFrame,
    config: Options = None,
    test: DataFrame | None = None,
    lists: Mapping[str, DataFrame] | None = None,
) -> Evaluation:
    """Measure `evaluate.models`, and any `lists` from other systems, which need a `test`."""
    implied: dict[str, Any] = {"lists": {name: {} for name in lists or {}}} | (
        {} if test is None else {"split": "files"}
    )
    with _step(ratings, merged({"evaluate": implied}, nested(config))) as (settings, workspace):
        inputs = _rating_inputs(ratings, test, settings)
        for name, frame in (lists or {}).items():
            inputs[f"evaluate.lists.{name}"] = _input(f"evaluate.lists.{name}", frame, settings)
        result = evaluating.evaluate(inputs, settings, workspace, None)
        saved = {name: frame for name, (frame, _) in result.per_user.items()}
        small = (
            ratings.sparkSession.createDataFrame(t) for t in (result.metrics, result.comparisons)
        )
        return Evaluation(
            next(small), next(small), saved["user_metrics"], saved.get("evaluation_lists")
        )


def tune(ratings: DataFrame, config: Options = None) -> Tuning:
    """Search on validation data. The winner is a row for `models.NAME`."""
    with _step(ratings, config) as (settings, workspace):
        result = tuning.tune(_rating_inputs(ratings, None, settings), settings, workspace)
        return Tuning(ratings.sparkSession.createDataFrame(result.trials), result.winner)


def run(
    spark: SparkSession,
    config: Options,
    job: str = "run",
    run_id: str | None = None,
    force: bool = False,
) -> str:
    """Do a job as the command does, from files to a stored run. Returns the run's folder."""
    return Job(job, nested(config), run_id, force).execute(spark).folder


@contextlib.contextmanager
def _step(frame: DataFrame, config: Options) -> Iterator[tuple[Config, Workspace]]:
    _require_frame(frame, "The first argument")
    settings, spark = validated(nested(config)), frame.sparkSession
    check_models(settings)
    # A rule that was silently ignored would do harm, and so would a model from another run.
    named = [key for key in settings.sources() if key.startswith(("recommend.", "evaluate."))]
    if key := "recommend.from_run" if settings.recommend.from_run else next(iter(named), None):
        raise InputError(f"{key} is for prefspark.run(). These functions take arguments instead.")
    with plain_errors(), preferring(spark, FOR_EVERY_STEP):
        yield settings, Workspace.for_frames(spark, settings.output)


@contextlib.contextmanager
def _listing(
    model: TrainedModel,
    preferences: DataFrame | None,
    config: Options,
    rules: dict[str, DataFrame],
) -> Iterator[tuple[Lister, Config, Workspace]]:
    if not isinstance(model, TrainedModel):
        raise InputError(f"Expected the model that train() returns, got a {type(model).__name__}.")
    prepared = model.prepared
    size = prepared.layout.ratings if preferences is None else _size(preferences)
    for name in rules.keys() - set(RULES):
        raise TypeError(f"{name!r} is not one of the rules {list(RULES)}")
    step = _step(prepared.preferences, merged(model.settings, nested(config)))
    with step as (settings, workspace), workspace.sized_for(size):
        keyed = {f"recommend.{name}": frame for name, frame in rules.items()}
        inputs = {key: _input(key, frame, settings) for key, frame in keyed.items()}
        if preferences is not None:
            levels, items = _levels(preferences, workspace), model.trained.items
            check_new_items(Wanted("ratings", settings.ratings, ()), levels, items)
            prepared = number_and_pack(levels, settings, workspace, items)
        applied = Rules.of(inputs, prepared, workspace)
        yield Lister(model.trained, prepared, applied, settings.recommend.n), settings, workspace


def _levels(preferences: DataFrame, workspace: Workspace) -> DataFrame:
    return _known_levels.get(preferences) or workspace.save(None, to_levels(preferences))


def _size(preferences: DataFrame) -> int:
    _require_result(preferences, "prepare", "user_id", "item_id", "rating", "preference")
    if count := preferences.count():
        return count
    raise InputError("The preferences are empty.")


def _require_result(frame: DataFrame, function: str, *columns: str) -> None:
    _require_frame(frame, f"The table that {function}() makes")
    if not set(columns) <= set(frame.columns):
        raise InputError(f"Expected the table that {function}() makes, got {frame.columns}.")


def _require_frame(frame: object, what: str) -> None:
    if not isinstance(frame, DataFrame):
        kind = f"{type(frame).__module__.partition('.')[0]} {type(frame).__name__}"
        raise InputError(
            f"{what} must be a Spark DataFrame, not a {kind.removeprefix('builtins ')}. "
            "spark.createDataFrame makes one from pandas, and spark.read from files."
        )


def _input(key: str, frame: DataFrame, config: Config) -> Input:
    _require_frame(frame, key)
    sections = (
        {"experts": ExpertsSource()}
        | config.input_sections()
        | {"evaluate.test": config.test_ratings}
    )
    return Wanted.of(key, sections.get(key, Source()), config).given(frame)


def _rating_inputs(ratings: DataFrame, test: DataFrame | None, config: Config) -> dict[str, Input]:
    frames = {"ratings": ratings} | ({} if test is None else {"evaluate.test": test})
    return {key: _input(key, frame, config) for key, frame in frames.items()}
