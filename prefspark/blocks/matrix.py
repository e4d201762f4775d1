"""A users x items matrix in blocks, and what algorithms derive from it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy.sparse import csr_array

from prefspark.blocks.collection import Block, Blocks, Sent
from prefspark.blocks.layout import Layout
from prefspark.kernels.arrays import from_lengths, stack_sparse, with_values
from prefspark.kernels.cosine import nearest
from prefspark.kernels.top_k import TopK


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
            neighbours = self._find_neighbours(k, shrinkage).keep()
            self.known_neighbours[shrinkage] = (k, neighbours)
        if known > k:
            return neighbours.map(lambda block: {"matrix": _first_entries(block["matrix"], k)})
        return neighbours

    def _find_neighbours(self, k: int, shrinkage: float) -> Blocks:
        layout = self.layout

        def find(number: int, own: list[Block], candidates: list[Block]) -> Sent:
            first, last = layout.item_bounds[number : number + 2]
            once = np.ones(last - first, np.int32)
            itself = from_lengths(once, np.arange(first, last, dtype=np.int32), once, layout.items)
            others = (unpack_candidates(block) for block in candidates)
            yield number, {"matrix": nearest(own[0]["matrix"], others, TopK(k, itself), shrinkage)}

        if layout.count == 1:  # The transposed items are the rows that we have.
            candidates = self.rows.map(lambda block: _candidates(block["matrix"]))
        else:
            candidates = self.columns.map(lambda block: as_candidates(block["matrix"])).keep()
        return self.columns.join(find, candidates.everywhere(layout.count))


def as_candidates(vectors: csr_array) -> Block:
    """Rows in the form in which others search them for neighbours."""
    return _candidates(vectors.T.tocsr())


def unpack_candidates(block: Block) -> tuple[csr_array, np.ndarray]:
    return block["columns"], block["counts"]


def _candidates(columns: csr_array) -> Block:
    # Cosines ignore values, and one byte each is the least that a sparse matrix can carry.
    return {
        "columns": with_values(columns, np.ones(columns.nnz, np.int8)),
        "counts": np.bincount(columns.indices, minlength=columns.shape[1]),
    }


def transpose(blocks: Blocks, column_bounds: tuple[int, ...]) -> Blocks:
    """Blocks {"matrix"} of rows to blocks of columns."""

    def cut(_: int, own: list[Block]) -> Sent:
        matrix = own[0]["matrix"]
        if len(column_bounds) == 2:
            yield 0, {"matrix": matrix}
            return
        columns = matrix.T.tocsr()
        for number, (first, last) in enumerate(pairwise(column_bounds)):
            yield number, {"matrix": columns[first:last].T.tocsr()}

    def assemble(number: int, tiles: list[Block]) -> Sent:
        yield number, {"matrix": stack_sparse([tile["matrix"] for tile in tiles]).T.tocsr()}

    return blocks.join(cut).join(assemble)


def total(blocks: Blocks, summary: Callable[[Block], np.ndarray]) -> np.ndarray:
    """The sum of an array that each block yields. One task adds them, not the driver."""
    parts = blocks.join(lambda _, own: [(0, {"sum": summary(own[0])})])
    if blocks.count > 1:
        parts = parts.narrowed(1).join(
            lambda _, each: [(0, {"sum": sum(part["sum"] for part in each)})]
        )
    return np.asarray(parts.collect()[0]["sum"])


def _first_entries(matrix: csr_array, k: int) -> csr_array:
    lengths = np.diff(matrix.indptr)
    kept = np.arange(matrix.nnz) - np.repeat(matrix.indptr[:-1], lengths) < k
    return from_lengths(
        np.minimum(lengths, k), matrix.indices[kept], matrix.data[kept], matrix.shape[1]
    )
