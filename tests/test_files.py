"""Files and folders as they are really saved: the clean file's rows, or the cause of the doubt."""

import gzip
import io
import json
import uuid
import zipfile

import deltalake
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import samples
from hypothesis import given
from hypothesis import strategies as st

from prefspark import InputError
from prefspark.reading import delimited
from prefspark.reading.dialect import Dialect

DATA = samples.planted(12, 20, 6).iloc[:, :3].astype(int)
CLEAN = DATA.to_csv(index=False)
EXPECTED = sorted((str(user), str(item), rating) for user, item, rating in DATA.values)
REVIEWS = DATA.assign(review='Good.\nSoft, warm, "cheap"').iloc[:, [0, 1, 3, 2]]


def rows(result):
    assert result.rejected_count == 0
    return sorted((str(user), str(item), rating) for user, item, rating, _ in result.rows.collect())


def zipped(**members):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in members.items():
            archive.writestr(f"export/{name}.csv", text)
        archive.writestr("__MACOSX/._export.csv", "\0")
    return content.getvalue()


def workbook(merged=None, **sheets):
    book, content = openpyxl.Workbook(), io.BytesIO()
    for name, lines in sheets.items():
        sheet = book.create_sheet(name)
        for line in lines:
            sheet.append(list(line))
        if merged:
            sheet.merge_cells(merged)
    book.save(content)
    return content.getvalue()


def spark_style(table):
    return table.to_csv(index=False).replace('""', '\\"')


@pytest.fixture(params=["as a small file", "as a large file"])
def any_size(request, monkeypatch):
    if "large" in request.param:
        monkeypatch.setattr(delimited, "FEW_BYTES", -1)


SAME = {
    "semicolons and a title": ("Ratings export;;\nMarch, 2024\n;;\n" + CLEAN.replace(",", ";"),),
    "tabs in a .txt": (CLEAN.replace(",", "\t"), "r.txt"),
    "bars, old line ends": (CLEAN.replace(",", "|").replace("\n", "\r"),),
    "Excel's separator line": ("\ufeffsep=;\r\n" + CLEAN.replace(",", ";"),),
    "reviews of two lines": (REVIEWS.to_csv(index=False),),
    "the same from Spark": (spark_style(REVIEWS),),
    "a late escaped quote": (spark_style(DATA.assign(a=["x"] * (len(DATA) - 1) + ['a", 12" b'])),),
    "a path that ends in a backslash": (DATA.assign(a="C:\\a, b\\").to_csv(index=False),),
    "inches without quotes": (CLEAN.replace("\n", ',12" vinyl\n'),),
    "files joined end to end": (CLEAN[:-1].replace("\n", "\nuser_id,item_id,rating\n", 2),),
    "a titled, gzipped file": (gzip.compress(f"Export\n{CLEAN}".encode()), "r.csv.gz"),
    "a zip": (zipped(a=DATA[:9].to_csv(index=False), b=DATA[9:].to_csv(index=False)), "r.csv.zip"),
    "a hidden name": (CLEAN, "_ratings.csv"),
    "a colon": (CLEAN, "2024-01-31T03:00.csv"),
}


@pytest.mark.parametrize("case", SAME)
def test_text_gives_the_clean_files_rows(checked, any_size, case):
    assert rows(checked(*SAME[case])) == EXPECTED


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + '7,"8,3\n9,9,3\n', rf"""line {len(DATA) + 2} .* never closes: '7,"8,3'"""),
        (CLEAN.replace("\n", '\n7,"8,3\n9,"9",3\n', 1), """line 2 .* never closes: '7,"8,3'"""),
        (CLEAN.encode("utf-16"), r"ratings\.encoding"),
        (CLEAN.encode("utf-16-be"), r"ratings\.encoding"),
        (CLEAN.replace("\n", ",rating\n"), "could each be the rating column"),
    ],
    ids=["open to the end", "closed by a later row", "UTF-16", "UTF-16BE", "a column twice"],
)
def test_text_that_cannot_be_trusted_is_refused(checked, any_size, content, message):
    with pytest.raises(InputError, match=message):
        checked(content)


def test_quotes_can_be_plain_text(checked):
    result = checked('user_id\titem_id\trating\n1\t"Weird\t3\n', "r.tsv", quote="")
    assert rows(result) == [("1", '"Weird', 3)]


@given(
    st.lists(st.lists(st.text('a ,;"\\\n'), min_size=2, max_size=2), max_size=5),
    st.sampled_from(",;"),
)
def test_records_end_where_their_writer_ended_them(table, separator):
    def written(row):
        return pd.DataFrame([row]).to_csv(sep=separator, header=False, index=False)

    lines = io.StringIO("".join(map(written, table)))
    assert list(Dialect(separator).records(lines)) == [written(row)[:-1] for row in table]


