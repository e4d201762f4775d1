"""How kernels are compiled, and the form in which they take a sparse matrix."""

import hashlib
import os
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba
import numpy as np
from scipy.sparse import csr_array


def kernel(**options: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Compile a function, keeping the result on disk where there is somewhere to put it."""

    def compile_lazily(function: Callable[..., Any]) -> Callable[..., Any]:
        # Numba names its cache after the function, and notices changes to that file alone. But
        # compiled code also holds the kernels that it calls, and constants, from other files.
        function.__qualname__ += f"_{_digest_of_all_kernels()}"
        compiled = numba.njit(function, nogil=True, error_model="numpy", **options)
        # From a zip, Numba would write to the home folder without checking that it can.
        if os.path.isfile(function.__code__.co_filename):
            try:
                compiled.enable_caching()
            except RuntimeError:  # No folder is writable: each worker compiles for itself.
                return compiled
        return compiled

    return compile_lazily


@cache
def _digest_of_all_kernels() -> str:
    sources = (file.read_bytes() for file in sorted(Path(__file__).parent.glob("*.py")))
    return hashlib.sha256(b"".join(sources)).hexdigest()[:12]


def pattern(matrix: csr_array) -> tuple[np.ndarray, np.ndarray]:
    """Row starts and columns as unsigned numbers, which Numba indexes without a sign check."""
    starts = matrix.indptr.view(f"u{matrix.indptr.itemsize}")
    return starts, matrix.indices.astype(np.int32, copy=False).view(np.uint32)
