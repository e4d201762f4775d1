"""How kernels are compiled, and the form in which they take a sparse matrix."""

import gc
import os
from collections.abc import Callable
from functools import cache
from typing import Any

import numba
import numpy as np
from scipy.sparse import csr_array


def kernel(**options: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Compile a function, keeping the result on disk where there is somewhere to put it."""

    def compile_lazily(function: Callable[..., Any]) -> Callable[..., Any]:
        compiled = numba.njit(function, nogil=True, error_model="numpy", **options)
        # From a zip, Numba would write to the home folder without checking that it can.
        if os.path.isfile(function.__code__.co_filename):
            try:
                compiled.enable_caching()
            except RuntimeError:  # No folder is writable: each worker compiles for itself.
                return compiled
        return compiled

    return compile_lazily


def pattern(matrix: csr_array) -> tuple[np.ndarray, np.ndarray]:
    """Row starts and columns as unsigned numbers, which Numba indexes without a sign check."""
    starts = matrix.indptr.view(f"u{matrix.indptr.itemsize}")
    return starts, matrix.indices.astype(np.int32, copy=False).view(np.uint32)


@cache
def wake() -> None:
    """Start Numba, once in each process, and then hide the libraries from the collector.

    Spark's workers collect garbage after each task, and would walk all their objects each time.
    """
    _first_kernel()
    gc.freeze()


@kernel()
def _first_kernel() -> int:
    return len(np.zeros(1))
