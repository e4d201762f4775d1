"""From a model to a block of users' lists, and from lists to their reasons."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array

from prefspark.blocks.collection import Block
from prefspark.kernels.arrays import row_entries
from prefspark.kernels.group_rules import GroupRule
from prefspark.kernels.parallel import in_chunks
from prefspark.kernels.tiles import ROWS_PER_CHUNK
from prefspark.kernels.top_k import NOTHING, TopK
from prefspark.models.model import Loaded
from prefspark.models.ratings import only_users
from prefspark.models.scorers import Scorer

LISTS = pa.schema(
    {"user": pa.int32(), "item": pa.int32(), "rank": pa.int32(), "score": pa.float64()}
)
REASONS = pa.schema([*LISTS, ("because_item", pa.int32()), ("contribution", pa.float64())])
USERS_PER_BATCH = 4096


class Ranked(NamedTuple):
    """The lists of some `rows` of the scorer and of `ratings`. A short list ends in NOTHING."""

    rows: np.ndarray
    users: np.ndarray
    items: np.ndarray
    scores: np.ndarray
    ratings: csr_array
    scorer: Scorer


def rank_users(
    model: Loaded,
    history: Block,
    rows: np.ndarray,
    n: int,
    seen: csr_array,
    allowed: np.ndarray | None = None,
    group_rules: Sequence[GroupRule] = (),
) -> Iterator[Ranked]:
    """The n best items that are allowed and not seen, for some rows of a history.

    They come in batches, so that Spark writes one while the next is ranked.
    """
    users = rows + history["first"]
    if len(rows) < seen.shape[0]:  # Folding a user in is work, so leave the others out.
        history, seen = only_users(history, rows), seen[rows]
        group_rules = [rule._replace(groups=rule.groups[rows]) for rule in group_rules]
    scorer, best = model(history), TopK(n, seen, allowed)

    def rank(batch: np.ndarray, start: int, stop: int) -> None:
        for tile in scorer.tiles(batch[start:stop], best.floor):
            for rule in group_rules:
                rule.apply(tile)
            best.offer(tile)

    for first in range(0, len(rows), USERS_PER_BATCH):
        span = slice(first, first + USERS_PER_BATCH)
        batch = np.arange(len(rows))[span]
        in_chunks(partial(rank, batch), len(batch), ROWS_PER_CHUNK)
        yield Ranked(batch, users[span], *best.finish(span), history["ratings"], scorer)


def list_rows(ranked: Ranked) -> pa.RecordBatch:
    return pa.record_batch(_columns(ranked, *np.nonzero(ranked.items != NOTHING)), LISTS)


def reason_rows(ranked: Ranked, count: int) -> pa.RecordBatch:
    """The rated items that add most to each listed item, then a row with all the rest.

    That last row has no item, and makes an item's contributions add up to its score.
    """
    found = [_reasons(ranked, at, count) for at in range(len(ranked.rows))]
    at, place, because, share = map(np.concatenate, zip(*found, strict=True))
    because_item = pa.array(because, mask=because == NOTHING)
    return pa.record_batch([*_columns(ranked, at, place), because_item, share], REASONS)


def _reasons(ranked: Ranked, at: int, count: int) -> tuple[np.ndarray, ...]:
    items, row = ranked.items[at][ranked.items[at] != NOTHING], ranked.rows[at]
    rated = row_entries(ranked.ratings, row)[0]
    shares = ranked.scorer.contributions(row, items) if len(items) else None
    if shares is None:
        shares = np.zeros((0, len(items)))
    strongest = np.argsort(-shares.T, axis=1, kind="stable")[:, :count]
    named = np.maximum(np.take_along_axis(shares.T, strongest, axis=1), 0).astype(np.float64)
    because = np.column_stack([rated[strongest], np.full(len(items), NOTHING)])
    shares = np.column_stack([named, ranked.scores[at, : len(items)] - named.sum(axis=1)])
    kept = (shares > 0) | (because == NOTHING)
    return np.full(kept.sum(), at), np.nonzero(kept)[0], because[kept], shares[kept]


def _columns(ranked: Ranked, at: np.ndarray, places: np.ndarray) -> list[np.ndarray]:
    return [ranked.users[at], ranked.items[at, places], places + 1, ranked.scores[at, places]]
