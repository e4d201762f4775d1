"""Blocks as table rows, for a shuffle or for a stored table.

Arrays are cut into small pieces, so the JVM's memory does not depend on the block size.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from prefspark.blocks.collection import Block, Sent
from prefspark.blocks.flat import as_bytes, flatten, nest
from prefspark.kernels.arrays import allocate

PIECE_BYTES = 2**17  # Small enough to stay in the processor's cache through the JVM's copies.
BATCH_BYTES = 2**21
HELD_BYTES = 512 * 2**20
SCHEMA = pa.schema(
    [
        ("block", pa.int32()),
        ("sender", pa.int64()),
        ("name", pa.string()),
        ("dtype", pa.string()),
        ("shape", pa.string()),
        ("offset", pa.int64()),
        ("data", pa.binary()),
    ]
)
# Pieces are large and do not compress, and a reader holds one row group at a time.
PARQUET_OPTIONS = {
    "compression": "none",
    "parquet.enable.dictionary": "false",
    "parquet.column.statistics.enabled#data": "false",
    "parquet.block.size": str(4 * 2**20),
    "parquet.page.size.row.check.min": "1",
    "parquet.page.size.row.check.max": "8",
}


def encode(sender: int, sent: Sent) -> Iterator[pa.RecordBatch]:
    for number, block in sent:
        for name, array in flatten(block):
            label = (number, sender, name, array.dtype.str, ",".join(map(str, array.shape)))
            data = as_bytes(array)
            for start in range(0, max(len(data), 1), BATCH_BYTES):
                yield _batch(label, start, data[start : start + BATCH_BYTES])


def _batch(label: tuple[Any, ...], start: int, data: np.ndarray) -> pa.RecordBatch:
    """The pieces are a view of the data, not a copy."""
    cuts = np.append(np.arange(0, max(len(data), 1), PIECE_BYTES), len(data))
    buffers = [None, pa.py_buffer(cuts.astype(np.int32)), pa.py_buffer(data)]
    pieces = pa.Array.from_buffers(pa.binary(), len(cuts) - 1, buffers)
    labels = ([value] * len(pieces) for value in label)
    return pa.record_batch([*labels, start + cuts[:-1], pieces], SCHEMA)


def decode(batches: Iterable[pa.RecordBatch]) -> dict[tuple[int, int], list[Block]]:
    """The blocks under each (number, input), from rows in any order with an `input` column.

    Past a limit, arrays are backed by files, so a task may receive more than its memory holds.
    """
    flat: dict[tuple[int, int, int], Block] = defaultdict(dict)
    held = 0
    for batch in batches:
        names = ("block", "input", "sender", "name", "dtype", "shape", "offset")
        labels = zip(*(batch[name].to_pylist() for name in names), strict=True)
        for (number, source, sender, name, dtype, shape, offset), piece in zip(
            labels, batch["data"], strict=True
        ):
            arrays, data = flat[number, source, sender], np.frombuffer(piece.as_buffer(), np.uint8)
            if name not in arrays:
                arrays[name] = allocate(_shape(shape), dtype, max(HELD_BYTES - held, BATCH_BYTES))
                held += arrays[name].nbytes
            arrays[name].reshape(-1).view(np.uint8)[offset : offset + len(data)] = data
    blocks = defaultdict(list)
    for (number, source, _), arrays in sorted(flat.items()):
        blocks[number, source].append(nest(arrays))
    return blocks


def decode_table(batches: Iterable[pa.RecordBatch]) -> list[Block]:
    """All the blocks of one table, in the order of their numbers."""
    received = decode(batch.append_column("input", pa.repeat(0, len(batch))) for batch in batches)
    return [block for key in sorted(received) for block in received[key]]


def _shape(text: str) -> tuple[int, ...]:
    return tuple(int(length) for length in text.split(",") if length)
