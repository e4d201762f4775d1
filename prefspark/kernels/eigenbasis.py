"""Factors in the eigenbasis of their Gram matrix, where ALS and SVD do their work."""

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

import numpy as np

from prefspark.kernels.arrays import allocate
from prefspark.kernels.parallel import in_chunks

ROWS_PER_PRODUCT = 4096
# A direction with less than this share of the largest eigenvalue is rounding error.
NULL_SHARE = 1e-10


class Opposite(NamedTuple):
    """The factors that a half-step holds fixed, turned into the eigenbasis of their Gram matrix.

    There the Gram matrix is the diagonal `spectrum`, largest first, which is cheap to apply and
    makes a good preconditioner.
    """

    rows: np.ndarray
    spectrum: np.ndarray
    basis: np.ndarray


def gram(factors: np.ndarray) -> np.ndarray:
    def part(start: int, stop: int) -> np.ndarray:
        rows = factors[start:stop].astype(np.float64)
        return rows.T @ rows

    return sum(in_chunks(part, len(factors), ROWS_PER_PRODUCT), np.zeros(2 * factors.shape[1:]))


def to_eigenbasis(pieces: Iterable[np.ndarray], count: int, whole_gram: np.ndarray) -> Opposite:
    """`pieces` are the `count` rows that will be needed; `whole_gram` is that of all rows."""
    spectrum, basis = np.linalg.eigh(whole_gram)
    basis = np.ascontiguousarray(basis[:, ::-1], np.float32)
    turned, first = allocate((count, len(basis)), np.float32), 0

    def turn(rows: np.ndarray, out: np.ndarray, start: int, stop: int) -> None:
        np.matmul(rows[start:stop], basis, out=out[start:stop])

    for rows in pieces:
        in_chunks(partial(turn, rows, turned[first:]), len(rows), ROWS_PER_PRODUCT)
        first += len(rows)
    return Opposite(turned, np.maximum(spectrum[::-1], 0).astype(np.float32), basis)


def inverse_roots(spectrum: np.ndarray) -> np.ndarray:
    """The scales that make factors in their eigenbasis orthonormal; 0 for null directions."""
    is_real = spectrum > NULL_SHARE * spectrum[0]
    return (is_real / np.sqrt(np.where(is_real, spectrum, 1))).astype(np.float32)
