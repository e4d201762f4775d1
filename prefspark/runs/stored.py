"""Reading a stored run with pyarrow, without Spark."""

import contextlib
import os
import re
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.fs import FileSelector, FileSystem, FileType, LocalFileSystem

from prefspark.config.schema import WHOLE_WITH_POINT
from prefspark.errors import InputError
from prefspark.runs.record import CURRENT, RECORD, Record, checked_run_id, current_id, parse_record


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
            if not run_id:
                current = _read(files, f"{root}/{CURRENT}")
                run_id = _latest(files, root) if current is None else current_id(current, output)
            folder = f"{root}/runs/{checked_run_id(run_id, output)}" if run_id else root
            content = _read(files, f"{folder}/{RECORD}")
        except (OSError, pa.ArrowInvalid) as error:
            raise InputError(f"Cannot open {output} without Spark: {error}") from error
        if content is None:
            missing = f"no run {run_id} in {output}: {folder}/{RECORD} is missing"
            raise InputError(f"There is {missing if run_id else f'no run in {output}'}.")
        return cls(files, folder, parse_record(content, folder))

    def titles(self, ids: list[Any]) -> dict[Any, str]:
        known = {id_text(row["item_id"]): row["title"] for row in self.rows("titles", item_id=ids)}
        return {each: known.get(id_text(each)) or id_text(each) for each in ids}

    def table(self, name: str) -> Any:
        from pyarrow.dataset import dataset  # It imports pandas, which is slow.

        with contextlib.suppress(OSError, pa.ArrowInvalid):
            table = dataset(f"{self.folder}/{name}", filesystem=self.files, format="parquet")
            if table.files:
                return table
        raise InputError(f"{self.folder}/{name} is gone, or cannot be read.")

    def rows(self, name: str, **wanted: Any) -> list[Record]:
        """The rows whose columns have one of the wanted values, which may be given as text.

        101 and 101.0 find each other, but only if the table has no value that is spelled as asked.
        """
        if name not in self.record["rows"]:
            return []
        for spell in (str, id_text, lambda value: f"{id_text(value)}.0"):
            texts = {column: list(map(spell, values)) for column, values in wanted.items()}
            if found := _rows_with(self.table(name), texts):
                break
        return found


def id_text(value: object) -> str:
    """An id as people know it: 101, not 101.0."""
    text = str(value)
    return text.partition(".")[0] if re.match(WHOLE_WITH_POINT, text) else text


def _rows_with(table: Any, wanted: dict[str, list[str]]) -> list[Record]:
    condition = pc.scalar(True)
    for column, texts in wanted.items():
        kind, typed = table.schema.field(column).type, []
        for text in texts:
            with contextlib.suppress(pa.ArrowInvalid):  # No id of that type is spelled so.
                typed.append(pa.scalar(text).cast(kind))
        condition &= pc.field(column).isin(pa.array(typed, kind))
    return list(table.to_table(filter=condition).to_pylist())


def _file_system(output: str) -> tuple[FileSystem, str]:
    if ":/" not in output:
        return LocalFileSystem(), os.path.abspath(output)
    files, path = FileSystem.from_uri(output.replace("s3a:", "s3:", 1))
    return files, path.rstrip("/")


def _read(files: FileSystem, path: str) -> bytes | None:
    if files.get_file_info(path).type != FileType.File:
        return None
    with files.open_input_stream(path) as stream:
        return bytes(stream.read())


def _latest(files: FileSystem, root: str) -> str:
    folders = files.get_file_info(FileSelector(f"{root}/runs", allow_not_found=True))
    runs = [run for run in folders if files.get_file_info(f"{run.path}/{RECORD}").is_file]
    return (
        str(max(runs, key=lambda run: (run.mtime_ns or 0, run.base_name)).base_name) if runs else ""
    )
