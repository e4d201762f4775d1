"""Random numbers that depend on a position and a seed, never on how data is divided."""

import numpy as np


def uniform(seed: int, rows: np.ndarray, columns: np.ndarray | int) -> np.ndarray:
    """A number in [0, 1) for each (row, column), by the SplitMix64 mixing function."""
    state = (rows.astype(np.uint64) << np.uint64(32)) + np.asarray(columns, np.uint64)
    state += np.uint64((seed + 1) * 0x9E3779B97F4A7C15 % 2**64)
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        state ^= state >> np.uint64(shift)
        state *= np.uint64(multiplier)
    return (state >> np.uint64(11)).view(np.int64) * 2.0**-53
