"""One half-step of implicit ALS (Hu, Koren and Volinsky), by conjugate gradients."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from prefspark.kernels.compiled import kernel, pattern
from prefspark.kernels.eigenbasis import Opposite
from prefspark.kernels.parallel import in_chunks
from prefspark.kernels.prefetch import prefetch_row

ROWS_PER_SOLVE = 512
EXACT_STEPS = 200
USUAL_RANK = 64
ROWS_AHEAD = 8  # Scattered rows are asked for this early, since the loop would wait for memory.
TOLERANCE = 1e-6  # The share of the first residual at which single precision has no more to give.
NEGLIGIBLE = 1e-24  # A squared length below this would decay into slow subnormal numbers.


class Loss(NamedTuple):
    """A rated pair has the target 1 and the confidence 1 + alpha * signal.

    With a `target_power`, it has the target signal ** power and the confidence 1 + alpha.
    """

    alpha: float
    target_power: float | None = None

    def terms(self, signals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each rated pair, its confidence less 1, and its confidence times its target."""
        if self.target_power is None:
            extras = np.float32(self.alpha) * signals
            return extras, 1 + extras
        pulls = np.float32(1 + self.alpha) * signals ** np.float32(self.target_power)
        return np.full_like(signals, self.alpha), pulls


def solve(
    signals: csr_array,
    opposite: Opposite,
    loss: Loss,
    penalty: float | np.ndarray,
    guess: np.ndarray | None = None,
    steps: int = EXACT_STEPS,
) -> np.ndarray:
    """Each row's factors, `steps` closer to the best than `guess`."""
    factors = np.zeros((signals.shape[0], len(opposite.spectrum)), np.float32)
    penalties = np.full(len(factors), penalty, np.float32)
    lengths = np.einsum("ij,ij->i", opposite.rows, opposite.rows)
    starts, columns = pattern(signals)

    def improve(start: int, stop: int) -> None:
        turned = factors[start:stop] if guess is None else guess[start:stop] @ opposite.basis
        own = slice(starts[start], starts[stop])
        _conjugate_gradients(
            starts[start : stop + 1] - starts[start], columns[own], *loss.terms(signals.data[own]),
            opposite.rows, lengths, opposite.spectrum, penalties[start:stop], steps, turned,
        )  # fmt: skip
        factors[start:stop] = turned @ opposite.basis.T

    in_chunks(improve, len(factors), ROWS_PER_SOLVE)
    return factors


@kernel(fastmath=True)
def _conjugate_gradients(
    starts: np.ndarray,
    all_columns: np.ndarray,
    all_extras: np.ndarray,
    all_pulls: np.ndarray,
    opposite: np.ndarray,
    lengths: np.ndarray,
    spectrum: np.ndarray,
    penalties: np.ndarray,
    steps: int,
    factors: np.ndarray,
) -> None:
    rank, zero, one = len(spectrum), np.float32(0), np.float32(1)
    work = np.empty((4, rank), np.float32)
    gradient, direction, curved, scale = work[0], work[1], work[2], work[3]
    trace = max(spectrum.sum(), np.float32(NEGLIGIBLE))
    for row in range(len(factors)):
        x, penalty = factors[row], penalties[row]
        columns = all_columns[starts[row] : starts[row + 1]]
        extras = all_extras[starts[row] : starts[row + 1]]
        pulls = all_pulls[starts[row] : starts[row + 1]]
        # The preconditioner is the Gram matrix, stretched to have the trace of the true matrix.
        extra = zero
        for at in range(len(columns)):
            extra += extras[at] * lengths[columns[at]]
        stretch = one + extra / trace
        for k in range(rank):
            scale[k] = one / (stretch * spectrum[k] + penalty)
            gradient[k] = (spectrum[k] + penalty) * x[k]
            direction[k] = 0
        _add_rated(columns, extras, pulls, opposite, x, one, gradient)
        first = previous = zero
        for step in range(steps):
            size = zero
            for k in range(rank):
                size += gradient[k] * gradient[k] * scale[k]
            first = max(first, size)
            if size <= first * TOLERANCE**2 or size < NEGLIGIBLE:
                break
            keep = size / previous if step else zero
            for k in range(rank):
                direction[k] = keep * direction[k] - scale[k] * gradient[k]
                curved[k] = (spectrum[k] + penalty) * direction[k]
            # The last step needs its length but no new gradient, which is half the work.
            curvature, is_last = zero, step == steps - 1
            if is_last:
                curvature = _weighted_squares(columns, extras, opposite, direction)
            else:
                _add_rated(columns, extras, pulls, opposite, direction, zero, curved)
            for k in range(rank):
                curvature += direction[k] * curved[k]
            length, previous = size / curvature, size
            for k in range(rank):
                x[k] += length * direction[k]
                gradient[k] += length * curved[k]
        size = zero
        for k in range(rank):
            size += x[k] * x[k]
        if size < NEGLIGIBLE or len(columns) == 0:
            x[:] = 0


