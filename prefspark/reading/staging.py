"""Reading a file on the driver, and leaving a copy in a form that Spark can read."""

import contextlib
import io
import itertools
import shutil
import uuid
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO, Self

import pyarrow as pa
from pyspark.sql import SparkSession

from prefspark.errors import InputError
from prefspark.reading.listing import NOT_DATA, File, last_name
from prefspark.spark import jvm
from prefspark.spark.files import Files

COMPRESSIONS = {"gz": "gzip", "bz2": "bz2", "zst": "zstd"}


class Staging:
    """A folder that the driver and all executors reach. Its copies last until it is closed."""

    def __init__(self, spark: SparkSession, shared_folder: str) -> None:
        self.spark, self.files = spark, Files(spark)
        is_local = jvm.cluster(spark).is_local
        place = f"file:{jvm.temporary_folder()}" if is_local else shared_folder
        self._folder, self._numbers = f"{place}/inputs-{uuid.uuid4().hex}", itertools.count()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if next(self._numbers):
            self.files.delete(self._folder)

    @contextlib.contextmanager
    def new(self, original: File, ending: str) -> Iterator[tuple[File, IO[bytes]]]:
        """A file that stands for the original, and the stream that writes it."""
        uri = f"{self._folder}{original.partitions}/{next(self._numbers)}.{ending}"
        with self.files.writing(uri) as stream:
            yield File(uri, original.name, original.base and self._folder), stream

    def renamed(self, file: File) -> File:
        """The file, or else a copy under a name that Spark can open."""
        if file.is_open_to_spark:
            return file
        with self.files.reading(file.uri) as stream:
            return self._copy(file, stream)

    def unzipped(self, file: File) -> list[File]:
        with (
            unreadable_as_fault(file),
            self.files.reading(file.uri) as stream,
            zipfile.ZipFile(stream) as archive,
        ):
            return [
                self._copy(File(file.uri, f"{file.name}/{name}", file.base), archive.open(name))
                for name in sorted(archive.namelist())
                if last_name(name) and not NOT_DATA.fullmatch(last_name(name))
            ]

    @contextlib.contextmanager
    def text(self, file: File, encoding: str, errors: str = "replace") -> Iterator[IO[str]]:
        """The file's text, unpacked, with one kind of line end."""
        compression = COMPRESSIONS.get(file.name.lower().rpartition(".")[2])
        with unreadable_as_fault(file), self.files.reading(file.uri) as stream:
            unpacked = pa.input_stream(stream, compression) if compression else stream
            yield io.TextIOWrapper(unpacked, encoding, errors)

    def _copy(self, original: File, content: IO[bytes]) -> File:
        # Spark tells a compression by the ending.
        ending = last_name(original.name).lower().rpartition(".")[2]
        with self.new(original, ending if ending.isalnum() else "data") as (copy, stream):
            shutil.copyfileobj(content, stream)
        return copy


@contextlib.contextmanager
def unreadable_as_fault(file: File) -> Iterator[None]:
    try:
        yield
    except (OSError, zipfile.BadZipFile, zlib.error, NotImplementedError) as error:
        if getattr(error, "errno", None) and not isinstance(error, PermissionError):
            raise  # The machine's fault, such as a full disk.
        raise InputError(f"Cannot read {file.name}: {error}") from error
