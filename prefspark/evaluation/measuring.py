"""The one evaluation path: a model's lists, or another system's, against a split's test ratings.

A result has, for each set of candidates, a block with the `users` who have a relevant candidate,
their `history` lengths, list `values`, `atop`, each item's `best_ranks`, and `catalogue` size.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from prefspark.blocks.collection import Block, Blocks, Sent
from prefspark.evaluation.metrics import best_ranks, list_metrics
from prefspark.kernels.arrays import entry_rows, select_entries
from prefspark.kernels.atop import add_atop
from prefspark.kernels.parallel import in_chunks
from prefspark.kernels.tiles import ROWS_PER_CHUNK
from prefspark.kernels.top_k import NOTHING, TopK
from prefspark.models.base import Context
from prefspark.models.model import Recommender
from prefspark.models.ratings import Ratings
from prefspark.models.scorers import Scorer

RELEVANT_SHARE = 0.8  # By default, ratings from this quantile up are relevant.
# Among a protocol's candidates, this stands for all items, but only for the users who have no
# training ratings. The other candidates then leave those users out.
NEW_USERS = "new_users"


@dataclass(frozen=True)
class Protocol:
    relevant: float
    cutoffs: tuple[int, ...]
    candidates: tuple[str, ...] = ("all",)
    head_items: int = 100
    with_atop: bool = True
    with_lists: bool = False


@dataclass(frozen=True)
class Examiner:
    """Measures lists for one split. `counts` are the training ratings of each item."""

    protocol: Protocol
    counts: np.ndarray
    users: int

    @classmethod
    def of(cls, training: Ratings, protocol: Protocol) -> "Examiner":
        return cls(protocol, training.signal("binary").item_counts(), training.layout.users)

    @cached_property
    def allowed(self) -> dict[str, np.ndarray]:
        masks = {name: np.ones(len(self.counts), bool) for name in self.protocol.candidates}
        if "long_tail" in masks:
            head = np.argsort(-self.counts, kind="stable")[: self.protocol.head_items]
            masks["long_tail"][head] = False
        return masks

    def model(self, model: Recommender, training: Ratings, context: Context) -> Blocks:
        def measure(number: int, own: list[Block], parts: list[Block]) -> Sent:
            yield number, self.scorer(model.load(parts)(own[0]), own[0])

        parts = model.fit(training, context).keep()
        return training.histories.join(measure, parts.everywhere(training.layout.count))

    def scorer(self, scorer: Scorer, history: Block) -> Block:
        seen, depth = history["ratings"], max(self.protocol.cutoffs)
        relevant = self._relevant(history)
        masks = {name: allowed for name, allowed in self.allowed.items() if name != NEW_USERS}
        best = {name: TopK(depth, seen, allowed) for name, allowed in masks.items()}
        # A user with no training ratings gets no list from a model, and all their items tie.
        atop = {name: np.full(seen.shape[0], 0.5) for name in best}
        is_tested = sum(np.diff(each.indptr) for each in relevant.values()) > 0
        rows = np.flatnonzero(is_tested & (np.diff(seen.indptr) > 0))
        needs_every_score = self.protocol.with_atop or len(best) > 1
        floor = None if needs_every_score else next(iter(best.values())).floor

        def rank(start: int, stop: int) -> None:
            for tile in scorer.tiles(rows[start:stop], floor):
                for name, allowed in masks.items():
                    best[name].offer(tile)
                    if self.protocol.with_atop:
                        add_atop(tile, relevant[name], seen, allowed, atop[name])

        in_chunks(rank, len(rows), ROWS_PER_CHUNK)
        lists = {name: each.finish()[0] for name, each in best.items()}
        if NEW_USERS in self.allowed:
            popular = np.argsort(-self.counts, kind="stable")[
                : min(depth, np.count_nonzero(self.counts))
            ]
            lists[NEW_USERS] = np.broadcast_to(popular, (seen.shape[0], len(popular)))
            atop[NEW_USERS] = np.full(seen.shape[0], np.nan)
        return {
            name: self._result(name, history, relevant[name], lists[name], atop[name])
            for name in lists
        }

    def outside(self, lists: Blocks, training: Ratings) -> Blocks:
        """Measure another system's lists, packed as `listed`: users x places, of item numbers."""

        def measure(number: int, own: list[Block], packed: list[Block]) -> Sent:
            history, result = own[0], {}
            users = history["ratings"].shape[0]
            given = packed[0]["listed"]
            items = given.data.astype(np.int64)
            for name, relevant in self._relevant(history).items():
                # Head items leave a long-tail list. Unknown and seen ones stay, as misses.
                kept = select_entries(given, (items < 0) | self.allowed[name][items])
                rows = entry_rows(kept)
                ranked = np.full((users, given.shape[1]), NOTHING)
                ranked[rows, np.arange(kept.nnz) - kept.indptr[rows]] = kept.data
                result[name] = self._result(name, history, relevant, ranked, np.full(users, np.nan))
            yield number, result

        return training.histories.join(measure, lists)

    def _relevant(self, history: Block) -> dict[str, csr_array]:
        test = history["test"]
        is_liked = is_relevant(test.data, self.protocol.relevant)
        is_apart = (np.diff(history["ratings"].indptr) == 0)[entry_rows(test)] & (
            NEW_USERS in self.allowed
        )
        return {
            name: select_entries(
                test, is_liked & allowed[test.indices] & (is_apart == (name == NEW_USERS))
            )
            for name, allowed in self.allowed.items()
        }

    def _result(
        self, name: str, history: Block, relevant: csr_array, lists: np.ndarray, atop: np.ndarray
    ) -> Block:
        rows = np.flatnonzero(np.diff(relevant.indptr))
        lists = lists[rows, : max(self.protocol.cutoffs)]
        surprise = -np.log2(np.maximum(self.counts, 1) / self.users)
        values = list_metrics(lists, relevant[rows], self.protocol.cutoffs, surprise)
        result = {
            "users": rows + history["first"],
            "history": np.diff(history["ratings"].indptr)[rows],
            "values": values,
            "atop": atop[rows],
            "best_ranks": best_ranks(lists, len(self.counts)),
            "catalogue": int(self.allowed[name].sum()),
        }
        return result | ({"lists": lists} if self.protocol.with_lists else {})


def is_relevant(ratings: np.ndarray, lowest: float) -> np.ndarray:
    """Without any real rating to go by, `lowest` is NaN and everything seen is relevant."""
    return np.isnan(lowest) | (ratings >= np.float32(lowest))


def lowest_relevant(ratings: Ratings) -> float:
    """The lowest rating that at least 80% of the ratings do not exceed."""

    def tally(own: list[Block]) -> Block:
        given = own[0]["ratings"].data
        values, counts = np.unique(given[~np.isnan(given)], return_counts=True)
        return {"values": values, "counts": counts}

    def quantile(tallies: list[Block]) -> Block:
        values, counts = (
            np.concatenate([each[key] for each in tallies]) for key in ("values", "counts")
        )
        if not len(values):
            values, counts = np.array([np.nan]), np.ones(1)
        lowest = np.quantile(values, RELEVANT_SHARE, weights=counts, method="inverted_cdf")
        return {"lowest": float(lowest)}

    return float(ratings.histories.reduce(tally, quantile)["lowest"])
