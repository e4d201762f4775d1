"""What each step reads, writes and depends on, and whether a run's finished steps fit a config."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from prefspark.config.loading import Settings, dotted, merged, validated
from prefspark.config.schema import Config
from prefspark.errors import Faults
from prefspark.runs.record import Record


class Step(NamedTuple):
    """A config key stands for the keys below it too."""

    reads: Sequence[str]  # The keys of its inputs.
    depends_on: Sequence[str]  # The keys that shape its result.
    writes: Sequence[str]  # Its tables and files in the run's folder.


RATINGS = ("ratings", "preference", "block_mb")
STEPS = {
    "prepare": Step(
        ["ratings", "items"],
        [*RATINGS, "engine", "items", "recommend.from_run"],
        ["preferences", "rejected", "titles", "user_numbers", "item_numbers", "rating_blocks"],
    ),
    "consensus": Step(
        ["experts", "consensus"], ["experts", "consensus"], ["consensus", "consensus_metrics"]
    ),
    "train": Step(
        [],
        ["seed", "task_mb", "models", "recommend.model", "recommend.similar"],
        ["model", "similar_items"],
    ),
    "recommend": Step(
        ["recommend", "experts"],
        ["recommend", "experts", "consensus"],
        ["recommendations", "reasons"],
    ),
    "evaluate": Step(
        ["ratings", "evaluate"],
        [*RATINGS, "seed", "task_mb", "models", "evaluate"],
        ["metrics", "comparisons", "user_metrics", "evaluation_lists"],
    ),
    "tune": Step(
        ["ratings", "evaluate.test"],
        [*RATINGS, "seed", "task_mb", "tune", "evaluate"],
        ["trials", "tuned.toml"],
    ),
}
# Each of these needs those before it. The other steps stand alone, and have a section each.
CHAIN = ("prepare", "train", "recommend")
SECTIONS = {"consensus": "experts", "evaluate": "evaluate", "tune": "tune"}


def is_among(key: str, keys: Iterable[str]) -> bool:
    """Whether the dotted key is one of these, or lies below one."""
    return f"{key}.".startswith(tuple(f"{each}." for each in keys))


def inputs_of(steps: Iterable[str]) -> list[str]:
    return [key for step in steps for key in STEPS[step].reads]


def configured(config: Config) -> list[str]:
    """The steps that the config has a section or a default for."""
    given = {key for key in config.model_fields_set if getattr(config, key) is not None}
    return [s for s in STEPS if (config.ratings.place if s in CHAIN else SECTIONS[s] in given)]


def require_inputs(steps: list[str], config: Config) -> None:
    reads, faults, named = inputs_of(steps), Faults(), {"ratings"}
    if not config.ratings.place and (not steps or is_among("ratings", reads)):
        faults.append("Set ratings.path or ratings.table, as in --set ratings.path=ratings.parquet")
    needs_experts = "consensus" in steps or (
        "recommend" in steps and config.recommend.fallback_topic
    )
    if needs_experts and not (config.experts and config.experts.place):
        faults.append("Set experts.path or experts.table, as in --set experts.path=lists.csv")
        named.add("experts")
    for key, source in config.input_sections().items():
        if is_among(key, reads) and not source.place and key not in named:
            faults.append(f"[{key}] needs a path or a table.")
    faults.raise_if_any()


def earlier(step: str) -> tuple[str, ...]:
    return CHAIN[: CHAIN.index(step)] if step in CHAIN else ()


def outdated_by(step: str) -> tuple[str, ...]:
    return CHAIN[CHAIN.index(step) :] if step in CHAIN else (step,)


def inherited(record: Record, steps: Iterable[str] = STEPS) -> Settings:
    """The settings that these steps were given, so that a later one need not repeat them.

    Where lists were made, a step that stands alone adds only its own sections to theirs.
    """
    given = {step: record["steps"][step]["settings"] for step in steps if step in record["steps"]}
    chain, settings = [step for step in CHAIN if step in given], Settings()
    for step in (step for step in SECTIONS if step in given):
        own = (step, SECTIONS[step])
        settings = merged(settings, {k: v for k, v in given[step].items() if k in own or not chain})
    for step in chain:
        settings = merged(settings, given[step])
    return settings


def config_after(job: str, settings: Settings, record: Record | None) -> Config:
    """A job's settings, on top of those of the steps that it follows."""
    follows = STEPS if job == "publish" else earlier(job)
    return validated(merged(inherited(record, follows) if record else {}, settings))


def fault(record: Record | None, step: str, config: Config | None) -> str | None:
    """Why the step cannot be built on: it has not finished, or had other settings than these."""
    if record is None or step not in record["steps"]:
        return f"its {step} step has not finished"
    if config is None:
        return None
    stored = validated(record["steps"][step]["settings"])
    before, now = (dotted(each.model_dump(mode="json")) for each in (stored, config))
    for key in sorted(before.keys() | now.keys()):
        if is_among(key, STEPS[step].depends_on) and before.get(key) != now.get(key):
            old, new = _shown(before.get(key)), _shown(now.get(key))
            return f"{key} was {old} in its {step} step, and is now {new}"
    return None


def _shown(value: Any) -> str:
    return "not set" if value is None else repr(value)