# The helpers are inlined. Otherwise a process that has just compiled them calls another copy than
# one that loads them from the cache, and the two round differently.
@kernel(fastmath=True, forceinline=True)
def _add_rated(
    columns: np.ndarray,
    extras: np.ndarray,
    pulls: np.ndarray,
    y: np.ndarray,
    x: np.ndarray,
    pull: float,
    out: np.ndarray,
) -> None:
    """out += (extras * (y . x) - pull * pulls) * y, over the rated rows y."""
    if len(x) == USUAL_RANK:  # With a constant rank, the compiler unrolls the loops.
        _add_rated_of_rank(USUAL_RANK, columns, extras, pulls, y, x, pull, out)
    else:
        _add_rated_of_rank(len(x), columns, extras, pulls, y, x, pull, out)


@kernel(fastmath=True, forceinline=True)
def _add_rated_of_rank(
    rank: int,
    columns: np.ndarray,
    extras: np.ndarray,
    pulls: np.ndarray,
    y: np.ndarray,
    x: np.ndarray,
    pull: float,
    out: np.ndarray,
) -> None:
    at = 0
    while at + 4 <= len(columns):  # Four rows at once hide the latency of each dot product.
        a, b, c, d = columns[at], columns[at + 1], columns[at + 2], columns[at + 3]
        for ahead in range(at + ROWS_AHEAD, min(at + ROWS_AHEAD + 4, len(columns))):
            prefetch_row(y, columns[ahead], rank)
        wa = wb = wc = wd = np.float32(0)
        for k in range(rank):
            wa += y[a, k] * x[k]
            wb += y[b, k] * x[k]
            wc += y[c, k] * x[k]
            wd += y[d, k] * x[k]
        wa = extras[at] * wa - pull * pulls[at]
        wb = extras[at + 1] * wb - pull * pulls[at + 1]
        wc = extras[at + 2] * wc - pull * pulls[at + 2]
        wd = extras[at + 3] * wd - pull * pulls[at + 3]
        for k in range(rank):
            out[k] += wa * y[a, k] + wb * y[b, k] + wc * y[c, k] + wd * y[d, k]
        at += 4
    for rest in range(at, len(columns)):
        a, wa = columns[rest], np.float32(0)
        for k in range(rank):
            wa += y[a, k] * x[k]
        wa = extras[rest] * wa - pull * pulls[rest]
        for k in range(rank):
            out[k] += wa * y[a, k]


@kernel(fastmath=True, forceinline=True)
def _weighted_squares(
    columns: np.ndarray, extras: np.ndarray, y: np.ndarray, x: np.ndarray
) -> float:
    """The sum of extras * (y . x) ** 2 over the rated rows y."""
    total = np.float32(0)
    for at in range(len(columns)):
        row, dot = columns[at], np.float32(0)
        if len(x) == USUAL_RANK:
            for k in range(USUAL_RANK):
                dot += y[row, k] * x[k]
        else:
            for k in range(len(x)):
                dot += y[row, k] * x[k]
        total += extras[at] * dot * dot
    return total  # type: ignore[return-value]
