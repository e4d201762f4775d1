"""Ratings in blocks, and the signals that models read from them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Literal

import numpy as np
from scipy.sparse import csr_array

from prefspark.blocks.collection import Block, Blocks, LocalBlocks
from prefspark.blocks.layout import Layout
from prefspark.blocks.matrix import Matrix, total
from prefspark.kernels.arrays import (
    entry_rows,
    ones,
    select_entries,
    stack,
    stack_sparse,
    with_values,
)

Signal = Literal["preference", "rating", "binary", "residual"]
BASELINE_ROUNDS, ITEM_DAMPING, USER_DAMPING = 10, 10, 15


@dataclass(frozen=True)
class Ratings:
    """One block for each range of users, called a history. It holds:

    first        the number of its first user
    ratings      users x all items; NaN stands for "seen, not rated"
    preferences  the Borda score of each entry of `ratings`
    """

    histories: Blocks
    layout: Layout
    # The settings that made the preferences, to score a part of the ratings again.
    borda_weights: tuple[float, float] = (1.0, 0.5)
    _signals: dict[Signal, Matrix] = field(default_factory=dict, init=False)
    _neighbours: dict[float, tuple[int, Blocks]] = field(default_factory=dict, init=False)

    def signal(self, name: Signal) -> Matrix:
        if name not in self._signals:
            baseline = self.baseline if name == "residual" else {}
            rows = self.histories.map(lambda each: {"matrix": signal_of(each, name, baseline)})
            self._signals[name] = Matrix(rows, self.layout, self._neighbours)
        return self._signals[name]

    def item_neighbours(self, k: int, shrinkage: float) -> Blocks:
        """They ignore values, so a signal that a model has already transposed will do."""
        return self.signal(next(iter(self._signals), "binary")).item_neighbours(k, shrinkage)

    @cached_property
    def baseline(self) -> Block:
        """The mean and the item biases of b(u, i). User biases follow from them."""
        sums, counts = total(self.histories, partial(_item_sums, None))
        mean = sums.sum() / max(counts.sum(), 1)
        baseline = {"mean": mean, "items": (sums - mean * counts) / (ITEM_DAMPING + counts)}
        for _ in range(BASELINE_ROUNDS - 1):
            sums, counts = total(self.histories, partial(_item_sums, baseline))
            baseline = {"mean": mean, "items": sums / (ITEM_DAMPING + counts)}
        return baseline

    def in_tasks(self, work: Callable[[int, "Ratings"], Block], tasks: int = 1) -> Blocks:
        """The blocks that `work(task, ratings)` returns, all under number 0.

        Each task gets all the ratings in its own memory, where a join costs no Spark job.
        """
        weights = self.borda_weights

        def run(task: int, histories: list[Block]) -> list[tuple[int, Block]]:
            ratings = stack_sparse([each["ratings"] for each in histories])
            preferences = stack([each["preferences"] for each in histories])
            whole = {"first": 0, "ratings": ratings, "preferences": preferences}
            layout = Layout((0, ratings.shape[0]), (0, ratings.shape[1]), ratings.nnz)
            return [(0, work(task, Ratings(LocalBlocks.of([whole]), layout, weights)))]

        return self.histories.everywhere(tasks).join(run).narrowed(1)


def only_users(history: Block, rows: np.ndarray) -> Block:
    """Some rows of a history. They no longer follow on from a `first` user."""
    ratings = history["ratings"]
    preferences = with_values(ratings, history["preferences"])[rows].data
    return {"ratings": ratings[rows], "preferences": preferences}


def emptied(users: np.ndarray, history: Block) -> Block:
    """The history with no ratings in the rows of the users who have these numbers."""
    kept = ~np.isin(entry_rows(history["ratings"]) + history["first"], users)
    ratings = select_entries(history["ratings"], kept)
    return history | {"ratings": ratings, "preferences": history["preferences"][kept]}


def signal_of(history: Block, name: Signal, baseline: Block) -> csr_array:
    """An item that was seen but not rated counts as an ordinary one for its user."""
    ratings = history["ratings"]
    if name == "preference":
        return with_values(ratings, history["preferences"])
    if name == "binary":
        return ones(ratings)
    rows, unrated = entry_rows(ratings), np.isnan(ratings.data)
    if name == "rating":
        sums, counts = _sums(rows, ratings.data, ratings.shape[0])
        usual = np.where(counts > 0, sums / np.maximum(counts, 1), 1)
        values = np.where(unrated, usual[rows], ratings.data)
    else:
        expected = user_baselines(ratings, baseline)[rows] + baseline["items"][ratings.indices]
        values = np.where(unrated, 0, ratings.data - expected)
    return with_values(ratings, values.astype(np.float32))


def user_baselines(ratings: csr_array, baseline: Block) -> np.ndarray:
    """The mean plus each user's bias."""
    residuals = ratings.data - baseline["items"][ratings.indices] - baseline["mean"]
    sums, counts = _sums(entry_rows(ratings), residuals, ratings.shape[0])
    return baseline["mean"] + sums / (USER_DAMPING + counts)


def _item_sums(baseline: Block | None, history: Block) -> np.ndarray:
    ratings = history["ratings"]
    usual = user_baselines(ratings, baseline)[entry_rows(ratings)] if baseline else 0
    return _sums(ratings.indices, ratings.data - usual, ratings.shape[1])


def _sums(groups: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    """The sum and the number of each group's values that are not NaN."""
    rated = ~np.isnan(values)
    return np.array(
        [np.bincount(groups, weights, count) for weights in (np.where(rated, values, 0), rated)]
    )
