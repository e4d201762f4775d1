"""Opening any input: which reader its files need."""

import codecs
import re
import shutil
from dataclasses import replace

from pyspark.errors import AnalysisException, IllegalArgumentException

from prefspark.config.schema import Source
from prefspark.errors import InputError
from prefspark.reading import workbook
from prefspark.reading.delimited import DelimitedReader
from prefspark.reading.listing import File, Listing, list_files, load
from prefspark.reading.parquet import read_parquet
from prefspark.reading.preflib import read_preflib
from prefspark.reading.staging import Staging
from prefspark.reading.table_formats import read_table_format
from prefspark.reading.text import checked_head, java_encoding, python_encoding
from prefspark.spark.workspace import literal_reader
from prefspark.tables.columns import MALFORMED, Input, Wanted

FORMATS = {
    "parquet": ("parquet", "pq"),
    "csv": ("csv", "txt", "dat", "data"),
    "tsv": ("tsv", "tab"),
    "json": ("json", "jsonl", "ndjson"),
    "xlsx": ("xlsx", "xlsm", "xlsb", "xls", "ods"),
    "preflib": ("soc", "soi", "toc", "toi"),
}


def read(staging: Staging, wanted: Wanted, roots: list[str]) -> Input:
    """The table, with the wanted columns. `roots` are the files or folders that its path names."""
    try:
        if wanted.source.table:
            return wanted.given(staging.spark.table(wanted.source.table))
        return _read_files(staging, wanted, roots)
    except (AnalysisException, IllegalArgumentException) as error:
        reason = re.sub(r"^\[\S+\] | ?SQLSTATE.*", "", str(error).splitlines()[0])
        raise InputError(f"Cannot read {wanted.label}. {reason}") from error


def _read_files(staging: Staging, wanted: Wanted, roots: list[str]) -> Input:
    source, listing = wanted.source, list_files(staging.spark, staging.files, roots)
    files = listing.files
    try:
        codecs.lookup(source.encoding)
    except LookupError as error:
        raise InputError(
            f"{wanted.key}.encoding = {source.encoding!r} is not an encoding."
        ) from error
    if any(_format(file, source) not in ("csv", "tsv", "json") for file in files) or not files:
        table = read_table_format(staging.spark, wanted, roots, files)
        if table is not None:
            return wanted.given(table)
    files = [
        member
        for file in files
        for member in (staging.unzipped(file) if file.name.lower().endswith(".zip") else [file])
    ]
    if not files:
        raise InputError(f"{wanted.label} is empty. Names that start with _ or a point are hidden.")
    examples = {_format(file, source): file for file in files}
    if examples.keys() == {"csv", "tsv"}:
        del examples["tsv"]
    if len(examples) > 1:
        names = " and ".join(file.name for file in examples.values())
        raise InputError(
            f"{wanted.label} has files of several formats, such as {names}. Name those to read "
            "with a pattern, as in folder/*.csv."
        )
    (kind,) = examples
    if kind == "xlsx":
        copies = [workbook.as_csv(staging, file, wanted) for file in files]
        as_written = replace(wanted, source=source.model_copy(update=workbook.AS_WRITTEN))
        return DelimitedReader(staging, as_written).read(copies)
    if kind in ("csv", "tsv"):
        as_named = replace(wanted, source=source.model_copy(update={"format": kind}))
        return DelimitedReader(staging, as_named, is_strict="title" in wanted.roles).read(files)
    if kind == "preflib":
        return read_preflib(staging, wanted, files)
    files = [staging.renamed(file) for file in files]
    reader = _read_json if kind == "json" else read_parquet
    return reader(staging, wanted, listing if files == listing.files else Listing(files))


def _format(file: File, source: Source) -> str:
    """By the file's ending, or else by that of the folder."""
    if source.format:
        return source.format
    for name in (file.name, (source.path or "").rstrip("/")):
        ending = re.sub(r"\.(gz|bz2|zst|zip)$", "", name.lower()).rpartition(".")[2]
        if named := [kind for kind, endings in FORMATS.items() if ending in endings]:
            return named[0]
    return "csv" if source.separator or source.columns else "parquet"


def _read_json(staging: Staging, wanted: Wanted, listing: Listing) -> Input:
    """JSON lines, or an array of objects."""
    head = "".join(checked_head(staging, listing.files[0], wanted))
    if java_encoding(wanted.source) != "utf-8":
        listing = Listing([_as_utf8(staging, file, wanted.source) for file in listing.files])
    reader = literal_reader(staging.spark).format("json")
    reader.options(
        primitivesAsString=True,
        columnNameOfCorruptRecord=MALFORMED,
        multiLine=bool(re.match(r"\s*\[(?!.*\]\s*\n)", head)),  # It does not end on its line.
    )
    if not (frame := load(reader, *listing)).columns:
        raise InputError(f"{wanted.label} is empty.")
    return wanted.given(frame)


def _as_utf8(staging: Staging, file: File, source: Source) -> File:
    with (
        staging.text(file, python_encoding(source)) as text,
        staging.new(file, "json") as (copy, stream),
    ):
        shutil.copyfileobj(text, codecs.getwriter("utf-8")(stream))
    return copy
