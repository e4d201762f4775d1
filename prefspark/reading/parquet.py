"""Parquet, also where the files of one table differ in their columns and types."""

import re
from collections import defaultdict

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.errors import PySparkTypeError
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_type
from pyspark.sql.types import BinaryType, DataType, DecimalType, LongType, StructField, StructType

from prefspark.errors import InputError
from prefspark.reading.listing import File, Listing, load, united
from prefspark.reading.staging import Staging
from prefspark.spark.workspace import literal_reader
from prefspark.tables.columns import Input, Wanted, quoted

# How Spark says that it cannot find one schema for the files.
NO_SCHEMA = "CANNOT_MERGE|Failed merging|PARQUET_TYPE_|CANNOT_READ_FILE_FOOTER|not a Parquet file"


def read_parquet(staging: Staging, wanted: Wanted, listing: Listing) -> Input:
    """Unless asked to merge, Spark takes the columns of one file, and drops any others."""
    reader = literal_reader(staging.spark).format("parquet").option("mergeSchema", "true")
    try:
        return wanted.given(load(reader, *listing))
    except Exception as error:
        if not re.search(NO_SCHEMA, str(error)):
            raise
    by_schema: dict[pa.Schema, list[File]] = defaultdict(list)
    for file in listing.files:
        by_schema[_schema(staging, wanted, file)].append(file)
    unreadable = _unreadable({schema: own[0] for schema, own in by_schema.items()})
    frames = (_load(staging, schema, own, unreadable) for schema, own in by_schema.items())
    whole = {each.name for schema in by_schema for each in schema if pa.types.is_integer(each.type)}
    return wanted.given(united(frames), unreadable=unreadable, whole_numbers=frozenset(whole))


def _schema(staging: Staging, wanted: Wanted, file: File) -> pa.Schema:
    try:
        with staging.files.reading(file.uri) as stream:
            # Spark's own times would otherwise look like nanoseconds, which it reads as numbers.
            footer = pq.ParquetFile(stream, coerce_int96_timestamp_unit="us", pre_buffer=False)
            schema = footer.schema_arrow.remove_metadata()
    except (pa.ArrowInvalid, OSError) as error:
        raise InputError(
            f"{wanted.key} ({file.name}) is not Parquet, or is damaged. For text, set "
            f'{wanted.key}.format to "csv", "tsv" or "json".'
        ) from error
    # pandas gives a column without any value the type null, which says nothing.
    return pa.schema(each for each in schema if not pa.types.is_null(each.type))


def _unreadable(examples: dict[pa.Schema, File]) -> dict[str, str]:
    """Why each column cannot be used. That matters only if the job needs it."""
    faults, first_seen = {}, dict[str, tuple[pa.DataType, File]]()
    for schema, file in examples.items():
        for column in schema:
            kind, other = first_seen.setdefault(column.name.casefold(), (column.type, file))
            if _family(kind) != _family(column.type):
                faults[column.name.casefold()] = (
                    f"column {column.name!r} is {kind} in {other.name} and {column.type} in "
                    f"{file.name}. Write it with one type in every file."
                )
            elif _stored_type(column.type) is None:
                faults[column.name.casefold()] = (
                    f"Spark cannot read the type of column {column.name!r}, {column.type}, in "
                    f"{file.name}. Write it as text, a number or a timestamp."
                )
    return faults


def _family(kind: pa.DataType) -> object:
    """Types of one family can be merged without changing a value's meaning."""
    kind = getattr(kind, "value_type", kind) if pa.types.is_dictionary(kind) else kind
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        return "number"
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return "time"
    return "string" if kind == pa.uuid() or kind == pa.large_string() else str(kind)


def _stored_type(kind: pa.DataType) -> DataType | None:
    """The type in which Spark can fetch the column, if any."""
    if kind == pa.uuid():
        return BinaryType()
    if pa.types.is_unsigned_integer(kind):
        return DecimalType(20, 0) if kind == pa.uint64() else LongType()
    try:
        return None if pa.types.is_time(kind) else from_arrow_type(kind, prefer_timestamp_ntz=True)
    except PySparkTypeError:
        return None


def _load(
    staging: Staging, schema: pa.Schema, files: list[File], unreadable: dict[str, str]
) -> DataFrame:
    fields, changes = [], {}
    for column in (each for each in schema if each.name.casefold() not in unreadable):
        kind, name = _stored_type(column.type), quoted(column.name)
        if column.type == pa.uuid():
            groups = "'(.{8})(.{4})(.{4})(.{4})', '$1-$2-$3-$4-'"
            changes[column.name] = f"regexp_replace(lower(hex({name})), {groups})"
        elif pa.types.is_timestamp(column.type) and column.type.unit == "ns":
            kind, changes[column.name] = LongType(), f"timestamp_micros({name} div 1000)"
        fields.append(StructField(column.name, kind or BinaryType()))
    reader = literal_reader(staging.spark).format("parquet").schema(StructType(fields))
    return load(reader, files).withColumns({name: F.expr(sql) for name, sql in changes.items()})
