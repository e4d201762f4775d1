"""Reading a stored run with pyarrow, without Spark."""

import os
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.fs import FileSelector, FileSystem, FileType, LocalFileSystem

from prefspark.errors import InputError
from prefspark.runs.record import CURRENT, RECORD, Record, checked_run_id, parse_record


@dataclass(frozen=True)
class StoredRun:
    files: FileSystem
    folder: str
    record: Record

    @classmethod
    def open(cls, output: str | None, run_id: str | None) -> "StoredRun":
        """The named run, or else the current one, or else the one that was written last."""
        if not output:
            raise InputError("Set output to the folder of results, as in --set output=out")
        try:
            files, root = _file_system(output)
            run_id = (
                run_id or _read(files, f"{root}/{CURRENT}").decode().strip() or _latest(files, root)
            )
            folder = f"{root}/runs/{checked_run_id(run_id, output)}" if run_id else root
            content = _read(files, f"{folder}/{RECORD}")
        except (OSError, pa.ArrowInvalid) as error:
            raise InputError(f"Cannot open {output} without Spark: {error}") from error
        if not content:
            raise InputError(f"There is no run {run_id + ' ' if run_id else ''}in {output}.")
        return cls(files, folder, parse_record(content, run_id))

    def titles(self, ids: list[Any]) -> dict[Any, str]:
        known = {str(row["item_id"]): row["title"] for row in self.rows("titles", item_id=ids)}
        return {each: known.get(str(each)) or str(each) for each in ids}

    def table(self, name: str) -> Any:
        from pyarrow.dataset import dataset  # It imports pandas, which is slow.

        return dataset(f"{self.folder}/{name}", filesystem=self.files, format="parquet")

    def rows(self, name: str, **wanted: Any) -> list[Record]:
        """The rows whose columns have one of the wanted values, which may be given as text."""
        if name not in self.record["rows"]:
            return []
        table, condition = self.table(name), pc.scalar(True)
        for column, values in wanted.items():
            kind, typed = table.schema.field(column).type, []
            for value in values:
                try:
                    typed.append(pa.scalar(str(value)).cast(kind))
                except pa.ArrowInvalid:  # No id of that type is spelled so.
                    continue
            condition &= pc.field(column).isin(pa.array(typed, kind))
        return list(table.to_table(filter=condition).to_pylist())


def _file_system(output: str) -> tuple[FileSystem, str]:
    if ":/" not in output:
        return LocalFileSystem(), os.path.abspath(output)
    files, path = FileSystem.from_uri(output.replace("s3a:", "s3:", 1))
    return files, path.rstrip("/")


def _read(files: FileSystem, path: str) -> bytes:
    if files.get_file_info(path).type != FileType.File:
        return b""
    with files.open_input_stream(path) as stream:
        return bytes(stream.read())


def _latest(files: FileSystem, root: str) -> str:
    runs = files.get_file_info(FileSelector(f"{root}/runs", allow_not_found=True))
    return (
        str(max(runs, key=lambda run: (run.mtime_ns or 0, run.base_name)).base_name) if runs else ""
    )
