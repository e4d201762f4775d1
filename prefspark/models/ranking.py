"""From a model to a block of users' lists, and from lists to their reasons."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array

from prefspark.blocks.collection import Block
from prefspark.kernels.arrays import row_entries
from prefspark.kernels.compiled import in_chunks
from prefspark.kernels.tiles import ROWS_PER_CHUNK
from prefspark.kernels.top_k import NOTHING, TopK
from prefspark.models.model import Recommender
from prefspark.models.ratings import only_users
from prefspark.models.scorers import Scorer

LISTS = pa.schema(
    {"user": pa.int32(), "item": pa.int32(), "rank": pa.int32(), "score": pa.float64()}
)
REASONS = pa.schema([*LISTS, ("because_item", pa.int32()), ("contribution", pa.float64())])
USERS_PER_BATCH = 4096


class Ranked(NamedTuple):
    """A row for each user who was asked for. A short list ends in NOTHING."""

    users: np.ndarray
    items: np.ndarray
    scores: np.ndarray
    ratings: csr_array
    scorer: Scorer


def rank_users(
    model: Recommender,
    parts: list[Block],
    history: Block,
    rows: np.ndarray,
    n: int,
    seen: csr_array,
    allowed: np.ndarray | None = None,
) -> Ranked:
    """The n best items that are allowed and not seen, for some rows of a history."""
    users = rows + history["first"]
    if len(rows) < seen.shape[0]:  # Folding a user in is work, so leave the others out.
        history, seen = only_users(history, rows), seen[rows]
    scorer, best = model.scorer(history, parts), TopK(n, seen, allowed)

    def rank(start: int, stop: int) -> None:
        for tile in scorer.tiles(np.arange(start, stop), best.floor):
            best.offer(tile)

    in_chunks(rank, len(rows), ROWS_PER_CHUNK)
    return Ranked(users, *best.finish(), history["ratings"], scorer)


def list_rows(ranked: Ranked) -> Iterator[pa.RecordBatch]:
    for start in range(0, len(ranked.users), USERS_PER_BATCH):
        rows, places = np.nonzero(ranked.items[start : start + USERS_PER_BATCH] != NOTHING)
        yield pa.record_batch(_columns(ranked, rows + start, places), LISTS)


def reason_rows(ranked: Ranked, count: int) -> Iterator[pa.RecordBatch]:
    """The rated items that add most to each listed item, then a row with all the rest.

    That last row has no item, and makes an item's contributions add up to its score.
    """
    for start in range(0, len(ranked.users), ROWS_PER_CHUNK):
        rows = range(start, min(start + ROWS_PER_CHUNK, len(ranked.users)))
        found = [_reasons(ranked, row, count) for row in rows]
        row, place, because, share = map(np.concatenate, zip(*found, strict=True))
        because_item = pa.array(because, mask=because == NOTHING)
        yield pa.record_batch([*_columns(ranked, row, place), because_item, share], REASONS)


def _reasons(ranked: Ranked, row: int, count: int) -> tuple[np.ndarray, ...]:
    items = ranked.items[row][ranked.items[row] != NOTHING]
    rated = row_entries(ranked.ratings, row)[0]
    shares = ranked.scorer.contributions(row, items) if len(items) else None
    if shares is None:
        shares = np.zeros((0, len(items)))
    strongest = np.argsort(-shares.T, axis=1, kind="stable")[:, :count]
    named = np.maximum(np.take_along_axis(shares.T, strongest, axis=1), 0).astype(np.float64)
    because = np.column_stack([rated[strongest], np.full(len(items), NOTHING)])
    shares = np.column_stack([named, ranked.scores[row, : len(items)] - named.sum(axis=1)])
    kept = (shares > 0) | (because == NOTHING)
    return np.full(kept.sum(), row), np.nonzero(kept)[0], because[kept], shares[kept]


def _columns(ranked: Ranked, rows: np.ndarray, places: np.ndarray) -> list[np.ndarray]:
    return [ranked.users[rows], ranked.items[rows, places], places + 1, ranked.scores[rows, places]]
