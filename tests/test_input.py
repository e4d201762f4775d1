"""Ratings as people have them: the clean file's result, or a message that names the cause."""

import datetime
import gzip

import numpy as np
import pandas as pd
import pytest
import samples

from prefspark import InputError
from prefspark.config.loading import validated
from prefspark.spark.workspace import Workspace
from prefspark.tables.preferences import score_levels, to_preferences

CLEAN = "user_id,item_id,rating,timestamp\n007,é,3.5,1600000000\n7,b,4,1700000000\n"
EXPECTED = [("007", "é", 3.5, 1.6e9), ("7", "b", 4.0, 1.7e9)]
BODY = CLEAN.partition("\n")[2]
NAMES = ["user_id", "item_id", "rating", "timestamp"]


def rows(result):
    return sorted(map(tuple, result.rows.collect()))


def dated(first, second):
    return CLEAN.replace("1600000000", first).replace("1700000000", second)


SAME = {
    "camel case": ("userId,movieId,Rating,TimeStamp\n" + BODY, {}),
    "BOM, CRLF, empty rows": ("\ufeff" + CLEAN.replace("\n", "\r\n\r\n,,,\r\n"), {}),
    "padding": (CLEAN.replace(",", " , "), {}),
    "semicolons": (
        '"User-ID";"ISBN";"Book-Rating";timestamp\n' + BODY.replace(",", ";").replace(".", ","),
        {"separator": ";"},
    ),
    "gzipped TSV": (gzip.compress(CLEAN.replace(",", "\t").encode()), {"name": "r.tsv.gz"}),
    "double colons": (
        BODY.replace(",", "::"),
        {"name": "r.dat", "separator": "::", "columns": NAMES},
    ),
    "milliseconds": (dated("1600000000000", "1700000000000"), {}),
    "ISO text": (dated("2020-09-13T14:26:40+02:00", "2023-11-14 22:13:20"), {}),
    "a pattern": (
        dated("13/09/2020 12:26:40", "14/11/2023 22:13:20"),
        {"timestamp_format": "dd/MM/yyyy HH:mm:ss"},
    ),
    "Windows text": (CLEAN.encode("cp1252"), {"encoding": "windows-1252"}),
    "UTF-16": (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
    "UTF-16LE": (("\ufeff" + CLEAN).encode("utf-16-le"), {"encoding": "UTF-16LE"}),
    "JSON lines": (
        samples.frame(EXPECTED, NAMES).to_json(orient="records", lines=True),
        {"name": "r.jsonl"},
    ),
}
REFUSED = {
    "missing path": (None, {}, "does not exist"),
    "empty file": ("", {}, "empty"),
    "only a header": ("user_id,item_id,rating\n", {}, "empty"),
    "missing column": (
        "user_id,item_id,stars\n1,2,3\n",
        {},
        r"no column 'rating'.*'stars'.*ratings\.rating",
    ),
    "spaces between fields": (CLEAN.replace(",", " "), {}, r"ratings\.separator"),
    "no header": (BODY, {}, r"ratings\.columns"),
    "wrong columns": (BODY, {"columns": NAMES[:3]}, "4 fields"),
    "bare decimal comma": (CLEAN.replace("3.5", "3,5"), {}, "malformed line"),
    "thousands or decimals": (CLEAN.replace("3.5", '"3,500"'), {}, r"ratings\.decimal"),
    "day or month first": (dated("01/02/2024", "03/04/2024"), {}, r"ratings\.timestamp_format"),
    "dates as numbers": (
        dated("20240102", "20240304"),
        {"until": "2024-02-01"},
        r"timestamp_format",
    ),
    "Windows text": (CLEAN.encode("cp1252"), {}, r"ratings\.encoding"),
    "two item columns": ("user,isbn,movieId,rating\n1,2,3,4\n", {}, r"ratings\.item"),
    "text under another name": (CLEAN, {"name": "ratings.export"}, r"ratings\.format"),
    "cut short": (
        gzip.compress((CLEAN + BODY * 9000).encode())[:-40],
        {"name": "r.csv.gz"},
        "Cannot read",
    ),
    "dates for ratings": (
        samples.frame([(1, 2, datetime.date(2024, 1, 2))]),
        {"name": "r.parquet"},
        "unreadable rating",
    ),
    "empty window": (CLEAN, {"since": "2030-01-01"}, r"between ratings\.since"),
}


@pytest.mark.parametrize("case", SAME)
def test_gives_the_clean_files_rows(checked, case):
    content, settings = SAME[case]
    assert rows(checked(content, **settings)) == EXPECTED


@pytest.mark.parametrize("case", REFUSED)
def test_is_refused_with_its_cause(checked, case):
    content, settings, message = REFUSED[case]
    with pytest.raises(InputError, match=message):
        checked(content, **settings)


def test_parquet_from_pandas_in_partitioned_folders(checked):
    table = pd.DataFrame(
        {
            "user_id": np.array([2**63 + 1, 1], "uint64"),
            "item_id": pd.Categorical(["é", "b"]),
            "rating": np.array([3.5, 4], "float32"),
            "timestamp": pd.to_datetime([1.6e18, 1.7e18]),
            "day": ["x", "y"],
        },
        index=[5, 9],
    )
    assert rows(checked(table, "folder", by=["day"])) == [
        (1, "b", 4, 1.7e9),
        (2**63 + 1, "é", 3.5, 1.6e9),
    ]


def test_bad_rows_are_rejected_with_reasons_up_to_a_share(checked):
    bad = "a,x,,1\na,x,NaN,1\na,x,inf,1\na,x,five,1\n,x,3,1\na, ,3,1\n"
    result = checked(CLEAN + bad, max_rejected_share=0.8)
    assert rows(result) == EXPECTED
    assert [row.reason for row in result.rejected.collect()] == [
        "missing rating", *["unreadable rating"] * 3, "missing user id", "missing item id"
    ]  # fmt: skip
    with pytest.raises(InputError, match="6 of 8 rows are unusable"):
        checked(CLEAN + bad)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, {"later": 5, "equal": 3, "undated": 2.5, "seen": 0}),
        ({"until": "2021-01-01"}, {"later": 1, "equal": 3, "seen": 4}),
        ({"unrated_value": 0}, {"later": 5, "equal": 3, "undated": 2.5, "seen": 4}),
    ],
)
def test_duplicates(checked, spark, settings, expected):
    body = (
        "u,later,1,2020-01-01\nu,later,5,2021-01-01\nu,equal,1,2020-01-01\nu,equal,5,2020-01-01\n"
        "u,undated,2,\nu,undated,3,\nu,seen,4,2020-01-01\nu,seen,0,2022-01-01\n"
    )
    result = checked(f"{','.join(NAMES)}\n{body}", max_rejected_share=1, **settings)
    config = validated({"ratings": settings})
    levels = score_levels(lambda: result.rows, 8, config, Workspace(spark)).levels
    assert {row.item_id: row.rating for row in to_preferences(levels).collect()} == expected


