"""EASE (Steck, 2019): a ridge regression of each item on all the others, in closed form."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from prefspark.blocks.collection import Block, Blocks, Sent
from prefspark.blocks.matrix import Matrix
from prefspark.kernels.arrays import entry_rows, with_values
from prefspark.kernels.parallel import in_chunks
from prefspark.kernels.products import Product
from prefspark.kernels.ridge import item_weights
from prefspark.kernels.tiles import ROWS_PER_CHUNK
from prefspark.models.base import Algorithm, Context, Fitted, not_negative, positive
from prefspark.models.scorers import ItemWeights

# A matrix takes 4 bytes for each pair of items, and is held twice as it passes between tasks.
BYTES_PER_PAIR = 8
PENALTY_FACTOR = 1.5


@dataclass(frozen=True)
class Ease(Algorithm):
    """The one part holds `weights`, rated x scored, among the `covered` items."""

    regularization: float | None = positive(None)  # None: scaled to the data.
    regularization_scale: float = positive(1.0, tune=(0.05, 20.0))  # Times the scaled penalty.
    max_items: int | None = positive(None)  # Cover fewer items than memory allows.
    # The defaults of these three give Steck's model.
    target_power: float = positive(1.0)  # Predict the signal to this power, to stress favourites.
    user_damping: float = not_negative(0.0)  # A user weighs (their count) ** -user_damping.
    item_damping: float = not_negative(0.0)  # An item's penalty grows by this share of its square.
    leaves_notes: ClassVar[bool] = True

    def fit(self, signals: Matrix, context: Context) -> Blocks:
        counts = signals.item_counts()
        part = self._coverage(counts, context.task_mb)
        ratings = max(counts[part["covered"]].sum(), 1)

        def solve(_: int, pieces: list[Block]) -> Sent:
            # The pieces were made for this step alone, so they may be overwritten.
            gram, *cross = (
                np.concatenate([each[name] for each in pieces]) if pieces[1:] else pieces[0][name]
                for name in self._products
            )
            # The mean square signal, times the root of the number of ratings.
            scaled = PENALTY_FACTOR * gram.trace(dtype=np.float64) / math.sqrt(ratings) or 1.0
            penalty = self.regularization or self.regularization_scale * scaled
            penalties = penalty + self.item_damping * gram.diagonal()
            yield 0, part | {"weights": item_weights(gram, penalties, *cross)}

        return self._product_rows(signals, part["covered"]).gathered().join(solve)

    def load(self, parts: list[Block]) -> Fitted:
        return lambda signals: ItemWeights(signals, parts[0]["weights"], parts[0]["covered"])

    @property
    def _products(self) -> dict[str, float]:
        return {"gram": 1.0} | ({} if self.target_power == 1 else {"cross": self.target_power})

    def _coverage(self, counts: np.ndarray, task_mb: float) -> Block:
        room = max(math.isqrt(int(task_mb * 2**20 / BYTES_PER_PAIR / len(self._products))), 1)
        covered = np.sort(np.argsort(-counts, kind="stable")[: min(room, self.max_items or room)])
        if len(covered) == len(counts):
            return {"covered": covered}
        limit = f"task_mb = {task_mb:g}" if len(covered) == room else "max_items"
        share = counts[covered].sum() / max(counts.sum(), 1)
        text = (
            f"EASE covers the {len(covered):,} most-rated of {len(counts):,} items "
            f"({share:.0%} of the ratings), as {limit} allows."
        )
        return {"covered": covered, "note": {"text": text}}

    def _product_rows(self, signals: Matrix, covered: np.ndarray) -> Blocks:
        """X'X, and X'Y for other targets Y. Each block of items meets every block of users."""
        bounds, user_bounds = signals.layout.item_bounds, signals.layout.user_bounds

        def weigh(block: Block) -> Block:
            matrix, weighed = block["matrix"][:, covered], {}
            counts = np.diff(block["matrix"].indptr)[entry_rows(matrix)]
            for name, power in self._products.items():
                targets = np.sign(matrix.data) * np.abs(matrix.data) ** power
                weighed[name] = with_values(
                    matrix, (targets / counts**self.user_damping).astype("f")
                )
            return weighed

        def multiply(number: int, own: list[Block], users: list[Block]) -> Sent:
            first, last = bounds[number : number + 2]
            items = own[0]["matrix"][covered[(covered >= first) & (covered < last)] - first]
            rows = {name: np.zeros((items.shape[0], len(covered)), "f") for name in self._products}
            for place, block in enumerate(users):
                left = items[:, user_bounds[place] : user_bounds[place + 1]]
                for name in rows:
                    _add_product(rows[name], Product(left, block[name]))
            yield number, rows

        users = signals.rows.map(weigh).keep()
        return signals.columns.join(multiply, users.everywhere(signals.layout.count))


def _add_product(out: np.ndarray, product: Product) -> None:
    def add(start: int, stop: int) -> None:
        out[start:stop] += product.dense(np.arange(start, stop))

    in_chunks(add, len(out), ROWS_PER_CHUNK)
