"""The files that a path stands for, and handing them to Spark by name."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple
from urllib.parse import unquote

from pyspark.sql import DataFrame, DataFrameReader, SparkSession

from prefspark.progress import log, shown
from prefspark.spark.files import Files
from prefspark.spark.workspace import literal_reader

# Spark's own marks, and what people and desktops leave beside data.
NOT_DATA = re.compile(r"[_.].*|~\$.*|readme.*|.*\.(md|pdf|ini)|thumbs\.db|.*_\$folder\$", re.I)


@dataclass(frozen=True)
class File:
    uri: str
    name: str  # For messages. A copy keeps the name of its original.
    base: str | None = None  # The folder above its key=value folders, if it lies in some.

    @property
    def partitions(self) -> str:
        return parent(self.uri).removeprefix(self.base) if self.base else ""

    @property
    def is_open_to_spark(self) -> bool:
        """Spark passes over a name that starts with _ or a point, and fails on a colon."""
        return not re.search("^[_.]|:", last_name(self.uri))


class Listing(NamedTuple):
    files: list[File]
    # The folder, if Spark finds just these files in it. A store lists one faster than many paths.
    folder: str | None = None


def list_files(spark: SparkSession, storage: Files, roots: list[str]) -> Listing:
    """The roots that are files, and the files in those that are folders.

    Files in other subfolders than key=value ones count only if there are no others: beside a
    table's own files, such a folder is likely an archive.
    """
    if len(roots) == 1 and storage.is_file(roots[0]):
        return Listing([File(roots[0], shown(roots[0]))])
    reader = literal_reader(spark).option("recursiveFileLookup", "true").format("binaryFile")
    found = sorted(set(map(decoded, reader.load(roots).inputFiles())))
    own, nested, known = list[File](), list[File](), set(roots)
    for uri in (each for each in found if not NOT_DATA.fullmatch(last_name(each))):
        root = uri
        while root not in known and "/" in root:
            root = parent(root)
        is_partition = ["=" in folder for folder in uri.removeprefix(root).split("/")[1:-1]]
        base = root if is_partition and all(is_partition) else None
        (own if all(is_partition) else nested).append(File(uri, shown(uri), base))
    if own and nested:
        log.info("%d files in subfolders are not read, such as %s", len(nested), nested[0].name)
    is_whole = len(own) == len(found) and len({file.base for file in own}) == 1
    return Listing(own or nested, roots[0] if is_whole and len(roots) == 1 else None)


def load(reader: DataFrameReader, files: list[File], folder: str | None = None) -> DataFrame:
    """The files as one table, with a column for each key=value folder. It uses up the reader."""
    if folder:
        return reader.load(folder)
    by_base: dict[str | None, list[str]] = defaultdict(list)
    for file in sorted(files, key=lambda file: file.base or ""):  # An option cannot be taken back.
        by_base[file.base].append(file.uri)
    return united(
        (reader.option("basePath", base) if base else reader).load(uris)
        for base, uris in by_base.items()
    )


def united(frames: Iterable[DataFrame]) -> DataFrame:
    return reduce(lambda a, b: a.unionByName(b, allowMissingColumns=True), frames)


def decoded(url: str) -> str:
    """A file that Spark names, in the spelling that Hadoop takes."""
    return unquote(re.sub(r"^(\w+):///", r"\1:/", url))


def parent(uri: str) -> str:
    return uri.rpartition("/")[0]


def last_name(uri: str) -> str:
    return uri.rpartition("/")[2]
