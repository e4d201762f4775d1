"""Files on any file system that Spark can reach, through the session's Hadoop settings."""

import contextlib
import io
import os
import re
from pathlib import Path
from typing import IO, Any, cast

from py4j.protocol import Py4JJavaError
from pyspark import SparkContext
from pyspark.errors import IllegalArgumentException
from pyspark.sql import SparkSession

from prefspark.errors import InputError
from prefspark.spark.jvm import reason

STREAM_BYTES = 2**18


class Files:
    def __init__(self, spark: SparkSession) -> None:
        self._hadoop = cast(Any, spark._jvm).org.apache.hadoop
        self._fs = self._hadoop.fs
        self._conf = spark._jsc.hadoopConfiguration()
        self._path = self._fs.Path

    def _open(self, uri: str) -> tuple[Any, Any]:
        try:
            # Without the point, Hadoop would take what precedes a colon for a scheme.
            path = self._path(uri if re.match(r"/|[\w+.-]+:/", uri) else f"./{uri}")
            return path.getFileSystem(self._conf), path
        except (Py4JJavaError, IllegalArgumentException) as error:
            raise InputError(f"Spark cannot reach the path {uri}: {reason(error)}") from error

    def absolute(self, uri: str) -> str:
        system, path = self._open(uri)
        return str(system.makeQualified(path).toString())

    @classmethod
    def resolved(cls, absolute: str) -> str:
        """With local links followed, so that one place has one name."""
        local = cls.local_path(absolute)
        return (absolute if local is None else f"file:{os.path.realpath(local)}").rstrip("/")

    @staticmethod
    def local_path(qualified: str) -> str | None:
        return qualified.removeprefix("file:") if qualified.startswith("file:") else None

    def exists(self, uri: str) -> bool:
        if local := self.local_path(uri):  # Here and below: a call to Java takes far longer.
            return os.path.exists(local)
        system, path = self._open(uri)
        return bool(system.exists(path))

    def is_file(self, uri: str) -> bool:
        system, path = self._open(uri)
        return bool(system.isFile(path))

    def size(self, uri: str) -> int:
        system, path = self._open(uri)
        return int(system.getFileStatus(path).getLen())

    def matches(self, pattern: str) -> list[str]:
        """What a path or a pattern names. As far as it exists, a path means itself."""
        folder, rest = self.absolute(pattern), list[str]()
        while not self.exists(folder) and re.search(r"[^/:]/+[^/]+$|:/[^/]+$", folder):
            parent, _, name = folder.rpartition("/")
            folder, rest = parent if "/" in parent else f"{parent}/", [name, *rest]
        return self.matches_in(folder, "/".join(rest)) if rest else [folder]

    def matches_in(self, folder: str, pattern: str) -> list[str]:
        """Hadoop's own search fails at any name that has a colon."""
        found = []
        try:
            for expanded in self._fs.GlobExpander.expand(pattern):
                paths = [folder.rstrip("/")]
                for part in expanded.split("/"):
                    if re.search(r"[*?\[{\\]", part):
                        test = self._fs.GlobFilter(part)
                        paths = [f"{at}/{name}" for at in paths for name in self.names(at, test)]
                    else:
                        paths = [f"{at}/{part}" for at in paths if self.exists(f"{at}/{part}")]
                found += paths
        except (Py4JJavaError, IllegalArgumentException) as error:
            if "Illegal file pattern" not in reason(error):
                raise
        return sorted(found)

    def names(self, folder: str, *test: Any) -> list[str]:
        system, path = self._open(folder)
        listed = system.listStatus(path, *test) if system.isDirectory(path) else []
        return sorted(status.getPath().getName() for status in listed)

    def reading(self, uri: str) -> IO[bytes]:
        """The bytes as they are stored, unless only Hadoop knows their compression."""
        is_hadoops = uri.endswith((".deflate", ".lz4", ".snappy"))
        if (local := self.local_path(uri)) and not is_hadoops:
            return open(local, "rb")
        system, path = self._open(uri)
        stream = system.open(path)
        if is_hadoops:
            codecs = self._hadoop.io.compress.CompressionCodecFactory(self._conf)
            stream = codecs.getCodec(path).createInputStream(stream)
        return io.BufferedReader(JavaStream(stream, self.size(uri)), STREAM_BYTES)

    def writing(self, uri: str) -> IO[bytes]:
        if local := self.local_path(uri):
            self.make_folder(uri.rpartition("/")[0])
            return open(local, "wb")
        system, path = self._open(uri)
        return io.BufferedWriter(JavaStream(system.create(path, True)), STREAM_BYTES)

    def read(self, uri: str) -> bytes | None:
        if local := self.local_path(uri):
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                return Path(local).read_bytes()
            return None
        system, path = self._open(uri)
        if not system.exists(path):
            return None
        try:
            with contextlib.closing(system.open(path)) as stream:
                return bytes(stream.readAllBytes())
        except Py4JJavaError:
            if system.exists(path):
                raise
            return None  # Another process has just removed it.

    def write(self, uri: str, content: bytes) -> None:
        """Replace the file in one step: a reader sees the old content or the new."""
        system, path = self._open(uri)
        if uri.startswith(("s3", "gs:", "oss:", "cosn:")):  # An upload is atomic; a rename is not.
            self._create(system, path, content, overwrite=True)
            return
        system = self._without_checksums(system, uri)
        draft = self._path(f"{path.getParent().toString()}/.draft-{os.urandom(8).hex()}")
        try:
            self._create(system, draft, content, overwrite=True)
            if local := self.local_path(uri):
                source = f"{os.path.dirname(local)}/{draft.getName()}"
                with open(source, "rb") as file:
                    os.fsync(file.fileno())
                os.replace(source, local)
            else:
                self._rename_over(draft, path)
        finally:
            system.delete(draft, False)

    def create(self, uri: str, content: bytes) -> None:
        """Write a file that must not exist yet."""
        self._create(*self._open(uri), content, overwrite=False)

    def make_folder(self, uri: str) -> None:
        system, path = self._open(uri)
        system.mkdirs(path)

    def delete(self, uri: str) -> None:
        system, path = self._open(uri)
        self._without_checksums(system, uri).delete(path, True)

    def _rename_over(self, source: Any, target: Any) -> None:
        hadoop, gateway = self._fs, SparkContext._gateway
        options = gateway.new_array(hadoop.Options.Rename, 1)  # type: ignore[union-attr]
        options[0] = hadoop.Options.Rename.OVERWRITE
        hadoop.FileContext.getFileContext(target.toUri(), self._conf).rename(
            source, target, options
        )

    def _without_checksums(self, system: Any, uri: str) -> Any:
        """A local checksum file could not be replaced in the same step as its data."""
        return self._fs.FileSystem.getLocal(self._conf).getRaw() if self.local_path(uri) else system

    @staticmethod
    def _create(system: Any, path: Any, content: bytes, overwrite: bool) -> None:
        with contextlib.closing(system.create(path, overwrite)) as stream:
            stream.write(bytearray(content))


class JavaStream(io.RawIOBase):
    """One of Hadoop's streams as a Python file. One that is read has a `size`."""

    def __init__(self, stream: Any, size: int | None = None) -> None:
        self._stream, self._size, self._position = stream, size, 0

    def readable(self) -> bool:
        return self._size is not None

    seekable = readable

    def writable(self) -> bool:
        return self._size is None

    def readinto(self, buffer: Any) -> int:
        content = self._stream.readNBytes(len(buffer))
        buffer[: len(content)] = content
        self._position += len(content)
        return len(content)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, self._size or 0)[whence]
        if position < 0:
            raise OSError("The file is too short.")
        if position != self._position:
            self._stream.seek(position)
            self._position = position
        return position

    def write(self, content: Any) -> int:
        self._stream.write(bytearray(content))
        return len(content)

    def close(self) -> None:
        if not self.closed:
            super().close()
            self._stream.close()
