"""On one machine, tasks hand each other large arrays as files, and rows carry only their names.

The JVM then copies none of the bytes, and tasks that receive the same array share its memory.
"""

import uuid
from dataclasses import dataclass
from pathlib import Path

import numpy as np


@dataclass(frozen=True)
class Shelf:
    """The files of one join. Their names start with its `label`."""

    folder: Path
    label: str

    def put(self, data: np.ndarray) -> str:
        # A name of its own keeps a repeated task from rewriting a file that is being read.
        name = f"{self.label}-{uuid.uuid4().hex}"
        self.folder.mkdir(exist_ok=True)
        (self.folder / name).write_bytes(data.data)
        return name

    def clear(self) -> None:
        for file in self.folder.glob(f"{self.label}-*"):
            file.unlink()


def shelves_in(folder: Path) -> set[Shelf]:
    return {Shelf(folder, file.name.partition("-")[0]) for file in folder.glob("*")}


def take(folder: Path, name: str, dtype: str, shape: tuple[int, ...]) -> np.ndarray:
    """Copy-on-write, since Numba would compile each kernel again for a read-only array."""
    return np.asarray(np.memmap(folder / Path(name).name, dtype, "c", shape=shape))