def test_unrated_items_score_one_half_and_do_not_count(job):
    table = samples.frame([(1, 1, 0), (1, 2, 3), (1, 3, 9), (2, 1, 0), (1, 3, 9)])
    run = job({"ratings.path": table, "ratings.unrated_value": 0, "recommend.model": "pure_svd"})
    assert run["preferences"].sort_values(["user_id", "item_id"])["preference"].tolist() == [
        0.5,
        0.25,
        0.75,
        0.5,
    ]
    assert run.record["steps"]["prepare"]["duplicates_merged"] == 1
    assert list(run.lists()) == [2]


@pytest.mark.parametrize(
    ("file", "settings", "expected"),
    [
        ("ml-100k/u.data", {"separator": "\t", "columns": NAMES}, (100_000, 1682)),
        ("ml-latest-small/ratings.csv", {}, (100_836, 9724)),
        (
            "movietweetings-100k/ratings.dat",
            {"separator": "::", "columns": NAMES},
            (100_000, 10_506),
        ),
        ("book-crossing/BX-Book-Ratings.csv.gz", {"separator": ";"}, (1_149_778, 340_547)),
    ],
)
def test_the_public_files_are_read_whole(checked, data, file, settings, expected):
    result = checked(None, data / file, **settings)
    assert (result.count, result.rows.select("item_id").distinct().count()) == expected
