"""CSV and its kin. Spark's reader always parses the fields, and in parallel.

It takes each line for a record and the first for the header. A file where that does not hold is
first copied by the driver, without its title rows and with a mark at the end of each record.
"""

import io
import itertools
import re
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import reduce
from operator import and_
from typing import NamedTuple

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StringType, StructField, StructType

from prefspark.config.schema import Source
from prefspark.errors import InputError
from prefspark.reading.dialect import BACKSLASH, ESCAPED_QUOTE, Dialect, sniffed
from prefspark.reading.listing import File, decoded, load, united
from prefspark.reading.staging import Staging
from prefspark.reading.text import checked_head, is_read_by_spark, java_encoding, python_encoding
from prefspark.spark.workspace import literal_reader
from prefspark.tables.columns import MALFORMED, Input, Wanted, plain, quoted

RECORD_END = "\x1e"
# Copying this little is quicker than asking Spark whether the files need it.
FEW_FILES, FEW_BYTES = 32, 4 * 2**20


class Header(NamedTuple):
    """The header, or the first row of a file that has none."""

    line: str
    lines_above: int
    dialect: Dialect


class Shape(NamedTuple):
    """Files of one shape are read together."""

    names: tuple[str, ...]
    dialect: Dialect
    is_copy: bool


@dataclass
class DelimitedReader:
    """With `is_strict`, a byte that does not fit the encoding stops the job in any column."""

    staging: Staging
    wanted: Wanted
    is_strict: bool = False

    def __post_init__(self) -> None:
        self._shapes: dict[Shape, list[File]] = defaultdict(list)
        self._rows = 0

    @property
    def _source(self) -> Source:
        return self.wanted.source

    def read(self, files: list[File]) -> Input:
        sizes = (self.staging.files.size(file.uri) for file in files)
        is_small = len(files) <= FEW_FILES and sum(sizes) <= FEW_BYTES
        is_in_place = not (is_small or self.is_strict) and is_read_by_spark(self._source)
        waiting = files[::-1]
        while waiting:
            file = waiting.pop()
            if (header := self._header(file)) is None:
                continue
            if is_in_place and file.is_open_to_spark and not header.lines_above:
                taken = self._take_plain_files([file, *waiting], header)
                waiting = [each for each in waiting if each not in taken]
                if file in taken:
                    continue
                is_in_place = bool(taken)  # If none is plain, asking again would be as vain.
            self._take_copy(file, header)
        if not self._shapes:
            raise InputError(f"{self.wanted.label} is empty.")
        return self.wanted.given(self._frame(), is_text=True, estimated_rows=self._rows)

    def _header(self, file: File) -> Header | None:
        """The header is the first line that names most of the columns that we look for."""
        source, lines = self._source, checked_head(self.staging, file, self.wanted)
        filled = [place for place, line in enumerate(lines) if line.strip()]
        if not filled:
            return None
        place, sample = filled[0], lines[filled[0] : filled[0] + 2]
        if not source.columns:
            between = re.escape(source.separator) if source.separator else "[,;|\t]"
            place = max(filled, key=lambda at: self.wanted.found_in(re.split(between, lines[at])))
            sample = [lines[place]]
        line = lines[place].removesuffix("\n")
        is_tsv = source.format == "tsv" and ("\t" in line or self.wanted.found_in([line]))
        separator = source.separator or ("\t" if is_tsv else sniffed(tuple(sample)).separator)
        return Header(line, place, Dialect(separator, source.quote, source.escape or '"'))

    def _take_copy(self, file: File, header: Header) -> None:
        key, encoding, dialect = self.wanted.key, python_encoding(self._source), header.dialect
        if not self._source.escape:
            with self.staging.text(file, encoding) as text:
                rows = itertools.islice(text, header.lines_above, None)
                dialect = dialect.with_escape_of(header.line, rows)
        with (
            self.staging.text(file, encoding, "strict" if self.is_strict else "replace") as text,
            self.staging.new(file, "csv") as (copy, stream),
            io.TextIOWrapper(stream, "utf-8", newline="") as written,
        ):
            lines = itertools.islice(text, header.lines_above, None)
            try:
                records = dialect.records(lines, header.lines_above + 1)
                first = next(records).lstrip("\ufeff")
                for record in itertools.chain([first], records):
                    written.write(record.replace(RECORD_END, " ") + RECORD_END)
                    self._rows += 1
            except InputError as error:
                advice = f'If quotes mean nothing in this file, set {key}.quote = "".'
                raise InputError(f"In {key} ({file.name}), {error}. {advice}") from error
            except UnicodeError as error:
                raise InputError(
                    f"{key} ({file.name}) has text that is not {self._source.encoding}. Set "
                    f'{key}.encoding, for example to "windows-1252".'
                ) from error
        self._shapes[Shape(self._names(file, first, dialect), dialect, True)].append(copy)

    def _take_plain_files(self, files: list[File], header: Header) -> set[File]:
        """One pass of Spark's finds those that start with this header and have a record a line."""
        by_uri = {file.uri: file for file in files if file.is_open_to_spark}
        names, usual = self._names(files[0], header.line, header.dialect), header.dialect
        lines = literal_reader(self.staging.spark).text(list(by_uri))
        has_quote = F.col("value").contains('"') & F.lit(bool(usual.quote))
        has_backslash = (
            has_quote & F.col("value").contains('\\"') & F.col("value").rlike(ESCAPED_QUOTE)
        )
        is_open = has_quote & F.col("value").rlike(usual.open_quote)
        is_open_if_escaped = F.col("value").rlike(replace(usual, escape=BACKSLASH).open_quote)
        header_bytes = header.line.encode(java_encoding(self._source), "replace")
        is_header = F.col("value").cast("binary").eqNullSafe(F.lit(header_bytes)) | bool(
            self._source.columns
        )
        place = F.expr("if(_metadata.file_block_start = 0, monotonically_increasing_id(), NULL)")
        surveyed = (
            lines.select("value", "_metadata.file_path", place.alias("place"))
            .groupBy("file_path")
            .agg(
                F.count("*").alias("rows"),
                (F.min("place") == F.min(F.when(is_header, F.col("place")))).alias("has_header"),
                F.max(has_backslash).alias("has_backslash"),
                F.max(is_open).alias("is_open"),
                F.max(F.when(has_backslash, is_open_if_escaped).otherwise(is_open)).alias(
                    "or_open"
                ),
            )
            .where("has_header")
            .collect()
        )
        escaped = usual
        if not self._source.escape and any(each.has_backslash for each in surveyed):
            sample = lines.where(has_backslash).select(F.make_valid_utf8("value"))
            escaped = usual.with_escape_of(header.line, sample.head(1)[0])
        taken = set()
        for each in surveyed:
            dialect = escaped if each.has_backslash else usual
            if not (each.or_open if dialect.escape == BACKSLASH else each.is_open):
                taken.add(file := by_uri[decoded(each.file_path)])
                self._shapes[Shape(names, dialect, False)].append(file)
                self._rows += each.rows
        return taken

    def _names(self, file: File, first_record: str, dialect: Dialect) -> tuple[str, ...]:
        found, key, given = dialect.fields(first_record), self.wanted.key, self._source.columns
        if given and len(set(given)) != len(found):
            raise InputError(
                f"{key}.columns has {len(set(given))} different names, and the first line of "
                f"{file.name} has {len(found)} fields. Check {key}.columns and {key}.separator."
            )
        folded = [name.casefold() for name in found]
        # Spark needs distinct names. Ours still match alike, so that a repeated one is refused.
        names = given or [
            name if name and folded.count(folded[at]) == 1 else name + "_" * (at + 1)
            for at, name in enumerate(found)
        ]
        keys = re.findall("/([^/=]+)=", file.partitions)
        self.wanted.require([*names, *keys], file.name, is_text=True)
        return tuple(names)

    def _frame(self) -> DataFrame:
        """Files may order their columns differently, and spell their names otherwise."""
        frames, spellings = [], dict[str, str]()
        for shape, files in self._shapes.items():
            names = [spellings.get(plain(name), name) for name in shape.names]
            names = names if len(set(names)) == len(names) else list(shape.names)
            spellings = {plain(name): name for name in names if plain(name)} | spellings
            frames.append(self._parsed(shape, files).withColumnsRenamed(
                {old: new for old, new in zip(shape.names, names, strict=True) if old != new}
            ))  # fmt: skip
        return united(frames)

    def _parsed(self, shape: Shape, files: list[File]) -> DataFrame:
        schema = StructType([StructField(name, StringType()) for name in (*shape.names, MALFORMED)])
        reader = literal_reader(self.staging.spark).format("csv").schema(schema)
        reader.options(
            sep=shape.dialect.separator,
            quote=shape.dialect.quote,
            escape=shape.dialect.escape,
            header=not self._source.columns,
            ignoreLeadingWhiteSpace=True,
            ignoreTrailingWhiteSpace=True,
            columnNameOfCorruptRecord=MALFORMED,
            **{"lineSep": RECORD_END}
            if shape.is_copy
            else {"encoding": java_encoding(self._source)},
        )
        # Files that were joined end to end repeat the header.
        named = [name for name in shape.names if not name.endswith("_")][:2] or shape.names
        is_header = reduce(and_, (F.col(quoted(name)).eqNullSafe(name) for name in named))
        has_values = f"coalesce({', '.join(map(quoted, shape.names))}) IS NOT NULL"
        return load(reader, files).where(has_values).where(~is_header)
