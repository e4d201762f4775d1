"""How users and items are divided into blocks. It depends on the data and the budget only."""

import math
from dataclasses import dataclass

# What a task holds for each rating (both orientations and the signal), and for each row of
# 64 factors.
RATING_BYTES = 24
ROW_BYTES = 256
# Blocks exchange count squared messages, so beyond a few blocks they are not made tiny.
FEW_BLOCKS = 16
TINY_BLOCK_MB = 8


@dataclass(frozen=True)
class Layout:
    """Block b holds the numbers from bounds[b] up to bounds[b + 1], which may be none."""

    user_bounds: tuple[int, ...]
    item_bounds: tuple[int, ...]
    ratings: int

    @property
    def count(self) -> int:
        return len(self.user_bounds) - 1

    @property
    def users(self) -> int:
        return self.user_bounds[-1]

    @property
    def items(self) -> int:
        return self.item_bounds[-1]


def block_count(ratings: int, rows: int, block_mb: float) -> int:
    megabytes = (ratings * RATING_BYTES + rows * ROW_BYTES) / 2**20
    count = math.ceil(min(megabytes / block_mb, max(FEW_BLOCKS, megabytes / TINY_BLOCK_MB)))
    # An even count keeps pairs of cores busy to the end.
    return count + count % 2 if count > 1 else 1
