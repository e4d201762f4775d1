"""A model is an algorithm on a signal."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from prefspark.blocks.collection import Block, Blocks
from prefspark.models.base import Algorithm, Context
from prefspark.models.ratings import Ratings, Signal, signal_of, user_baselines
from prefspark.models.scorers import ComputedScores, Scorer


class Recommender(Protocol):
    """What the jobs need of a model. `auto` is the one recommender that is not a `Model`."""

    @property
    def needs_spark(self) -> bool: ...

    @property
    def leaves_notes(self) -> bool: ...

    def fit(self, ratings: Ratings, context: Context) -> Blocks: ...

    def scorer(self, history: Block, parts: list[Block]) -> Scorer: ...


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

    def scorer(self, history: Block, parts: list[Block]) -> Scorer:
        baseline = parts[0].get("baseline", {})
        scorer = self.algorithm.scorer(signal_of(history, self.signal, baseline), parts)
        if not baseline:
            return scorer
        users = user_baselines(history["ratings"], baseline)

        def with_baseline(rows: np.ndarray) -> np.ndarray:
            return scorer.scores(rows) + (users[rows, None] + baseline["items"])

        return ComputedScores(with_baseline, scorer.width, scorer.contributions)  # type: ignore[arg-type]
