"""Ridge regression of each item on all the others, from one factorisation made in place."""

import numpy as np
from scipy.linalg import lapack

from prefspark.errors import InputError
from prefspark.kernels.parallel import in_chunks

STRIP = 512


def item_weights(
    gram: np.ndarray, penalties: np.ndarray, cross: np.ndarray | None = None
) -> np.ndarray:
    """The W with a zero diagonal that brings X W closest to Y. It overwrites its arguments.

    `gram` is X'X, and `cross` is X'Y or None for Y = X. With P the inverse of the penalised
    `gram`, the free solution P X'Y gives up a multiple of each column of P to zero its diagonal.
    """
    gram[np.diag_indices_from(gram)] += penalties
    inverse = _invert(gram)
    if cross is None:
        inverse /= -inverse.diagonal()
        np.fill_diagonal(inverse, 0)
        return inverse

    def solve(start: int, stop: int) -> None:
        free = inverse @ cross[:, start:stop]
        excess = free[start:stop].diagonal() / inverse.diagonal()[start:stop]
        cross[:, start:stop] = free - inverse[:, start:stop] * excess

    in_chunks(solve, len(cross), STRIP)
    np.fill_diagonal(cross, 0)
    return cross


def _invert(matrix: np.ndarray) -> np.ndarray:
    # The transpose is the same symmetric matrix in the order that LAPACK can overwrite.
    factor, failed = lapack.spotrf(matrix.T, overwrite_a=True, clean=False)
    if failed:
        raise InputError("EASE's regularization is too small for this data.")
    inverse = lapack.spotri(factor, overwrite_c=True)[0].T
    for start in range(0, len(inverse), STRIP):  # LAPACK fills one triangle only.
        stop = start + STRIP
        corner = np.tril(inverse[start:stop, start:stop])
        inverse[start:stop, start:stop] = corner + np.tril(corner, -1).T
        inverse[start:stop, stop:] = inverse[stop:, start:stop].T
    return inverse
