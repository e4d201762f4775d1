"""From a model's name and its row in the config to the model."""

import dataclasses
import typing
from collections.abc import Mapping
from typing import Any

from pydantic import TypeAdapter, ValidationError

from prefspark.auto.model import Auto
from prefspark.config.loading import explained, suggestion
from prefspark.config.schema import Config
from prefspark.errors import Faults, InputError
from prefspark.models.base import Context
from prefspark.models.built_in import ALGORITHMS, MODELS
from prefspark.models.knn import ItemKnn
from prefspark.models.model import Model, Recommender
from prefspark.models.ratings import Signal


def context(config: Config) -> Context:
    return Context(config.seed, config.task_mb)


def recommender(name: str, config: Config) -> Recommender:
    known = [*MODELS, "auto", *config.models]
    if name not in known:
        listed = f" The models are {', '.join(known)}."
        raise InputError(f"Unknown model {name!r}.{suggestion(name, known) or listed}")
    built_in = {"algorithm": "auto"} if name == "auto" else MODELS.get(name, {})
    own = config.models.get(name, {})
    is_changed = own.get("algorithm", built_in.get("algorithm")) != built_in.get("algorithm")
    return from_row(own if is_changed else built_in | own, name)


def from_row(row: Mapping[str, Any], name: str) -> Recommender:
    settings, where = dict(row), f"models.{name}."
    algorithm = str(settings.pop("algorithm", ""))
    if algorithm == "auto":
        return _build(Auto, settings, where)
    if algorithm not in ALGORITHMS:
        hint = "" if algorithm else suggestion(name, MODELS)
        raise InputError(f"{where}algorithm must be one of {', '.join(ALGORITHMS)}.{hint}")
    signal = settings.pop("signal", "preference")
    faults = Faults()
    if signal not in typing.get_args(Signal):
        faults.append(f"{where}signal must be one of {', '.join(typing.get_args(Signal))}.")
    with faults.gathering():
        built = _build(ALGORITHMS[algorithm], settings, where)
    faults.raise_if_any()
    return Model(built, signal)


def to_row(model: Recommender) -> dict[str, Any]:
    """Every setting of the model, so that the row means the same when defaults change."""
    if not isinstance(model, Model):
        return {"algorithm": "auto"} | dataclasses.asdict(model)  # type: ignore[call-overload]
    (name,) = (name for name, kind in ALGORITHMS.items() if type(model.algorithm) is kind)
    settings = dataclasses.asdict(model.algorithm)  # type: ignore[call-overload]
    row = {"algorithm": name, "signal": model.signal} | settings
    return {key: value for key, value in row.items() if value is not None}


def check_models(config: Config) -> None:
    """Find any fault in the models before a job spends time on data."""
    faults = Faults()
    for name in (*config.models, *(config.evaluate.models if config.evaluate else ())):
        with faults.gathering():
            recommender(name, config)
    with faults.gathering():
        chosen = recommender(config.recommend.model, config)
        if config.engine == "joins":
            for_joins(chosen)
    for name in (each for each in config.tune.algorithms if each not in ALGORITHMS):
        faults.append(f"tune.algorithms has {name!r}, which is none of {', '.join(ALGORITHMS)}.")
    if config.engine == "joins" and config.recommend.reasons:
        faults.append('recommend.reasons needs engine = "blocks".')
    faults.raise_if_any()


def for_joins(model: Recommender) -> ItemKnn:
    """The settings of the one model that the joins engine runs."""
    match model:
        case Model(ItemKnn(neighbourhood="fixed", normalize=False) as knn, "preference"):
            return knn
    raise InputError(
        'engine = "joins" runs only pref_item_knn with the fixed neighbourhood. '
        'Set recommend.model = "pref_item_knn".'
    )


def _build(kind: type[Any], settings: dict[str, Any], where: str) -> Any:
    keys = [field.name for field in dataclasses.fields(kind)]
    known = [where + key for key in (*keys, "algorithm", *(() if kind is Auto else ("signal",)))]
    unknown = [where + key for key in settings if key not in keys]
    faults = Faults(f"Unknown key {key}.{suggestion(key, known)}" for key in unknown)
    try:
        built = TypeAdapter(kind).validate_python(settings)
    except ValidationError as error:
        faults += explained(error, where, lambda _: keys).args
    faults.raise_if_any()
    return built
