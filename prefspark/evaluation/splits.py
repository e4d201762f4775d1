"""Dividing ratings into training and test.

Draws hash the numbers of users and items, which follow the ids and nothing else, so a split does
not depend on row order, partitioning or block size.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import partial

import numpy as np

from prefspark.blocks.collection import Block
from prefspark.kernels.arrays import entry_rows, select_entries
from prefspark.kernels.borda import rescore
from prefspark.kernels.hashing import uniform
from prefspark.models.ratings import Ratings

Masks = tuple[np.ndarray, np.ndarray]
# Keeps the draws for validation apart from those that made the folds that it is cut from.
VALIDATION_SEED = 2**40


class Split(ABC):
    fold: int = 0

    @property
    @abstractmethod
    def label(self) -> str:
        """Splits with one label are the folds of one experiment."""

    @abstractmethod
    def masks(self, history: Block) -> Masks:
        """Which entries are for training, and which for the test."""

    def apply(self, ratings: Ratings) -> Ratings:
        """The training ratings. Each history also holds its `test` ratings."""
        histories = ratings.histories.map(partial(self._divide, ratings.borda_weights)).keep()
        return Ratings(histories, ratings.layout, ratings.borda_weights)

    def _divide(self, weights: tuple[float, float], history: Block) -> Block:
        training, test = (select_entries(history["ratings"], m) for m in self.masks(history))
        # Scores from before the split would carry news of the test ratings.
        scores = rescore(training, *weights)
        return {"first": history["first"], "ratings": training, "preferences": scores, "test": test}


@dataclass(frozen=True)
class Fold(Split):
    seed: int
    folds: int
    fold: int = 0
    label = "kfold"

    def masks(self, history: Block) -> Masks:
        is_test = np.floor(_draws(self.seed, history) * self.folds) == self.fold
        return ~is_test, is_test


@dataclass(frozen=True)
class Marked(Split):
    """The test ratings are those packed without a preference: a time cut, or a test file."""

    name: str

    @property
    def label(self) -> str:
        return self.name

    def masks(self, history: Block) -> Masks:
        is_test = np.isnan(history["preferences"])
        return ~is_test, is_test


@dataclass(frozen=True)
class GivenN(Split):
    """Some users train in full. Others give `given` ratings, and the rest of theirs is the test."""

    seed: int
    users: int
    training_users: int
    test_users: int
    given: int
    fold: int = 0

    @property
    def label(self) -> str:
        return f"given {self.given}, {self.training_users} training users"

    def masks(self, history: Block) -> Masks:
        seed, ratings = self.seed + 2**32 * (self.fold + 1), history["ratings"]
        rows = entry_rows(ratings)
        # Test users come first in the queue, so all sizes of a study test the same people.
        queue = np.argsort(np.argsort(uniform(seed, np.arange(self.users), 2**32 - 1)))
        turn = queue[rows + history["first"]]
        is_tested = turn < self.test_users
        is_trained = ~is_tested & (turn < self.test_users + self.training_users)
        is_given = np.empty(ratings.nnz, bool)
        place = np.arange(ratings.nnz) - ratings.indptr[rows]
        is_given[np.lexsort((_draws(seed, history), rows))] = place < self.given
        return is_trained | (is_tested & is_given), is_tested & ~is_given


def validation(seed: int, fold: int = 0) -> Split:
    """A fifth of some training ratings, held out to choose settings on."""
    return Fold(seed + VALIDATION_SEED, 5, fold)


def _draws(seed: int, history: Block) -> np.ndarray:
    ratings = history["ratings"]
    return uniform(seed, entry_rows(ratings) + history["first"], ratings.indices)
