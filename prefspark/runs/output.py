"""An output folder and the runs in it.

OUTPUT/CURRENT                   the id of the published run
OUTPUT/runs/ID/                  tables, run.json and report.html
OUTPUT/history/metrics/          the metrics of every run that was published
OUTPUT/history/published/ID      marks a run that may no longer change
OUTPUT/history/refused/ID        marks a run that the checks turned down
OUTPUT/history/views/DATABASE    names the run that its views read
OUTPUT/history/locks/
"""

import contextlib
import errno
import io
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq
from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession

from prefspark.errors import InputError, SetupError
from prefspark.progress import shown
from prefspark.runs.locks import Confirm, lock
from prefspark.runs.record import (
    CURRENT,
    FORMAT_VERSION,
    RECORD,
    Record,
    checked_run_id,
    current_id,
    parse_record,
)
from prefspark.spark.files import Files
from prefspark.spark.workspace import SCRATCH, literal_reader

# Steps that may work on one run at the same time hold different locks.
LANES = ("lists", "consensus", "evaluate", "tune")
SHORT_WAIT, LONG_WAIT = 2, 600
SMALL_TABLE_FILE = "part-0.parquet"


@dataclass(frozen=True)
class Output:
    files: Files
    root: str
    _held: list[Confirm] = field(default_factory=list, compare=False)

    def run(self, run_id: str) -> "Run":
        return Run(self, checked_run_id(run_id, self.root))

    def current(self) -> "Run | None":
        """None also if CURRENT is damaged, so that a rollback can mend it."""
        with contextlib.suppress(InputError):
            return self._named_by_current()
        return None

    def current_record(self) -> Record | None:
        """None if nothing was ever published. If a file is damaged or lost, the error names it."""
        if current := self._named_by_current():
            if record := current.record():
                return record
            raise InputError(
                f"{shown(self.root)}/{CURRENT} names a run without {current.shown(RECORD)}."
            )
        if any(self.files.exists(run.folder) for run in self.runs_named_in("history/published")):
            raise InputError(f"{shown(self.root)}/{CURRENT} is gone, though runs were published.")
        return None

    def _named_by_current(self) -> "Run | None":
        content = self.files.read(f"{self.root}/{CURRENT}")
        return None if content is None else Run(self, current_id(content, self.root))

    def write(self, name: str, content: bytes) -> None:
        self.confirm_locks()
        self.files.write(f"{self.root}/{name}", content)

    def confirm_locks(self) -> None:
        for confirm in list(self._held):
            confirm()

    def runs_named_in(self, folder: str) -> list["Run"]:
        names = self.files.names(f"{self.root}/{folder}")
        return [Run(self, name) for name in names if not name.startswith(".")]

    @contextlib.contextmanager
    def lock(self, name: str, wait: float = LONG_WAIT) -> Iterator[None]:
        with contextlib.ExitStack() as held:
            try:
                confirm = held.enter_context(
                    lock(self.files, f"{self.root}/history/locks/{name}", wait)
                )
            except TimeoutError as error:
                raise SetupError(f"Another process is working on {name} in {self.root}.") from error
            except OSError as error:
                if error.errno not in (errno.ENOTDIR, errno.EACCES, errno.EPERM, errno.EROFS):
                    raise
                raise InputError(
                    f"Cannot write to output ({self.root}): {error.strerror}."
                ) from error
            self._held.append(confirm)
            held.callback(self._held.remove, confirm)
            yield

    def refuse_overlap(self, key: str, path: str) -> None:
        """Clean-up could delete an input inside the output; a reader would pick up the reverse."""
        first, second = sorted([self.files.resolved(path), self.root], key=len)
        if f"{second}/".startswith(f"{first}/"):
            raise InputError(
                f"output ({shown(self.root)}) and {key} ({shown(path)}) overlap: one is, or lies "
                "inside, the other. Choose a separate output folder."
            )


@dataclass(frozen=True)
class Run:
    output: Output
    id: str

    @property
    def folder(self) -> str:
        return f"{self.output.root}/runs/{self.id}"

    def record(self) -> Record | None:
        content = self.output.files.read(f"{self.folder}/{RECORD}")
        return None if content is None else parse_record(content, self.folder)

    def existing_record(self) -> Record:
        if record := self.record():
            return record
        raise InputError(f"There is no run {self.id} in {self.output.root}.")

    @contextlib.contextmanager
    def editing(self) -> Iterator[Record]:
        """The record, to change and store. Steps that run side by side take turns."""
        with self.output.lock(f"{self.id}/record"):
            record = self.record() or self._first_record()
            yield record
            self.write(RECORD, json.dumps(record, indent=2, default=str).encode())

    @contextlib.contextmanager
    def claimed(self, lanes: Iterable[str] = LANES, wait: float = SHORT_WAIT) -> Iterator[None]:
        with contextlib.ExitStack() as held:
            for lane in lanes:
                held.enter_context(self.output.lock(f"{self.id}/{lane}", wait))
            yield

    def marker(self, state: str) -> str:
        return f"{self.output.root}/history/{state}/{self.id}"

    def is_published(self) -> bool:
        # A job may be killed between replacing CURRENT and leaving the mark.
        return self.output.files.exists(self.marker("published")) or self.output.current() == self

    def write(self, name: str, content: bytes) -> None:
        self.output.write(f"runs/{self.id}/{name}", content)

    def shown(self, name: str) -> str:
        return shown(f"{self.folder}/{name}")

    @contextlib.contextmanager
    def reading(self, spark: SparkSession, table: str) -> Iterator[DataFrame]:
        """One of its tables. If that is gone or cannot be read, the error names it."""
        try:
            yield literal_reader(spark).parquet(f"{self.folder}/{table}")
        except (PySparkException, Py4JJavaError) as error:
            if not re.search("PATH_NOT_FOUND|UNABLE_TO_INFER|FAILED_READ_FILE|FOOTER", str(error)):
                raise
            raise InputError(
                f"Run {self.id} is damaged: {self.shown(table)} is gone, or cannot be read."
            ) from error

    def delete(self, name: str) -> None:
        self.output.confirm_locks()
        self.output.files.delete(f"{self.folder}/{name}")

    def write_small_table(self, name: str, table: pa.Table) -> None:
        content = io.BytesIO()
        pq.write_table(table, content)
        self.write(f"{name}/{SMALL_TABLE_FILE}", content.getvalue())

    def small_table_bytes(self, name: str) -> bytes | None:
        return self.output.files.read(f"{self.folder}/{name}/{SMALL_TABLE_FILE}")

    def small_table(self, name: str) -> list[Record]:
        content = self.small_table_bytes(name)
        if not content:
            return []
        # An Arrow thread that lets go of Python's bytes while Python exits aborts the process.
        file = pq.ParquetFile(io.BytesIO(content), pre_buffer=False)
        return list(file.read(use_threads=False).to_pylist())

    def _first_record(self) -> Record:
        if any(
            not name.startswith((".", SCRATCH)) for name in self.output.files.names(self.folder)
        ):
            raise InputError(f"{self.folder} holds files that are not a run. Use another run id.")
        return {
            "format_version": FORMAT_VERSION,
            "run_id": self.id,
            "started": datetime.now(UTC).isoformat(),
            "config": {},
            "versions": {},
            "rows": {},
            "seconds": {},
            "steps": {},
        }
