"""Item rules that hold for some users only."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from prefspark.kernels.arrays import entry_rows
from prefspark.kernels.compiled import kernel, pattern
from prefspark.kernels.tiles import Tile

NO_GROUP = -1


class GroupRule(NamedTuple):
    """A user's `groups` entry is a row of `items`: those that are allowed, or else denied."""

    groups: np.ndarray
    items: csr_array
    are_allowed: bool

    @classmethod
    def led_by(cls, leaders: csr_array, items: csr_array, are_allowed: bool) -> "GroupRule":
        """`leaders` says for each member how many rows further up its group's items are."""
        groups, members = np.full(leaders.shape[0], NO_GROUP), entry_rows(leaders)
        groups[members] = members - leaders.data
        return cls(groups, items, are_allowed)

    def apply(self, tile: Tile) -> None:
        """Set the scores that the rule bars to 0, which is never listed."""
        is_named = np.zeros(self.items.shape[1], bool)
        _bar(*tile, self.groups, *pattern(self.items), self.are_allowed, is_named)


@kernel()
def _bar(
    rows: np.ndarray,
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    is_dense: bool,
    groups: np.ndarray,
    item_starts: np.ndarray,
    items: np.ndarray,
    are_allowed: bool,
    is_named: np.ndarray,
) -> None:
    marked, named = NO_GROUP, items[:0]
    for place in np.argsort(groups[rows]):  # So that each group's items are marked once.
        group = groups[rows[place]]
        if group == NO_GROUP:
            continue
        if group != marked:
            is_named[named] = False
            marked, named = group, items[item_starts[group] : item_starts[group + 1]]
            is_named[named] = True
        scores = values[starts[place] : starts[place + 1]]
        where = columns if is_dense else columns[starts[place] : starts[place + 1]]
        for at in range(len(scores)):
            scores[at] = scores[at] if is_named[where[at]] == are_allowed else 0
