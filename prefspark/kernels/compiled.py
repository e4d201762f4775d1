"""How kernels are compiled, and how they share a task's cores."""

import gc
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from functools import cache
from typing import Any, TypeVar

import numba
import numpy as np
from scipy.sparse import csr_array

Result = TypeVar("Result")

# The cores that the current task may use. Pool threads see the default, so pools never nest.
threads: ContextVar[int] = ContextVar("threads", default=1)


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


def in_chunks(work: Callable[[int, int], Result], total: int, size: int) -> list[Result]:
    """Call `work(start, stop)` over 0..total. Chunks are the same for any number of threads."""
    starts = range(0, total, size)
    stops = [min(start + size, total) for start in starts]
    if threads.get() == 1 or len(stops) <= 1:
        return list(map(work, starts, stops))
    with ThreadPoolExecutor(threads.get()) as pool:
        return list(pool.map(work, starts, stops))


def one_ahead(results: Iterator[Result]) -> Iterator[Result]:
    """The same results. Given a spare core, each is made while the one before it is used."""
    if threads.get() == 1:
        yield from results
        return
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, results, None)
        while (result := coming.result()) is not None:
            coming = pool.submit(next, results, None)
            yield result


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
