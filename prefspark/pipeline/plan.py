"""Which steps a job has, and whether a run's finished steps fit a config."""

from typing import Any

from prefspark.config.loading import Settings, dotted, merged
from prefspark.config.schema import Config
from prefspark.errors import InputError
from prefspark.runs.record import Record

CHAIN = ("prepare", "train", "recommend")
ORDER = ("prepare", "consensus", "train", "recommend", "evaluate", "tune")
_RATINGS = ("ratings", "preference", "block_mb")
# The config keys, or their beginnings, that shape each step's result.
DEPENDS = {
    "prepare": (*_RATINGS, "engine", "items", "recommend.from_run"),
    "train": ("seed", "task_mb", "models", "recommend.model", "recommend.similar"),
    "recommend": ("recommend", "experts", "consensus"),
    "consensus": ("experts", "consensus"),
    "evaluate": (*_RATINGS, "seed", "task_mb", "models", "evaluate"),
    "tune": (*_RATINGS, "seed", "task_mb", "tune", "evaluate"),
}


def configured(config: Config) -> list[str]:
    """The steps that the config has a section or a default for."""
    has_ratings = bool(config.ratings.place)
    is_on = dict.fromkeys(CHAIN, has_ratings) | {
        "consensus": config.experts is not None,
        "evaluate": config.evaluate is not None,
        "tune": "tune" in config.model_fields_set,
    }
    return [step for step in ORDER if is_on[step]]


def require_inputs(steps: list[str], config: Config) -> None:
    if not config.ratings.place and (not steps or {"prepare", "evaluate", "tune"} & set(steps)):
        raise InputError(
            "Set ratings.path or ratings.table, as in --set ratings.path=ratings.parquet"
        )
    if not (config.experts and config.experts.place) and (
        "consensus" in steps or ("recommend" in steps and config.recommend.fallback_topic)
    ):
        raise InputError("Set experts.path or experts.table, as in --set experts.path=lists.csv")
    if config.items and not config.items.place:
        raise InputError("[items] needs a path or a table.")


def earlier(step: str) -> tuple[str, ...]:
    """The steps that must have finished first."""
    return CHAIN[: CHAIN.index(step)] if step in CHAIN else ()


def outdated_by(step: str) -> tuple[str, ...]:
    return CHAIN[CHAIN.index(step) :] if step in CHAIN else (step,)


def inherited(record: Record, steps: tuple[str, ...]) -> Settings:
    """The settings that these steps were given, so that a later one need not repeat them."""
    settings: Settings = {}
    for step in sorted(set(steps) & set(record["steps"]), key=_lists_last):
        settings = merged(settings, record["steps"][step]["settings"])
    return settings


def difference(stored: Config, config: Config, steps: tuple[str, ...]) -> str | None:
    """The first setting that these steps depend on and that differs, in words."""
    shaping = tuple(f"{key}." for step in steps for key in DEPENDS[step])
    before, now = (dotted(each.model_dump(mode="json")) for each in (stored, config))
    for key in sorted(before.keys() | now.keys()):
        if f"{key}.".startswith(shaping) and before.get(key) != now.get(key):
            return f"{key} was {_shown(before.get(key))}, and is now {_shown(now.get(key))}"
    return None


def _lists_last(step: str) -> tuple[bool, int]:
    return step in CHAIN, ORDER.index(step)


def _shown(value: Any) -> str:
    return "not set" if value is None else repr(value)
