"""Blocks as files, where all tasks share a disk. The driver keeps only their locations.

The JVM then copies none of the bytes, and tasks that receive the same array share its memory.
"""

import json
import math
import os
import sys
import uuid
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa

from prefspark.blocks.collection import Block, Sent
from prefspark.blocks.flat import as_bytes, flatten, nest
from prefspark.kernels.arrays import CACHE_LINE

# A block's file, and the start of the line there that lists its arrays.
Location = tuple[str, int]
LOCATIONS = pa.schema(
    {"block": pa.int32(), "sender": pa.int32(), "file": pa.string(), "start": pa.int64()}
)
SMALLEST_MAPPED = 2**17  # Smaller arrays are read, since each mapping holds a file open.


@dataclass(frozen=True)
class Shelf:
    """The files of one join. Their names start with its `label`."""

    folder: Path
    label: str

    @classmethod
    def new(cls, folder: Path) -> Self:
        """Its files go when the driver no longer refers to it. Tasks hold only copies."""
        shelf = cls(folder, uuid.uuid4().hex)
        weakref.finalize(shelf, _clear, folder, shelf.label)
        return shelf

    def put(self, sender: int, sent: Sent) -> Iterator[pa.RecordBatch]:
        """Write one file, and yield its locations. An array that many receive is written once."""
        written = weakref.WeakValueDictionary[int, np.ndarray]()
        locations, name = [], f"{self.label}-{uuid.uuid4().hex}"  # Each attempt has its own file.
        with (self.folder / name).open("xb") as file:
            os.fchmod(file.fileno(), 0o644)  # The driver may be another user. The folder guards it.

            def write(array: np.ndarray) -> int:
                start = next((start for start, each in written.items() if each is array), None)
                if start is None:
                    file.write(bytes(CACHE_LINE - file.tell() % CACHE_LINE))
                    start = file.tell()
                    file.write(as_bytes(array).data)
                    written[start] = array
                return start

            for number, block in sent:
                places = {key: (write(a), a.dtype.str, a.shape) for key, a in flatten(block)}
                locations.append(
                    {"block": number, "sender": sender, "file": name, "start": file.tell()}
                )
                file.write(f"{json.dumps(places)}\n".encode())
        yield pa.RecordBatch.from_pylist(locations, LOCATIONS)

    def take(self, location: Location, prefix: str, is_mapped: bool) -> Block:
        """The block's arrays whose names have the prefix, as a block of their own."""
        with (self.folder / location[0]).open("rb") as file:

            def read(start: int, dtype: str, shape: list[int]) -> np.ndarray:
                size = math.prod(shape) * np.dtype(dtype).itemsize
                if is_mapped and size >= SMALLEST_MAPPED:
                    # Copy-on-write: Numba would compile each kernel again for a read-only array.
                    return np.asarray(np.memmap(file, dtype, "c", start, tuple(shape)))
                file.seek(start)
                return np.fromfile(file, dtype, math.prod(shape)).reshape(shape)

            file.seek(location[1])
            places = json.loads(file.readline()).items()
            inside = ((key, place) for key, place in places if key.startswith(prefix))
            return dict(nest({key.removeprefix(prefix): read(*place) for key, place in inside}))


@dataclass(frozen=True)
class Shelved:
    """`locations[n]` are those of the blocks numbered n, in the order of their senders."""

    shelf: Shelf
    locations: list[list[Location]]
    prefix: str = ""
    is_computed = True

    @classmethod
    def of(cls, shelf: Shelf, count: int, rows: Iterable[tuple[int, int, str, int]]) -> Self:
        locations: list[list[Location]] = [[] for _ in range(count)]
        for number, _, file, start in sorted(rows):
            locations[number].append((sys.intern(file), start))  # Tasks get each name only once.
        return cls(shelf, locations)

    def everywhere(self, count: int) -> Self:
        return replace(
            self, locations=[[location for group in self.locations for location in group]] * count
        )

    def part(self, name: str) -> Self:
        return replace(self, prefix=f"{self.prefix}{name}/")

    def narrowed(self, count: int) -> Self:
        return replace(self, locations=self.locations[:count])

    def collect(self) -> list[Block]:
        """Copies, since the caller may outlast the files."""
        return [block for n in range(len(self.locations)) for block in self.numbered(n, False)]

    def numbered(self, number: int, is_mapped: bool = True) -> list[Block]:
        blocks = (
            self.shelf.take(location, self.prefix, is_mapped) for location in self.locations[number]
        )
        return [block for block in blocks if block]


def _clear(folder: Path, label: str) -> None:
    for file in folder.glob(f"{label}-*"):
        file.unlink(missing_ok=True)
