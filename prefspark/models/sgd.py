"""The models that learn by stochastic gradient descent, in one task: SVD, SVD++ and BPR.

Only the items' side is kept. A user is fitted to it when scored, by the same descent, so the
same ratings get the same list under any id.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.sparse import csr_array

from prefspark.blocks.collection import Block, Blocks
from prefspark.blocks.layout import RATING_BYTES, Layout
from prefspark.blocks.matrix import Matrix
from prefspark.errors import InputError
from prefspark.kernels import sgd
from prefspark.kernels.arrays import ones
from prefspark.kernels.compiled import pattern
from prefspark.kernels.parallel import in_chunks, one_ahead
from prefspark.kernels.tiles import ROWS_PER_CHUNK
from prefspark.models.base import Algorithm, Context, Fitted, not_negative, positive
from prefspark.models.scorers import FactorProduct, ItemFactors, ItemWeights, Scorer

START_DEVIATION = 0.1
# The usual rates suit five stars. Ratings that spread wider are scaled down to this.
WIDEST_DEVIATION = 1.25
FOLD_IN_EPOCHS = 10


@dataclass(frozen=True)
class BiasedSvd(Algorithm):
    """mean + b_u + b_i + p_u . q_i on observed ratings; `implicit_items` makes it SVD++."""

    factors: int = positive(50)
    epochs: int = positive(30)
    rate: float = positive(0.01)
    regularization: float = not_negative(0.015)
    implicit_items: bool = False

    def fit(self, signals: Matrix, context: Context) -> Blocks:
        def learn(matrix: csr_array, start: Callable[..., np.ndarray]) -> Block:
            users, items = (np.pad(start(n, self.factors), ((0, 0), (0, 1))) for n in matrix.shape)
            part = {
                "mean": float(matrix.data.mean(dtype=np.float64)),
                "scale": max(float(matrix.data.std(dtype=np.float64)) / WIDEST_DEVIATION, 1.0),
                "factors": items,
                "implicit": start(len(items) * self.implicit_items, self.factors),
            }
            sgd.fit_ratings(
                *pattern(matrix), _targets(matrix, part), users, items, part["implicit"],
                self.epochs, self.rate, self.regularization, context.seed, True,
            )  # fmt: skip
            return part

        size = self.memory(signals.layout)
        return _in_one_task("SVD by gradient descent", signals, size, learn, context)

    def memory(self, layout: Layout) -> int:
        return _memory((layout.users + 2 * layout.items) * self.factors, layout)

    def load(self, parts: list[Block]) -> Fitted:
        return partial(self._scorer, parts[0], ItemFactors(_with_one(parts[0]["factors"])))

    def _scorer(self, part: Block, items: ItemFactors, signals: csr_array) -> Scorer:
        targets, (starts, columns) = _targets(signals, part), pattern(signals)
        users = _fold_in(
            signals.shape[0],
            self.factors + 1,
            lambda row, user: sgd.fit_ratings(
                starts[row : row + 2], columns, targets, user, part["factors"], part["implicit"],
                self.epochs, self.rate, self.regularization, 0, False,
            ),
        )  # fmt: skip
        if self.implicit_items:
            counts = np.maximum(np.diff(starts), 1)[:, None]
            users[:, :-1] += ones(signals) @ part["implicit"] / np.sqrt(counts)
        users *= part["scale"]
        users[:, -1] += part["mean"]
        # Each side's bias meets a constant on the other side.
        return FactorProduct(np.insert(users, -1, part["scale"], axis=1), items)


@dataclass(frozen=True)
class Pairwise(Algorithm):
    """Bayesian personalised ranking. An epoch is one draw for each rating."""

    epochs: int = positive(30)
    rate: float = positive(0.05)
    regularization: float = not_negative(0.0025)
    unseen_regularization: float = not_negative(0.00025)

    @property
    def _rates(self) -> tuple[float, float, float]:
        return self.rate, self.regularization, self.unseen_regularization

    def _triples(self, matrix: csr_array, seed: int) -> Iterator[np.ndarray]:
        draws = self.epochs * matrix.nnz
        return one_ahead(sgd.triples(*pattern(matrix), matrix.shape[1], draws, seed))


@dataclass(frozen=True)
class BprFactors(Pairwise):
    factors: int = positive(32)

    def fit(self, signals: Matrix, context: Context) -> Blocks:
        def learn(matrix: csr_array, start: Callable[..., np.ndarray]) -> Block:
            users, items = (start(count, self.factors) for count in matrix.shape)
            biases = np.zeros(len(items), np.float32)
            for drawn in self._triples(matrix, context.seed):
                sgd.fit_pairs(drawn, users, items, biases, *self._rates, True)
            per_user = matrix.nnz / np.count_nonzero(np.diff(matrix.indptr))
            draws = round(min(self.epochs, FOLD_IN_EPOCHS) * per_user)
            return {"factors": items, "biases": biases, "draws": draws}

        rows = signals.layout.users + signals.layout.items
        return _in_one_task(
            "BPR", signals, _memory(rows * self.factors, signals.layout), learn, context
        )

    def load(self, parts: list[Block]) -> Fitted:
        with_biases = np.column_stack([parts[0]["factors"], parts[0]["biases"]])
        return partial(self._scorer, parts[0], ItemFactors(with_biases))

    def _scorer(self, part: Block, with_biases: ItemFactors, signals: csr_array) -> Scorer:
        (starts, columns), items, biases = pattern(signals), part["factors"], part["biases"]

        def fit(row: int, user: np.ndarray) -> None:
            for drawn in sgd.triples(starts[row : row + 2], columns, len(items), part["draws"], 0):
                sgd.fit_pairs(drawn, user, items, biases, *self._rates, False)

        users = _fold_in(signals.shape[0], self.factors, fit)
        return FactorProduct(_with_one(users), with_biases)


@dataclass(frozen=True)
class BprSlim(Pairwise):
    epochs: int = positive(15)

    def fit(self, signals: Matrix, context: Context) -> Blocks:
        items = signals.layout.items

        def learn(matrix: csr_array, start: Callable[..., np.ndarray]) -> Block:
            weights = start(items, items)
            np.fill_diagonal(weights, 0)
            for drawn in self._triples(matrix, context.seed):
                sgd.fit_item_weights(drawn, *pattern(matrix), weights, *self._rates)
            return {"weights": np.ascontiguousarray(weights.T)}

        return _in_one_task(
            f"SLIM on {items:,} items",
            signals,
            _memory(2 * items**2, signals.layout),
            learn,
            context,
        )

    def load(self, parts: list[Block]) -> Fitted:
        weights = parts[0]["weights"]
        return lambda signals: ItemWeights(ones(signals), weights, np.arange(len(weights)))


def _memory(parameters: int, layout: Layout) -> int:
    return 4 * parameters + RATING_BYTES * layout.ratings


def _in_one_task(
    what: str, signals: Matrix, size: int, learn: Callable[..., Block], context: Context
) -> Blocks:
    """Run `learn(matrix, start)`, where `start(rows, columns)` draws first values."""
    context.require_memory(what, size)

    def work(matrix: csr_array) -> Block:
        random = np.random.default_rng(context.seed)
        part = learn(matrix, lambda *shape: START_DEVIATION * random.standard_normal(shape, "f"))
        if not all(np.isfinite(values).all() for values in part.values()):
            raise InputError(f"{what} diverged. Lower the model's rate.")
        return part

    return signals.in_one_task(work)


def _fold_in(count: int, width: int, fit: Callable[[int, np.ndarray], object]) -> np.ndarray:
    users = np.zeros((count, width), np.float32)
    in_chunks(
        lambda start, stop: [fit(row, users[row : row + 1]) for row in range(start, stop)],
        count,
        ROWS_PER_CHUNK,
    )
    return users


def _targets(matrix: csr_array, part: Block) -> np.ndarray:
    return ((matrix.data - part["mean"]) / part["scale"]).astype(np.float32)


def _with_one(factors: np.ndarray) -> np.ndarray:
    return np.pad(factors, ((0, 0), (0, 1)), constant_values=1)
