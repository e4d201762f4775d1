"""A users x items matrix in blocks, and what algorithms derive from it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy.sparse import csr_array

from prefspark.blocks.collection import Block, Blocks, Sent
from prefspark.blocks.layout import Layout
from prefspark.kernels.arrays import (
    from_lengths,
    row_range,
    select_entries,
    side_by_side,
    stack_sparse,
)
from prefspark.kernels.cosine import as_candidates, nearest
from prefspark.kernels.top_k import TopK

RATINGS_PER_RANGE = 250_000_000  # A task that finds neighbours reads this many at a time.


@dataclass(frozen=True)
class Matrix:
    """`rows` has one block {"matrix": users x all items} for each range of users."""

    rows: Blocks
    layout: Layout
    # Neighbours by shrinkage. They ignore values, so all signals of some ratings share them.
    known_neighbours: dict[float, tuple[int, Blocks]] = field(default_factory=dict)

    @cached_property
    def columns(self) -> Blocks:
        """One block {"matrix": items x all users} for each range of items."""
        return transpose(self.rows, self.layout.item_bounds).keep()

    def item_counts(self) -> np.ndarray:
        items = self.layout.items
        return self.total(lambda block: np.bincount(block["matrix"].indices, minlength=items))

    def total(self, summary: Callable[[Block], np.ndarray]) -> np.ndarray:
        return total(self.rows, summary)

    def in_one_task(self, work: Callable[[csr_array], Block]) -> Blocks:
        """The block that `work` makes of the whole matrix."""
        return self.rows.gathered().join(
            lambda _, blocks: [(0, work(stack_sparse([block["matrix"] for block in blocks])))]
        )

    def item_neighbours(self, k: int, shrinkage: float) -> Blocks:
        """Blocks {"matrix": items x all items} of each item's k best cosines, best first."""
        known, neighbours = self.known_neighbours.get(shrinkage, (0, self.rows))
        if known < k:
            neighbours = self.search_neighbours(k, shrinkage).keep()
            self.known_neighbours[shrinkage] = (k, neighbours)
        if known > k:
            return neighbours.map(lambda block: {"matrix": _first_entries(block["matrix"], k)})
        return neighbours

    def search_neighbours(
        self, k: int, shrinkage: float, allowed: np.ndarray | None = None
    ) -> Blocks:
        """As `item_neighbours`, searched anew, and only among the `allowed` items."""
        layout, rows = self.layout, self.rows
        if allowed is not None:
            rows = rows.map(
                lambda own: {
                    "matrix": select_entries(own["matrix"], allowed[own["matrix"].indices])
                }
            )

        def find(number: int, own: list[Block], candidates: list[Block]) -> Sent:
            first, last = layout.item_bounds[number : number + 2]
            once = np.ones(last - first, np.int32)
            itself = from_lengths(once, np.arange(first, last, dtype=np.int32), once, layout.items)
            best = nearest(own[0]["matrix"], candidates, TopK(k, itself), shrinkage)
            yield number, {"matrix": best}

        return self.columns.join(find, self._item_ranges(rows).everywhere(layout.count))

    def _item_ranges(self, rows: Blocks) -> Blocks:
        """All users x a range of items. Each range costs a cache miss for each rating, so few."""
        layout = self.layout
        if layout.count == 1:
            return rows.map(lambda block: as_candidates(block["matrix"]))
        step = max(layout.count * RATINGS_PER_RANGE // max(layout.ratings, 1), 1)
        bounds = (*layout.item_bounds[:-1:step], layout.items)

        def cut(_: int, own: list[Block]) -> Sent:
            for number, (first, last) in enumerate(pairwise(bounds)):
                yield number, as_candidates(own[0]["matrix"][:, first:last])

        def unite(number: int, tiles: list[Block]) -> Sent:
            users = stack_sparse([tile["columns"] for tile in tiles])
            yield number, {"columns": users, "counts": sum(tile["counts"] for tile in tiles)}

        return rows.join(cut).join(unite).keep()


def transpose(blocks: Blocks, column_bounds: tuple[int, ...]) -> Blocks:
    """Blocks {"matrix"} of rows to blocks of columns."""

    def cut(_: int, own: list[Block]) -> Sent:
        columns = own[0]["matrix"].T.tocsr()
        for number, (first, last) in enumerate(pairwise(column_bounds)):
            yield number, {"matrix": row_range(columns, first, last)}

    def assemble(number: int, own: list[Block]) -> Sent:
        yield number, {"matrix": side_by_side([tile["matrix"] for tile in own])}

    return blocks.join(cut).join(assemble)


def total(blocks: Blocks, summary: Callable[[Block], np.ndarray]) -> np.ndarray:
    """The sum of an array that each block yields."""
    added = blocks.reduce(
        lambda own: {"sum": summary(own[0])}, lambda parts: {"sum": sum(p["sum"] for p in parts)}
    )
    return np.asarray(added["sum"])


def _first_entries(matrix: csr_array, k: int) -> csr_array:
    lengths = np.diff(matrix.indptr)
    kept = np.arange(matrix.nnz) - np.repeat(matrix.indptr[:-1], lengths) < k
    return from_lengths(
        np.minimum(lengths, k), matrix.indices[kept], matrix.data[kept], matrix.shape[1]
    )
