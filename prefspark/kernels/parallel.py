"""How kernels share a task's cores."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from typing import TypeVar

Result = TypeVar("Result")
# The cores that the current task may use. Pool threads see the default, so pools never nest.
threads: ContextVar[int] = ContextVar("threads", default=1)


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
