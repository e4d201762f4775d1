"""One id everywhere, and a stop where two tables only seem to differ."""

import logging

import pandas as pd
import pytest
import samples

import prefspark
from prefspark import InputError
from prefspark.cli.show import show
from prefspark.runs.stored import StoredRun

DATA = samples.two_groups().eval("item_id = item_id + 100")
ISBNS = DATA.assign(item_id=DATA["item_id"].map("0400{}X".format).str.replace("0X", "00"))
QUICK = {"recommend.model": "item_popularity"}


def items_of(checked, *ids, **settings):
    text = samples.frame((1, each, 3) for each in ids).to_csv(index=False)
    result = checked(text, max_rejected_share=1, **settings)
    return [row.item_id for row in result.rows.collect()], result.left_out


def test_whole_numbers_that_were_saved_as_floats(checked):
    same = ["007", "1.10", "1.000", "12e45", "v1.0", "a+b@c.de", "1.5E0"]
    changed = {
        "101.0": "101",
        "-7.00": "-7",
        "1.2345678E7": "12345678",
        "1e+05": "100000",
        "1.010000000000000000e+02": "101",
    }
    assert items_of(checked, *same, *changed) == ([*same, *changed.values()], {})
    assert items_of(checked, "101.0", "9.7E+12", exact_ids=True)[0] == ["101.0", "9.7E+12"]


def test_null_marks_are_missing_ids(checked):
    ids = ["NULL", "\\N", "nan", "#N/A", "Nan", "nullable"]
    assert items_of(checked, *ids) == (ids[4:], {"missing item id": 4})
    assert items_of(checked, *ids, null_ids=[]) == (ids, {})


@pytest.mark.parametrize(
    "rounded", ["9.78040E+12", "9,7804E+12", "1.2345678901234568e+18", 2.0**60]
)
def test_rounded_ids_stop_the_job(checked, rounded):
    table = samples.frame([(1, rounded, 3), *((user, type(rounded)(5), 3) for user in range(99))])
    file = (table, "r.parquet") if isinstance(rounded, float) else (table.to_csv(index=False),)
    with pytest.raises(InputError, match=r"rounded id in '1, .*[Ee].*Export the ids again"):
        checked(*file)


def test_pandas_floats_in_a_days_file_and_in_every_side_table(job, tmp_path, capsys, caplog):
    def saved(name, table):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        table.to_csv(tmp_path / name, index=False)
        return tmp_path / name

    saved("days/1.csv", DATA[::2])
    saved("days/2.csv", DATA[1::2].astype(float))
    config = {
        "ratings": tmp_path / "days",
        "items": saved("titles.csv", pd.DataFrame({"item_id": [105.0], "title": "Five"})),
        "experts": saved(
            "picks.csv", pd.DataFrame({"expert": "a", "item": [105.0], "position": 1})
        ),
        "recommend.users": saved("users.csv", pd.DataFrame({"user_id": [3.0, 99.0]})),
        "recommend.deny_items": saved("deny.csv", pd.DataFrame({"item_id": [101, None, 102, 555]})),
        "recommend.n": 20,
        "recommend.similar": 19,
    }
    with caplog.at_level(logging.INFO, "prefspark"):
        lists = job(config | QUICK).lists()
    allowed, rated = set(range(100, 120)) - {101, 102}, set(DATA.query("user_id == 3")["item_id"])
    assert {user: set(items) for user, items in lists.items()} == {
        "3": set(map(str, allowed - rated)),
        "99": set(map(str, allowed)),
    }
    assert lists["99"][0] == "105"
    assert "deny.csv): 2 of its 3 item ids are in the ratings" in caplog.text
    run = StoredRun.open(str(tmp_path / "out"), None)
    show(run, user="99.0")
    show(run, item="105.0")
    shown = capsys.readouterr().out
    assert "User 99's list" in shown
    assert "Similar to Five" in shown


@pytest.fixture(scope="module")
def books(spark):
    return prefspark.train(prefspark.prepare(spark.createDataFrame(ISBNS)).preferences, QUICK)


@pytest.mark.parametrize(
    ("rule", "ids", "message"),
    [
        ("deny_items", [4001000], "'4001000' for '04001000'"),
        ("deny_items", ["0400102X", "0400101x"], "'0400101x' for '0400101X'"),
        ("allow_items", ["0400102X", "0400101X\xa0"], r"'0400101X\\xa0' for '0400101X'"),
        ("allow_items", ["SKU-1"], "matches nothing.*'SKU-1'.*'04001000'"),
        ("deny_items", ["9.78040E+12"], "rounded id"),
    ],
)
def test_a_rule_whose_ids_only_nearly_match_stops_the_job(spark, books, rule, ids, message):
    table = spark.createDataFrame(pd.DataFrame({"isbn": ids}))
    with pytest.raises(InputError, match=message):
        prefspark.recommend(books, **{rule: table})


def test_ids_that_really_differ_can_be_said_to(spark, books):
    table = spark.createDataFrame(pd.DataFrame({"isbn": ["0400101x"]}))
    config = {"recommend.deny_items.exact_ids": True, "recommend.n": 20}
    lists = prefspark.recommend(books, config=config, deny_items=table)
    assert lists.count() == 20 * 20 - len(ISBNS)


@pytest.mark.parametrize(
    ("key", "table", "step"),
    [
        ("items", DATA.assign(item_id=DATA["item_id"] + 50, title="a"), "prepare"),
        ("evaluate.test", DATA.eval("item_id = item_id + 50"), "evaluate"),
        ("evaluate.test", DATA.eval("user_id = user_id + 50"), "evaluate"),
    ],
    ids=["titles", "test items", "test users"],
)
def test_a_table_that_matches_nothing_stops_the_job(job, key, table, step):
    with pytest.raises(InputError, match=f"^{key} .* matches nothing"):
        job({"ratings": DATA, "evaluate.split": "files", key: table}, step)


def test_an_items_commonest_title_wins(job):
    rows = [(100, "?"), *[(100, "Mug")] * 2, *[(100, " ")] * 3, (101, "?"), (101, "Cup")]
    run = job({"ratings": DATA, "items": samples.frame(rows, ["item_id", "title"])}, "prepare")
    assert dict(run["titles"].values) == {100: "Mug", 101: "Cup"}


def test_a_saved_model_that_spells_ids_as_floats_scores_todays_ids(job):
    """It knows 100 by two spellings, and an item NULL. The settings store it as format 1 may."""
    table = DATA.astype({"item_id": float}).astype({"item_id": str})
    table = pd.concat([table, samples.frame([(0, "100", 5), (0, "NULL", 5), (1, "NULL", 5)])])
    config = {"ratings.path": table, "recommend.n": 30, "recommend.similar": 30}
    as_stored = {"ratings.exact_ids": True, "ratings.null_ids": [], "recommend.model": "pref_ease"}
    old = job(config | as_stored, run_id="old").lists()
    run = job(config | {"recommend.from_run": "old"}, "recommend")
    for user in set(old) - set(table.query("item_id in ('100.0', 'NULL')")["user_id"]):
        kept = (item for item in old[user] if item not in ("100.0", "NULL"))
        assert run.lists()[user] == [item.removesuffix(".0") for item in kept]
    assert set(run["similar_items"]["similar_item_id"]) == set(map(str, range(100, 120)))