def test_a_large_plain_file_is_read_in_place_and_in_parallel(opened, spark, tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "FEW_BYTES", 100)
    spark.conf.set("spark.sql.files.maxPartitionBytes", 500)  # The fixture takes it back.
    frame = opened(spark_style(DATA.assign(note='12", black'))).frame
    assert frame.inputFiles() == [(tmp_path / "ratings.csv").as_uri()]
    assert frame.selectExpr("spark_partition_id()").distinct().count() > 2
    assert [row.note for row in frame.collect()] == ['12", black'] * len(DATA)


@pytest.mark.parametrize("path", ["days", "days/*.csv", "days/{1,2,3}*"])
def test_a_folder_of_files_that_were_each_saved_their_own_way(checked, tmp_path, any_size, path):
    days, renamed = tmp_path / "days", DATA.rename(columns={"user_id": "User ID"})
    days.mkdir()
    (days / "1 10:00.csv").write_text(DATA[:20].to_csv(index=False))
    (days / "2.csv").write_text(renamed[20:40].iloc[:, ::-1].to_csv(index=False, sep=";"))
    (days / "3.csv").write_text("Wednesday\n" + REVIEWS[40:50].to_csv(index=False))
    (days / "30.csv").write_text(DATA[50:].to_csv(index=False))
    (days / "31.csv").touch()
    (days / "README.md").write_text("One file a day")
    assert rows(checked(None, path)) == EXPECTED


def test_a_file_of_another_table_in_the_folder_is_named(checked, tmp_path):
    (tmp_path / "a.csv").write_text(CLEAN)
    (tmp_path / "b.csv").write_text("item_id,title\n1,x\n")
    with pytest.raises(InputError, match=r"b\.csv\) has no column 'user_id', and no 'rating'"):
        checked(None, "*.csv")


def test_many_small_files_take_few_tasks_under_a_pattern(checked, spark, tmp_path):
    for number in range(500):
        (tmp_path / f"{number}.csv").write_text(f"user_id,item_id,rating\n{number},1,5\n")
    scheduler = spark._jsc.sc().taskScheduler()
    before = scheduler.newTaskId()
    assert checked(None, "*.csv").count == 500
    assert scheduler.newTaskId() - before < 100


@pytest.mark.parametrize("name", ["ratings[1].csv", "ratings[1].parquet", "_r.parquet", "a:b.json"])
def test_a_path_that_exists_means_itself(checked, tmp_path, name):
    (tmp_path / "ratings1.csv").write_text("user_id,item_id,rating\n1,2,3\n")
    DATA[:1].to_parquet(tmp_path / "ratings1.parquet")
    content = {"csv": CLEAN, "parquet": DATA, "json": DATA.to_json(orient="records", indent=2)}
    assert rows(checked(content[name.rpartition(".")[2]], name)) == EXPECTED


def test_a_titled_zip_on_a_file_system_that_is_not_local(job, spark, tmp_path):
    spark._jsc.hadoopConfiguration().set("fs.viewfs.mounttable.in.link./a", tmp_path.as_uri())
    (tmp_path / "r.zip").write_bytes(zipped(r=f"Title\n{CLEAN}"))
    run = job({"ratings": "viewfs://in/a/r.zip"}, "prepare")
    assert sorted(map(tuple, run["preferences"].iloc[:, :3].values)) == EXPECTED


def test_titles_in_sparks_own_style_and_in_the_wrong_encoding(opened):
    table = pd.DataFrame({"item_id": ["1", "2", "3"], "title": ["Amélie", 'Dance Mix 12"', "a, b"]})
    text = table.to_csv(index=False).replace('12"""', '12\\""')
    assert opened(text, key="items").frame.toPandas().iloc[:, :2].equals(table)
    with pytest.raises(InputError, match=r"items\.encoding"):
        opened(text.encode("cp1252"), key="items")


def test_a_workbook_with_a_title_merged_cells_and_a_sheet_of_notes(opened):
    lists = [["Picks"], [], ["Topic", "Expert", "ISBN", "Position"]]
    lists += [["a", "Ann", 9780400003737, 1], [None, "Ann", "007", 2.5]]
    content = workbook("A4:A5", notes=[["Ask the expert"]], lists=lists)
    assert [row[:4] for row in opened(content, "a.xlsx", "experts").frame.collect()] == [
        ("a", "Ann", "9780400003737", "1"),
        ("a", "Ann", "007", "2.5"),
    ]
    two = workbook(may=[["item_id"], [1]], june=[["item_id"], [2]])
    with pytest.raises(InputError, match=r"'may', 'june'.*recommend\.deny_items\.sheet"):
        opened(two, "b.xlsx", "recommend.deny_items")
    assert opened(two, "b.xlsx", "recommend.deny_items", sheet="june").frame.head().item_id == "2"


def write_days(folder, *tables):
    for day, table in enumerate(tables, 1):
        (folder / f"day={day}").mkdir(parents=True)
        table.to_parquet(folder / f"day={day}" / "part.parquet", index=False)


