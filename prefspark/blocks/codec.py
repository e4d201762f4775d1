"""Blocks as table rows: raw arrays with their names, types and shapes. Nothing is pickled.

Arrays are cut into pieces of a megabyte, so the JVM's memory does not depend on the block size.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array

from prefspark.blocks.collection import Block
from prefspark.kernels.arrays import allocate

PIECE_BYTES = 2**20
BATCH_BYTES = 8 * 2**20
HELD_BYTES = 512 * 2**20
SPARSE = "#"  # Starts the names of the arrays that make up a sparse matrix.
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


def encode(blocks: Iterable[tuple[int, int, Block]]) -> Iterator[pa.RecordBatch]:
    """Rows for each (number, sender, block)."""
    rows: list[tuple[Any, ...]] = []
    size = 0
    for number, sender, block in blocks:
        for name, array in _flatten(block):
            shape = ",".join(map(str, array.shape))
            data = np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
            for offset in range(0, max(len(data), 1), PIECE_BYTES):
                piece = data[offset : offset + PIECE_BYTES]
                rows.append((number, sender, name, array.dtype.str, shape, offset, piece))
                size += len(piece)
                if size >= BATCH_BYTES:
                    yield pa.record_batch(list(zip(*rows, strict=True)), SCHEMA)
                    rows, size = [], 0
    if rows:
        yield pa.record_batch(list(zip(*rows, strict=True)), SCHEMA)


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
                arrays[name] = allocate(_shape(shape), dtype, max(HELD_BYTES - held, PIECE_BYTES))
                held += arrays[name].nbytes
            arrays[name].reshape(-1).view(np.uint8)[offset : offset + len(data)] = data
    blocks = defaultdict(list)
    for (number, source, _), arrays in sorted(flat.items()):
        blocks[number, source].append(_nest(arrays))
    return blocks


def _shape(text: str) -> tuple[int, ...]:
    return tuple(int(length) for length in text.split(",") if length)


def _flatten(block: Block, prefix: str = "") -> Iterator[tuple[str, np.ndarray]]:
    for name, value in block.items():
        if isinstance(value, csr_array):
            arrays = ("data", "indices", "indptr", "shape")
            value = {SPARSE + each: getattr(value, each) for each in arrays}
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{name}/")
        else:
            yield prefix + name, np.asarray(value)


def _nest(flat: Block) -> Any:
    if SPARSE + "shape" in flat:
        arrays = tuple(flat[SPARSE + each] for each in ("data", "indices", "indptr"))
        return csr_array(arrays, shape=tuple(flat[SPARSE + "shape"].tolist()))
    block: Block = {}
    inner: dict[str, Block] = defaultdict(dict)
    for name, value in flat.items():
        head, _, rest = name.partition("/")
        if rest:
            inner[head][rest] = value
        else:
            block[head] = value if value.ndim else value.item()
    return block | {name: _nest(arrays) for name, arrays in inner.items()}
