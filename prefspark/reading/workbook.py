"""A workbook's sheet as a CSV file, so that all else is the same for both."""

import csv
import io
from typing import Any

from prefspark.errors import InputError
from prefspark.reading.listing import File
from prefspark.reading.staging import Staging
from prefspark.reading.text import HEAD_LINES
from prefspark.tables.columns import Wanted

# The settings that read the copy, whatever the user's say about text files.
AS_WRITTEN = {"separator": ",", "quote": '"', "escape": '"', "encoding": "utf-8"}


def as_csv(staging: Staging, file: File, wanted: Wanted) -> File:
    import python_calamine as calamine  # Needed only here.

    has_ranges = not file.name.lower().endswith(".ods")  # Of merged cells, that the library reads.
    try:
        with staging.files.reading(file.uri) as stream:
            book = calamine.load_workbook(io.BytesIO(stream.read()))
        names = [
            sheet.name
            for sheet in book.sheets_metadata
            if sheet.visible == calamine.SheetVisibleEnum.Visible or wanted.source.sheet
        ]
        sheets = {name: _cells(book, name, has_ranges) for name in names}
    except calamine.CalamineError as error:
        raise InputError(
            f"Cannot read {wanted.key} ({file.name}) as a workbook: {error}"
        ) from error
    rows = sheets[_chosen(sheets, file, wanted)]
    with (
        staging.new(file, "csv") as (copy, stream),
        io.TextIOWrapper(stream, "utf-8", newline="") as text,
    ):
        csv.writer(text).writerows(rows)
    return copy


def _chosen(sheets: dict[str, list[list[str]]], file: File, wanted: Wanted) -> str:
    """The sheet that was named, or else the only one that has our columns."""
    found = {
        name: max(map(wanted.found_in, rows[:HEAD_LINES]), default=-1)
        for name, rows in sheets.items()
    }
    likely = [name for name in sheets if found[name] == max(found.values())]
    if wanted.source.sheet in sheets:
        return str(wanted.source.sheet)
    if len(likely) == 1 and not wanted.source.sheet:
        return likely[0]
    raise InputError(
        f"{wanted.key} ({file.name}) has the sheets {list(sheets)}. Set {wanted.key}.sheet to the "
        "one to read."
    )


def _cells(book: Any, name: str, has_ranges: bool) -> list[list[str]]:
    sheet = book.get_sheet_by_name(name, load_merged_cells=has_ranges)
    rows = [list(map(_text, row)) for row in sheet.to_python(skip_empty_area=False)]
    # A cell that is merged over several rows, such as a topic, holds for each of them.
    for (top, left), (bottom, _) in (sheet.merged_cell_ranges if has_ranges else None) or ():
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    return rows


def _text(cell: object) -> str:
    """A spreadsheet keeps 15 digits. A longer number is written as it shows one: rounded."""
    if isinstance(cell, int | float) and not isinstance(cell, bool):
        return f"{cell:.15G}"
    return str(cell)
