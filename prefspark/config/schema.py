"""Every config key, with its type, limits and default. docs/configuration.md explains them."""

import re
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)


def _not_a_bare_date(value: Any) -> Any:
    if re.fullmatch(r"\d{4}|\d{8}", str(value)):  # It would be read as seconds since 1970.
        raise ValueError(f"write {value} as a date, such as 2024-01-31")
    return value


def _java_pattern(pattern: str) -> str:
    """Other languages' patterns are valid here too, and silently mean something else."""
    letters = re.sub(r"'.*?'", "", pattern)
    is_mistaken = re.search("[%YD]", letters) or "M" not in letters
    if is_mistaken and not pattern.endswith("seconds"):
        raise ValueError("use Spark's letters, as in yyyy-MM-dd HH:mm:ss, where MM is the month")
    return pattern


Moment = Annotated[
    datetime,
    BeforeValidator(_not_a_bare_date),
    AfterValidator(lambda when: when.replace(tzinfo=when.tzinfo or UTC)),
]
Share = Annotated[float, Field(ge=0, le=1)]
Text = Annotated[str, Field(min_length=1)]
Length = Annotated[int, Field(gt=0, le=10_000)]
Method = Literal[
    "most_preferred_first", "most", "at_least_half", "as_many_as_possible", "pas", "custom"
]
# A single value stands for a list of one.
Several = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])
Distinct = AfterValidator(lambda values: list(dict.fromkeys(values)))
NotEmpty = Field(min_length=1)
RULES = ("users", "allow_items", "deny_items", "exclude")
# What databases, pandas, R, JavaScript and spreadsheets write where a value is missing.
NULL_IDS = [
    "NULL", "null", "(null)", "\\N", "NaN", "nan", "None", "<NA>", "NA", "N/A", "n/a", "undefined",
    "#N/A", "#REF!", "#VALUE!", "#NAME?",
]  # fmt: skip
# A whole number that was saved as a float or a decimal. In 1.000 the point may group thousands.
WHOLE_WITH_POINT = "^(?!-?[0-9]{1,3}[.]000$)-?[0-9]+[.]0+$"


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False
    )