@pytest.mark.parametrize("is_wider", [False, True])
def test_daily_parquet_in_which_a_column_appears_or_widens(job, tmp_path, is_wider):
    first = samples.frame([(1, 1, 1), (1, 2, 2)]).assign(note=1)
    second = samples.frame([(1, 1, 5), (2, 1, 4)]).assign(timestamp=pd.Timestamp("2024-04-30"))
    if is_wider:
        first = first.astype({"user_id": "int32"}).assign(timestamp=pd.Timestamp("2024-03-01"))
        first = first.astype({"timestamp": "datetime64[us]"})
        second = second.astype({"rating": float, "item_id": float, "timestamp": "datetime64[ns]"})
        second = second.assign(note="unused")
    write_days(tmp_path / "days", first, second)
    table = job({"ratings": tmp_path / "days"}, "prepare")["preferences"]
    assert sorted(table.iloc[:, :3].values.tolist()) == [[1, 1, 5], [1, 2, 2], [2, 1, 4]]
    assert table["item_id"].dtype == "int64"


def test_a_change_of_type_that_cannot_be_merged_names_both_files(checked, tmp_path):
    write_days(tmp_path / "days", DATA, DATA.astype({"item_id": str}))
    with pytest.raises(InputError, match=r"'item_id' is int64 in .*day=1.* string in .*day=2"):
        checked(None, "days")


@pytest.mark.parametrize("column", ["event_id", "user_id"])
def test_a_parquet_column_of_uuids(checked, tmp_path, column):
    ids = [uuid.UUID(int=2**127 + int(user)) for user in DATA["user_id"]]
    uuids = pa.array([each.bytes for each in ids], pa.uuid())
    pq.write_table(pa.table(DATA.to_dict("list") | {column: uuids}), tmp_path / "r.parquet")
    users = ids if column == "user_id" else DATA["user_id"]
    expected = zip(map(str, users), map(str, DATA["item_id"]), DATA["rating"], strict=True)
    assert rows(checked(None, "r.parquet")) == sorted(expected)


@pytest.mark.parametrize("settings", [{}, {"rating": "properties.rating"}])
def test_fields_inside_json_objects(checked, settings):
    events = (
        {"user": {"id": user}, "item_id": item, "properties": {"rating": rating}}
        for user, item, rating in DATA.values.tolist()
    )
    assert rows(checked("\n".join(map(json.dumps, events)), "r.json", **settings)) == EXPECTED


def test_a_table_formats_folder_is_never_read_as_plain_parquet(checked, tmp_path):
    deltalake.write_deltalake(tmp_path / "delta", DATA.assign(day=1), partition_by="day")
    deltalake.DeltaTable(tmp_path / "delta").delete("user_id < 5")
    for name, mark in (("iceberg", "metadata/v1.metadata.json"), ("hudi", ".hoodie/a")):
        write_days(tmp_path / name / "data", DATA)
        (tmp_path / name / mark).parent.mkdir()
        (tmp_path / name / mark).touch()
    for path, message in {
        "delta": "Delta table.*Install delta-spark",
        "iceberg": "Iceberg table.*Install org.apache.iceberg",
        "hudi": "Hudi table.*Install",
        "delta/day=1": "Delta table.*own folder",
        "delta/*/*.parquet": "Delta table.*own folder",
        "iceberg/data": "Iceberg table.*own folder",
    }.items():
        with pytest.raises(InputError, match=message):
            checked(None, path)


def timed(*times):
    table = samples.frame((1, item, 3) for item in range(len(times)))
    return table.assign(timestamp=times).to_csv(index=False)


def test_times_in_any_spelling_that_has_one_meaning(checked):
    spellings = {
        "31 Jan 2024": "00:00",
        "31-JAN-2024 14:05": "14:05",
        "January 31, 2024": "00:00",
        "Jan 31, 2024, 2:05 PM": "14:05",
        "Wed, 31 Jan 2024 14:05:09 GMT": "14:05:09",
        "31 January 2024 14:05:09 +0200": "12:05:09",
        "2024/01/31 4:05:09.25": "04:05:09.25",
        "31.01.2024 14:05": "14:05",
    }
    found = [row.time for row in checked(timed(*spellings)).rows.collect()]
    assert found == [pd.Timestamp(f"2024-01-31 {at}Z").timestamp() for at in spellings.values()]


@pytest.mark.parametrize(
    ("other", "expected"), [("13/02/2024", "2024-02-01"), ("2/13/2024 9:00 am", "2024-01-02")]
)
def test_one_date_in_a_column_settles_whether_days_come_first(checked, other, expected):
    first, _ = checked(timed("01/02/2024", other)).rows.collect()
    assert first.time == pd.Timestamp(expected, tz="UTC").timestamp()


@pytest.mark.parametrize("clock", ["1400", "140000"])
def test_dates_as_long_numbers_are_not_taken_for_milliseconds(checked, clock):
    content, pattern = timed(f"20231201{clock}", f"20240115{clock}"), "yyyyMMddHHmmss"
    with pytest.raises(InputError, match=r"ratings\.timestamp_format"):
        checked(content, until="2024-01-01")
    assert (
        checked(content, until="2024-01-01", timestamp_format=pattern[: 8 + len(clock)]).count == 1
    )
