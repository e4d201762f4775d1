"""Implicit ALS: a rated pair has target 1 and confidence 1 + alpha * signal."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.sparse import csr_array

from prefspark.blocks.collection import Block, Blocks
from prefspark.blocks.matrix import Matrix
from prefspark.errors import InputError
from prefspark.kernels.arrays import row_entries, stack, used_columns, with_values
from prefspark.kernels.eigenbasis import Opposite, gram, inverse_roots, to_eigenbasis
from prefspark.kernels.least_squares import Loss, solve
from prefspark.models.base import Algorithm, Context, Fitted, not_negative, positive
from prefspark.models.pure_svd import subspace
from prefspark.models.scorers import FactorProduct, ItemFactors

START_ITERATIONS = 2
GRADIENT_STEPS = 2
# Under the scaled penalty, which is strong, a second gradient step gains almost nothing once the
# factors have settled. Under a weak one it is worth up to 1% of the loss.
SETTLING_HALF_STEPS = 8
PENALTY_RANK = 64


@dataclass(frozen=True)
class Als(Algorithm):
    """Parts hold item `factors` and the `penalty`. Users are solved exactly when scored."""

    factors: int = positive(64, tune=(8, 192))
    iterations: int = positive(15)
    alpha: float = not_negative(8.0, tune=(0.5, 64.0))
    regularization: float | None = positive(None)  # None: scaled to the data.
    regularization_scale: float = positive(1.0, tune=(0.25, 3.0))  # Multiplies the scaled penalty.
    target_power: float | None = positive(None)  # Fit the signal to this power, instead of 1.

    def fit(self, signals: Matrix, context: Context) -> Blocks:
        loss = Loss(self.alpha, self.target_power)

        def pulls(matrix: csr_array) -> csr_array:
            return with_values(matrix, loss.terms(matrix.data)[1])

        counts, users, mean_signal = tally(signals)
        mean_confidence, width = 1 + self.alpha * mean_signal, max(self.factors, PENALTY_RANK)
        state = subspace(signals, width, START_ITERATIONS, context.seed, pulls)
        penalty = self.regularization
        if penalty is None:
            state = state.saved()
            scaled = scaled_penalty(np.sqrt(state.spectrum()), counts, users)
            penalty = self.regularization_scale * scaled

        def improve(
            steps: int, matrix: csr_array, opposite: Opposite, guess: np.ndarray | None
        ) -> np.ndarray:
            return solve(matrix, opposite, loss, penalty, guess, steps)

        def begin(matrix: csr_array, opposite: Opposite, _: np.ndarray | None) -> np.ndarray:
            # Give the items half of each singular value's scale, as the best solution does.
            spectrum = opposite.spectrum[: self.factors]
            scale = np.sqrt(inverse_roots(spectrum) / np.float32(mean_confidence))
            rows, basis = opposite.rows[:, : len(scale)] * scale, np.eye(len(scale), dtype="f")
            return improve(GRADIENT_STEPS, matrix, Opposite(rows, spectrum * scale**2, basis), None)

        state = state.step(begin, forget=True)
        is_strong = self.regularization is None and self.regularization_scale >= 1
        for done in range(1, 2 * self.iterations):
            is_settled = is_strong and done >= SETTLING_HALF_STEPS
            state = state.step(partial(improve, 1 if is_settled else GRADIENT_STEPS))
        return state.result(lambda factors, _: {"factors": factors, "penalty": penalty})

    def load(self, parts: list[Block]) -> Fitted:
        fold_in = FoldIn(parts, Loss(self.alpha, self.target_power))
        return lambda signals: fold_in(signals, np.full(signals.shape[0], parts[0]["penalty"]))


def scaled_penalty(singular_values: np.ndarray, counts: np.ndarray, users: int) -> float:
    """A multiple of the 64th singular value of the confidences, where taste fades into noise.

    A direction survives if its singular value exceeds the penalty. The multiple rises where
    factors could merely memorise: when 64 items hold most ratings, or histories are short.
    """
    head_share = np.sort(counts)[-PENALTY_RANK:].sum() / max(counts.sum(), 1)
    multiple = min(0.3 + 1.6 * head_share, 1) + min(2 * users / max(counts.sum(), 1), 0.5)
    noise = singular_values[min(PENALTY_RANK - 1, min(users, len(counts[counts > 0])) // 2)]
    # The bounds serve a matrix of low rank, and one whose directions are all equally strong.
    largest = singular_values[0] or 1.0
    return float(np.clip(multiple * noise, 0.02 * largest, 0.5 * largest))


def tally(signals: Matrix) -> tuple[np.ndarray, int, float]:
    """Each item's ratings, the users who have any, and the mean signal, which may not be negative.

    A split leaves empty rows for those who occur only in its test, and they must not count.
    """

    def summary(block: Block) -> np.ndarray:
        matrix = block["matrix"]
        counts = np.bincount(matrix.indices, minlength=matrix.shape[1])
        users, negative = np.count_nonzero(np.diff(matrix.indptr)), (matrix.data < 0).sum()
        return np.append([users, negative, matrix.data.sum(dtype=np.float64)], counts)

    (users, negative, total), counts = np.split(signals.total(summary), [3])
    if negative:
        raise InputError(
            f"ALS needs a signal that is never negative, and {negative:,.0f} values are. "
            'Use signal = "preference" or "binary".'
        )
    return counts, int(users), float(total / max(counts.sum(), 1))


class FoldIn:
    """Solves each user against finished item factors, so trained and new users fare alike."""

    def __init__(self, parts: list[Block], loss: Loss) -> None:
        self.items, self.loss = ItemFactors(stack([part["factors"] for part in parts])), loss
        self.gram = gram(self.items.rows)

    def __call__(self, signals: csr_array, penalties: np.ndarray) -> FactorProduct:
        factors, (narrow, used) = self.items.rows, used_columns(signals)
        opposite = to_eigenbasis([factors[used]], len(used), self.gram)

        def explain(row: int, targets: np.ndarray) -> np.ndarray:
            """The user's factors are A^-1 sum(pull * y), so each rated y has its own term."""
            rated, values = row_entries(signals, row)
            own, (extra, pull) = factors[rated].astype(np.float64), self.loss.terms(values[:, None])
            system = self.gram + own.T @ (extra * own) + penalties[row] * np.eye(len(self.gram))
            return pull * (own @ np.linalg.solve(system, factors[targets].T))

        return FactorProduct(solve(narrow, opposite, self.loss, penalties), self.items, explain)
