"""Finding a blend's weights by coordinate ascent on NDCG, over each user's shortlist."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from prefspark.auto.blend import Blend
from prefspark.evaluation.metrics import ndcg
from prefspark.kernels.parallel import in_chunks
from prefspark.kernels.tiles import column_numbers, dense_groups, dense_tile
from prefspark.kernels.top_k import NOTHING, TopK

CUTOFF = 25
EACH_MEMBER = 50  # The shortlist is every member's best this many.
WEIGHTS = (0, 0.1, 0.2, 0.35, 0.5, 0.75, 1, 1.5, 2.5)
TILTS = (0, 0.1, 0.2, 0.35, 0.5, 0.75, 1.1, 1.6)
ROUNDS = 3
USERS_PER_CHUNK = 128


class Cases(NamedTuple):
    """One row for each validation user, one column for each place in their shortlist."""

    features: np.ndarray  # Each member's scores, and last the predicted rating's z-score.
    is_item: np.ndarray
    is_hit: np.ndarray
    relevant: np.ndarray
    history: np.ndarray

    def where(self, kept: np.ndarray) -> "Cases":
        return Cases(*(column[kept] for column in self))

    def ndcg(self, weights: np.ndarray) -> np.ndarray:
        def measure(start: int, stop: int) -> np.ndarray:
            features = self.features[start:stop]
            scores = (weights[:-1] @ features[:, :-1]) * np.exp(weights[-1] * features[:, -1])
            scores *= self.is_item[start:stop]
            places = scores.shape[1]
            best = TopK(CUTOFF, csr_array((stop - start, places)))
            best.offer(dense_tile(np.arange(stop - start), scores, column_numbers(places)))
            lists = best.finish()[0]
            hits = np.take_along_axis(self.is_hit[start:stop], lists, 1) & (lists != NOTHING)
            return ndcg(hits, self.relevant[start:stop], np.array([CUTOFF]))[:, 0]

        return np.concatenate(in_chunks(measure, len(self.relevant), 16 * USERS_PER_CHUNK))


def shortlists(blend: Blend, rows: np.ndarray, seen: csr_array, relevant: csr_array) -> list[Cases]:
    """Measuring a blend on these few items is nearly exact, and far quicker than on all."""

    def gather(group: np.ndarray) -> Cases:
        planes = np.zeros((len(blend.members) + 1, len(group), blend.width), np.float32)
        planes[-1], found = blend.predicted(group), []
        for place in blend.members:
            blend.add_member(place, group, np.ones(len(group), np.float32), planes[place])
            best = TopK(EACH_MEMBER, seen[group])
            best.offer(
                dense_tile(np.arange(len(group)), planes[place], column_numbers(blend.width))
            )
            found.append(best.finish()[0])
        items = np.sort(np.hstack(found), axis=1)
        is_item = np.diff(items, axis=1, prepend=NOTHING) > 0
        return Cases(
            np.take_along_axis(planes, items[None], 2).transpose(1, 0, 2),
            is_item,
            np.take_along_axis(relevant[group].astype(bool).toarray(), items, 1),
            np.diff(relevant.indptr)[group],
            np.diff(seen.indptr)[group],
        )

    def chunk(start: int, stop: int) -> list[Cases]:
        return [gather(group) for group in dense_groups(rows[start:stop], blend.width)]

    return [cases for each in in_chunks(chunk, len(rows), USERS_PER_CHUNK) for cases in each]


def ascend(cases: Cases, start: np.ndarray, caution: float) -> np.ndarray:
    """Change one weight at a time, for as long as that gains more than `caution` standard errors.

    Without such a margin, the weights would follow the noise of a small validation set.
    """
    weights, scores = start, cases.ndcg(start)
    alone = list(np.eye(len(start) - 1, len(start), dtype=np.float32))
    for _ in range(ROUNDS):
        before = weights
        for place in range(-1, len(start)):
            trials = alone if place < 0 else _variations(weights, place)
            found = [cases.ndcg(trial) for trial in trials]
            gains = [
                (s - scores).mean() - caution * (s - scores).std() / len(s) ** 0.5 for s in found
            ]
            if max(gains) > 0:
                weights, scores = trials[np.argmax(gains)], found[np.argmax(gains)]
        if weights is before:
            break
    return weights


def _variations(weights: np.ndarray, place: int) -> list[np.ndarray]:
    values = TILTS if place == len(weights) - 1 else WEIGHTS
    trials = np.tile(weights, (len(values), 1))
    trials[:, place] = values
    return list(trials)
