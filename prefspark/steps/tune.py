"""A seeded search over algorithm, signal and settings, on validation data."""

import json
import math
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from prefspark.config.loading import Settings, merged, validated
from prefspark.config.recommenders import check_models, context, from_row
from prefspark.config.schema import Config
from prefspark.errors import InputError
from prefspark.evaluation.measuring import Protocol, lowest_relevant
from prefspark.evaluation.running import run_study
from prefspark.evaluation.splits import validation
from prefspark.evaluation.summary import Study, summarise
from prefspark.models.built_in import ALGORITHMS
from prefspark.progress import log
from prefspark.spark.workspace import Workspace
from prefspark.steps.splitting import check_for, divide
from prefspark.tables.columns import Input

if TYPE_CHECKING:
    import optuna

# Trials that run side by side. It is fixed, so that the search does not depend on the cluster.
ROUND = 6
TRIALS = pa.schema(
    {
        "trial": pa.int32(), "algorithm": pa.string(), "signal": pa.string(),
        "settings": pa.string(), "ndcg": pa.float64(), "low": pa.float64(), "high": pa.float64(),
    }
)  # fmt: skip


@dataclass(frozen=True)
class Tuned:
    trials: pa.Table
    winner: dict[str, Any]  # A row for [models.NAME].


def tune(inputs: Mapping[str, Input], config: Config, workspace: Workspace) -> Tuned:
    import optuna  # Slow to import, and needed only here.

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    settings, check = config.tune, check_for(inputs["ratings"], config)
    sampler = optuna.samplers.TPESampler(seed=config.seed, constant_liar=True)
    search = optuna.create_study(direction="maximize", sampler=sampler)
    for name in settings.algorithms:  # Defaults go first, so the winner is at least as good.
        starts = {f"{name}.{key}": start for key, _, _, start in _ranges(name)}
        search.enqueue_trial({"algorithm": name, "signal": "preference"} | starts)
    deadline = time.monotonic() + 60 * (settings.minutes or math.inf)
    rows: list[dict[str, Any]] = []
    with workspace.sized_for(check.estimated_rows):
        divided = divide(check, inputs.get("evaluate.test"), config, workspace)
        ratings = divided.prepared.ratings(config)
        if config.evaluate:  # What `evaluate` tests first stays unseen.
            ratings = divided.splits[0].apply(ratings)
        given = config.evaluate.relevant if config.evaluate else None
        relevant = lowest_relevant(ratings) if given is None else given
        protocol = Protocol(relevant, (settings.cutoff,), with_atop=False)
        signals = ["preference", "binary"] + ["rating"] * (divided.lowest_rating >= 0)
        while len(rows) < settings.trials and (not rows or time.monotonic() < deadline):
            trials = [search.ask() for _ in range(min(ROUND, settings.trials - len(rows)))]
            proposed = [_propose(trial, list(settings.algorithms), signals) for trial in trials]
            study = Study([validation(config.seed)], [str(t.number) for t in trials], protocol)
            models = [from_row(row, "tuned") for row in proposed]
            results = run_study(ratings, study.splits, models, protocol, context(config))
            scores = [row for row in summarise(study, results)[0] if row["metric"] == "ndcg"]
            if not scores:
                raise InputError("There are too few ratings to hold any relevant ones out.")
            for trial, row, score in zip(trials, proposed, scores, strict=True):
                search.tell(trial, score["value"])
                own = {key: row[key] for key, *_ in _ranges(row["algorithm"])}
                rows.append(
                    row
                    | score
                    | {"trial": trial.number, "settings": json.dumps(own), "ndcg": score["value"]}
                )
            log.info(
                "%d trials: the best NDCG@%d is %.4f", len(rows), settings.cutoff, search.best_value
            )
    best = max(rows, key=lambda row: row["ndcg"])
    winner = {key: best[key] for key in ("algorithm", "signal")} | json.loads(best["settings"])
    return Tuned(pa.Table.from_pylist(rows, TRIALS), winner)


def using(winner: dict[str, Any], config: Config) -> Settings:
    """The settings that were given, changed as far as it takes to train and use the winner."""
    left_out: Any = {"tune": True, "spark": True, "recommend": {"from_run"}}
    given = config.model_dump(mode="json", exclude_unset=True, exclude_none=True, exclude=left_out)
    settings = merged(given, {"recommend": {"model": "tuned"}})
    settings["models"] = settings.get("models", {}) | {"tuned": winner}
    try:
        check_models(validated(settings))
    except InputError:
        log.info('The joins engine cannot run the winner, so its config has engine = "blocks"')
        settings["engine"] = "blocks"
    return settings


def _ranges(algorithm: str) -> Iterator[tuple[str, Any, Any, Any]]:
    """Each setting to search, with its bounds and the value within them nearest its default."""
    for setting in fields(ALGORITHMS[algorithm]):  # type: ignore[arg-type]
        if bounds := setting.metadata.get("tune"):
            (low, high), default = bounds, getattr(ALGORITHMS[algorithm], setting.name)
            yield setting.name, low, high, min(max(default or low, low), high)


def _propose(trial: "optuna.Trial", algorithms: list[str], signals: list[str]) -> dict[str, Any]:
    algorithm = trial.suggest_categorical("algorithm", algorithms)
    row: dict[str, Any] = {
        "algorithm": algorithm,
        "signal": trial.suggest_categorical("signal", signals),
    }
    for key, low, high, _ in _ranges(algorithm):
        suggest = trial.suggest_int if isinstance(low, int) else trial.suggest_float
        row[key] = round(suggest(f"{algorithm}.{key}", low, high, log=True), 4)
    return row
