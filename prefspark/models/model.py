"""A model is an algorithm on a signal."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from prefspark.blocks.collection import Block, Blocks
from prefspark.models.base import Algorithm, Context
from prefspark.models.ratings import Ratings, Signal, signal_of, user_baselines
from prefspark.models.scorers import ComputedScores, Scorer

# From a block of users to their scores.
Loaded = Callable[[Block], Scorer]


class Recommender(Protocol):
    """What the jobs need of a model. `auto` is the one recommender that is not a `Model`."""

    @property
    def needs_spark(self) -> bool: ...

    @property
    def leaves_notes(self) -> bool: ...

    def fit(self, ratings: Ratings, context: Context) -> Blocks: ...

    def load(self, parts: list[Block]) -> Loaded: ...


@dataclass(frozen=True)
class Model:
    algorithm: Algorithm
    signal: Signal

    @property
    def needs_spark(self) -> bool:
        return self.algorithm.needs_spark

    @property
    def leaves_notes(self) -> bool:
        return self.algorithm.leaves_notes

    def fit(self, ratings: Ratings, context: Context) -> Blocks:
        parts = self.algorithm.fit(ratings.signal(self.signal), context)
        if self.signal != "residual":
            return parts
        baseline = {"baseline": ratings.baseline}
        return parts.join(lambda n, own: [(n, own[0] if n else own[0] | baseline)])

    def load(self, parts: list[Block]) -> Loaded:
        fitted, baseline = self.algorithm.load(parts), parts[0].get("baseline", {})

        def scorer(history: Block) -> Scorer:
            own = fitted(signal_of(history, self.signal, baseline))
            if not baseline:
                return own
            users = user_baselines(history["ratings"], baseline)
            return ComputedScores(
                lambda rows: own.scores(rows) + (users[rows, None] + baseline["items"]),
                own.width,
                own.contributions,
            )

        return scorer
