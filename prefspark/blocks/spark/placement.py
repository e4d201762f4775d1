"""Which task gets which blocks."""

import itertools
import math

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

# Blocks smaller than this share a task, because each task has a fixed cost.
SMALLEST_TASK_MB = 32
# Shelved blocks are mapped one at a time, so more of them cost a task no more memory.
SMALLEST_SHELVED_TASK_MB = 128


def task_count(blocks: int, block_mb: float, cores: int, is_shelved: bool = False) -> int:
    smallest = SMALLEST_SHELVED_TASK_MB if is_shelved else SMALLEST_TASK_MB
    return min(blocks, max(cores, math.ceil(blocks * block_mb / smallest)))


def by_block(rows: DataFrame, tasks: int) -> DataFrame:
    """Shuffle the rows of block b to task b % tasks."""
    keys = ",".join(map(str, _partition_keys(tasks)))
    return rows.repartition(tasks, F.expr(f"array({keys})[block % {tasks}]"))


def _partition_keys(partitions: int) -> list[int]:
    """For each partition, a key that Spark hashes into it.

    Hashing block numbers themselves would give some tasks two blocks and others none.
    """
    keys: dict[int, int] = {}
    candidates = itertools.count()
    while len(keys) < partitions:
        key = next(candidates)
        keys.setdefault(_murmur3(key) % partitions, key)
    return [keys[partition] for partition in range(partitions)]


def _murmur3(key: int) -> int:
    """Spark's `hash` of an int."""

    def rotate(value: int, bits: int) -> int:
        value %= 2**32
        return (value << bits | value >> (32 - bits)) % 2**32

    state = 42 ^ rotate(key * 0xCC9E2D51, 15) * 0x1B873593
    state = (rotate(state, 13) * 5 + 0xE6546B64) % 2**32 ^ 4
    for shift, multiplier in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        state = (state ^ state >> shift) * multiplier % 2**32
    return state - 2**32 * (state >= 2**31)