class Source(Section):
    """Where a table is, and how a text file is laid out."""

    path: Text | None = None
    table: Text | None = None
    format: Literal["parquet", "csv", "tsv", "json", "xlsx", "preflib"] | None = None
    separator: Text | None = None
    quote: Literal['"', ""] = '"'
    escape: Literal['"', "\\"] | None = None
    sheet: Text | None = None
    columns: list[Text] | None = None
    encoding: Text = "utf-8"
    decimal: Literal[".", ","] | None = None
    user: Text | None = None
    item: Text | None = None
    null_ids: Annotated[list[str], Several] = NULL_IDS
    exact_ids: bool = False

    @model_validator(mode="before")
    @classmethod
    def _from_path(cls, value: Any) -> Any:
        return {"path": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _one_place(self) -> Self:
        if self.path and self.table:
            raise ValueError("set path or table, not both")
        return self

    @property
    def place(self) -> str | None:
        return self.path or self.table


class RatedSource(Source):
    """The columns of any table of ratings, for training or for a test."""

    rating: Text | None = None
    timestamp: str | None = None  # "" ignores a column that has the default name.
    timestamp_format: Annotated[Text, AfterValidator(_java_pattern)] | None = None


class RatingsSource(RatedSource):
    since: Moment | None = None
    until: Moment | None = None
    implicit: bool = False
    unrated_value: float | None = None
    max_rejected_share: Share = 0.05
    max_user_items: PositiveInt | None = None


class ItemsSource(Source):
    title: Text | None = None


class ExpertsSource(Source):
    topic: Text | None = None
    expert: Text | None = None
    expert_rank: Text | None = None
    position: Text | None = None


class ReferenceSource(Source):
    topic: Text | None = None
    judge: Text | None = None
    position: Text | None = None


class Preference(Section):
    alpha: NonNegativeFloat = 1.0
    beta: NonNegativeFloat = 0.5


class Recommend(Section):
    model: Text = "pref_als"
    n: Length = 10
    similar: Annotated[int, Field(ge=0, le=10_000)] = 10
    reasons: Annotated[int, Field(ge=0, le=10_000)] = 0
    samples: Annotated[int, Field(ge=0, le=100)] = 4
    from_run: Text | None = None
    users: Source | None = None
    allow_items: Source | None = None
    deny_items: Source | None = None
    exclude: Source | None = None
    fallback_topic: Text | None = None

    @property
    def has_item_rules(self) -> bool:
        return bool(self.allow_items or self.deny_items)


class Evaluate(Section):
    models: Annotated[list[Text], Several] = ["item_popularity", "pref_als"]
    lists: dict[str, Source] = {}
    split: Literal["kfold", "time", "given_n", "files"] = "kfold"
    folds: Annotated[int, Field(ge=1, le=100)] = 5
    test: RatedSource | None = None
    cut: Moment | None = None
    test_share: Annotated[float, Field(gt=0, lt=1)] = 0.2
    given: Annotated[list[PositiveInt], Several, Distinct, NotEmpty] = [5]
    training_users: Annotated[list[PositiveInt], Several, Distinct] = []
    test_users: PositiveInt | None = None
    relevant: float | None = None
    head_items: NonNegativeInt = 100
    cutoffs: Annotated[list[Length], Several, Distinct, NotEmpty] = [5, 10, 15, 20, 25]
    candidates: Annotated[list[Literal["all", "long_tail"]], Several, Distinct, NotEmpty] = [
        "all",
        "long_tail",
    ]
    write_lists: bool = False

    @model_validator(mode="after")
    def _fits_the_split(self) -> Self:
        if self.split == "kfold" and self.folds < 2:
            raise ValueError("kfold needs folds = 2 or more")
        for key, split in (("test", "files"), ("cut", "time")):
            if getattr(self, key) and self.split != split:
                raise ValueError(f'{key} needs split = "{split}"')
        if self.lists and self.split not in ("files", "time"):
            raise ValueError('lists from another system need split = "files" or "time"')
        if twice := set(self.lists) & set(self.models):
            raise ValueError(f"{min(twice)} names both a model and lists")
        if not self.models and not self.lists:
            raise ValueError("name at least one of models or lists")
        return self


class Tune(Section):
    trials: PositiveInt = 40
    minutes: PositiveFloat | None = None
    algorithms: Annotated[list[Text], Several, Distinct, NotEmpty] = [
        "ease", "als", "user_knn", "item_knn", "pure_svd", "popularity",
    ]  # fmt: skip
    cutoff: Length = 25


class Consensus(Section):
    method: Method = "most_preferred_first"
    order: Literal["expert", "score"] | None = None
    quantifier: tuple[Share, Share] | None = None
    weights: Annotated[list[NonNegativeFloat], NotEmpty] | None = None
    compare: Annotated[list[Method], Several] = []
    reference: ReferenceSource | None = None
    cutoff: Length = 10

    @model_validator(mode="before")
    @classmethod
    def _own_weights_name_the_method(cls, value: Any) -> Any:
        is_custom = isinstance(value, dict) and (value.get("quantifier") or value.get("weights"))
        return {"method": "custom"} | value if is_custom else value

    @model_validator(mode="after")
    def _one_custom_method(self) -> Self:
        given = (self.quantifier is not None) + (self.weights is not None)
        if given != ("custom" in (self.method, *self.compare)):
            raise ValueError('method "custom" goes with exactly one of quantifier and weights')
        if self.quantifier and self.quantifier[0] >= self.quantifier[1]:
            raise ValueError("quantifier = [a, b] needs a below b")
        if self.weights and not sum(self.weights):
            raise ValueError("weights must not all be 0")
        if self.compare and not self.reference:
            raise ValueError("compare needs judges' rankings in reference")
        return self


class Publish(Section):
    keep_runs: PositiveInt = 7
    database: Annotated[str, Field(pattern=r"^\w+(\.\w+)?$")] | None = None
    min_share: Share = 0.8
    max_fallback_rise: Share = 0.2
    min_item_share: Share = 0.5
    min_kept_share: Share = 0.3


class Config(Section):
    output: Text | None = None
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    engine: Literal["blocks", "joins"] = "blocks"
    block_mb: PositiveFloat = 320
    task_mb: PositiveFloat = 2048
    ratings: RatingsSource = RatingsSource()
    items: ItemsSource | None = None
    preference: Preference = Preference()
    recommend: Recommend = Recommend()
    models: dict[str, dict[str, Any]] = {}
    evaluate: Evaluate | None = None
    tune: Tune = Tune()
    experts: ExpertsSource | None = None
    consensus: Consensus = Consensus()
    publish: Publish = Publish()
    spark: dict[str, Any] = {}

    def sources(self) -> dict[str, Source]:
        """Every input that has a path or a table, by its key."""
        return {key: source for key, source in self.input_sections().items() if source.place}

    def input_sections(self) -> dict[str, Source]:
        evaluate, recommend = self.evaluate or Evaluate(), self.recommend
        sources = {
            "ratings": self.ratings,
            "items": self.items,
            "experts": self.experts,
            "consensus.reference": self.consensus.reference,
            "evaluate.test": evaluate.test and self.test_ratings,
            **{f"evaluate.lists.{name}": source for name, source in evaluate.lists.items()},
            **{f"recommend.{key}": getattr(recommend, key) for key in RULES},
        }
        return {key: source for key, source in sources.items() if source}

    @property
    def test_ratings(self) -> RatingsSource:
        """They are laid out like the ratings, unless `evaluate.test` says otherwise."""
        test = (self.evaluate and self.evaluate.test) or RatedSource()
        own = test.model_dump(include=test.model_fields_set | {"path", "table"})
        return self.ratings.model_copy(update=own | {"since": None, "until": None})
