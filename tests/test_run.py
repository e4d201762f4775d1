"""The main job on Spark, from a ratings file to lists."""

import threading
import uuid

import literal
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import samples
from chispa import assert_df_equality

import prefspark
from prefspark import InputError
from prefspark.blocks.spark.placement import _partition_keys
from prefspark.config.loading import validated
from prefspark.spark.settings import FOR_EVERY_STEP, preferring
from prefspark.tables.bots import bot_limit
from prefspark.tables.columns import Input
from prefspark.tables.numbering import Numbers
from prefspark.tables.ratings import RatingsCheck

DATA = samples.planted(60, 40, 12)
KNN = {"recommend.model": "pref_item_knn"}


def test_the_papers_worked_example(spark):
    ratings = {"u": [1, 2, 3, 3, 3, 3, 3, 4, 5, 5], "v": [2, 2, 2, 3, 3, 3, 4, 4, 4, 5]}
    scores = {
        "u": [5, 15, 45, 45, 45, 45, 45, 75, 90, 90],
        "v": [15, 15, 15, 45, 45, 45, 75, 75, 75, 95],
    }
    rows = [(u, i, float(r), scores[u][i] / 100) for u in ratings for i, r in enumerate(ratings[u])]
    expected = spark.createDataFrame(rows, ["user_id", "item_id", "rating", "preference"])
    got = prefspark.prepare(expected.drop("preference")).preferences
    assert_df_equality(got, expected, ignore_row_order=True, ignore_nullable=True)


@pytest.mark.parametrize("engine", ["blocks", "joins"])
@pytest.mark.parametrize("source", ["generated", pytest.param("ml100k", marks=pytest.mark.slow)])
def test_item_knn_lists_of_both_engines_equal_a_literal_version(job, request, source, engine):
    table = request.getfixturevalue(source)
    run = job({"ratings": table, "engine": engine, "recommend.n": 25, "recommend.similar": 5} | KNN)
    ratings, ids = literal.dense(table), np.unique(table["item_id"])
    seen = ~np.isnan(ratings)
    expected = literal.top(literal.item_knn(literal.preferences(ratings), seen, 80), seen, 25)
    assert list(run.lists().values()) == [ids[row].tolist() for row in expected]
    similar = (
        run["similar_items"].sort_values("rank").groupby("item_id")["similar_item_id"].agg(list)
    )
    nearest = literal.top(literal.cosines(seen), np.eye(len(ids), dtype=bool), 5)
    assert similar.tolist() == [ids[row].tolist() for row in nearest]


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("pref_als", {"iterations": 2, "factors": 8}),
        ("pref_item_knn", {"neighbours": 7}),
        ("pref_user_knn", {}),
        ("pref_ease", {}),
        ("bpr_mf", {}),
        ("auto", {}),
    ],
)
def test_many_blocks_on_spark_give_the_lists_of_one_in_memory(job, name, settings):
    # Half of all ratings are one user's, which leaves some blocks empty.
    table = pd.concat([DATA, samples.frame((30.5, item, item % 5) for item in range(10, 900))])
    config = {
        "ratings": table,
        "block_mb": 0.07,
        "recommend.model": name,
        f"models.{name}": settings,
    }
    run = job(config | {"recommend.n": 5})
    assert len(run.record["steps"]["prepare"]["user_bounds"]) > 4
    expected = samples.lists(samples.model(name, **settings), samples.in_blocks(table), n=5)
    got = run["recommendations"].query(f"source == '{name}'")
    got["user_id"] = np.searchsorted(np.unique(table["user_id"]), got["user_id"])
    samples.assert_same_lists(got, expected.set_axis(got.columns[:4], axis=1), tolerance=1e-3)


def test_each_block_gets_a_task_of_its_own(spark):
    keys = _partition_keys(11)
    places = spark.sql(
        f"SELECT pmod(hash(explode), 11) FROM explode(array({str(keys)[1:-1]})) t(explode)"
    )
    assert [row[0] for row in places.collect()] == list(range(11))


def test_mllib_is_scored_like_any_model_and_survives_many_iterations(job):
    settings = {"factors": 2, "iterations": 35}
    run = job(
        {
            "ratings": samples.two_groups(),
            "recommend.model": "mllib_als",
            "models.mllib_als": settings,
        }
    )
    for user, items in run.lists().items():
        assert [item // 10 == user // 10 for item in items] == [True] * 3 + [False] * 7


def test_a_hundred_iterations_on_clicks(job):
    clicks = pd.concat([samples.two_groups()] * 2).drop(columns="rating")
    run = job({"ratings.path": clicks, "ratings.implicit": True, "models.pref_als.iterations": 100})
    assert set(run["preferences"]["preference"]) == {0.5}
    assert all(
        {item // 10 for item in items[:3]} == {user // 10} for user, items in run.lists().items()
    )


def test_short_lists_are_filled_by_popularity(job):
    rows = [(user, item, 3) for user in range(5) for item in range(10, 22 - user)]
    rows += [(8, 1, 5), (9, 1, 4), (9, 2, 4), (9, 3, 2)]
    run = job({"ratings": samples.frame(rows)} | KNN)
    own = run["recommendations"].query("user_id == 8").sort_values("rank")
    assert own["item_id"].tolist() == [2, 3, *range(10, 18)]
    assert own["rank"].tolist() == list(range(1, 11))
    assert own["source"].tolist() == ["pref_item_knn"] * 2 + ["item_popularity"] * 8
    assert run.lists()[0] == [1, 2, 3]


def test_users_who_have_rated_everything_get_no_rows_which_are_not_published(job, tmp_path):
    table = samples.frame((user, item, 3) for user in range(3) for item in range(4))
    with pytest.raises(InputError, match="kept but not published: its lists have no rows"):
        job({"ratings": table}, run_id="a")
    assert not (tmp_path / "out" / "CURRENT").exists()
    run = job({}, "publish", "a", force=True)
    assert len(run["recommendations"]) == run.record["steps"]["recommend"]["users"] == 0


@pytest.mark.parametrize("ids", [["007", "7", str(uuid.UUID(int=5)), "müller"], [2**40, -1, 0, 7]])
def test_ids_come_back_as_given(job, ids):
    rows = [(user, ids[(n + step) % 4], step) for n, user in enumerate(ids) for step in range(3)]
    assert job({"ratings": samples.frame(rows)}).lists() == {
        user: [ids[n - 1]] for n, user in enumerate(ids)
    }


@pytest.mark.parametrize("engine", ["blocks", "joins"])
def test_rules_apply_before_the_cut_and_to_the_fallback(job, engine):
    rules = {
        "recommend.users": pd.DataFrame({"user_id": [0, 1, 10, 99, 99]}),
        "recommend.allow_items": pd.DataFrame({"item_id": ["0", "7", "8", "9", "15", "555"]}),
        "recommend.deny_items": pd.DataFrame({"item_id": [9.0, None]}),
        "recommend.exclude": samples.frame([(1, 8), (99, 0)], ["user_id", "item_id"]),
    }
    lists = job({"ratings": samples.two_groups(), "engine": engine} | rules | KNN).lists()
    assert {user: sorted(items) for user, items in lists.items()} == {
        0: [7, 8, 15], 1: [0, 15], 10: [0, 7, 8], 99: [7, 8, 15]
    }  # fmt: skip


def test_new_users_get_their_topics_consensus_then_popularity(job):
    picks = [("a", "x", 500, 1), ("a", "x", 3, 2), ("b", "x", 12, 1), ("books", "x", "DS1", 1)]
    config = {
        "ratings": samples.two_groups(),
        "experts": samples.frame(picks, ["topic", "expert", "item_id", "position"]).astype(
            {"item_id": str}
        ),
        "recommend.users": samples.frame([(0, "a"), (98, None), (99, "a")], ["user_id", "topic"]),
        "recommend.fallback_topic": "b",
        "recommend.n": 5,
    }
    run = job(config | KNN)
    sources = run["recommendations"].sort_values("rank").groupby("user_id")["source"].agg(list)
    assert (run.lists()[0][3:], run.lists()[98], run.lists()[99]) == (
        [500, 10],
        [12, 0, 1, 2, 3],
        [500, 3, 0, 1, 2],
    )
    assert sources[0] == ["pref_item_knn"] * 3 + ["consensus", "item_popularity"]


def test_a_saved_model_scores_new_ratings_without_training(job):
    first = job({"ratings": DATA, "recommend.similar": 3}, run_id="first")
    copy = DATA.query("user_id == 5").assign(user_id="new").astype(str)
    stranger = samples.frame([("odd", "4040", "5"), ("odd", "007", "5"), ("odd", "abc", "1")])
    config = {"ratings": pd.concat([copy, stranger]), "recommend.from_run": "first"}
    second = job(config | {"recommend.reasons": 2}, "recommend", "second")
    assert second.lists()["new"] == first.lists()[5]
    assert len(second.lists()["odd"]) == 10
    assert not (second.folder / "model").exists()
    because = second["reasons"].dropna().query("user_id == 'new'")["because_item_id"]
    assert len(because) == 10 * 2
    assert set(because) <= set(copy["item_id"].astype(int))


def test_the_python_steps_give_the_jobs_lists_and_leave_the_session_as_it_was(job, spark):
    before = dict(spark.conf.getAll)
    preferences = prefspark.prepare(
        spark.createDataFrame(DATA.sample(frac=1, random_state=0))
    ).preferences
    model = prefspark.train(preferences)
    lists = prefspark.recommend(model, config={"recommend.n": 10}).toPandas()
    assert dict(spark.conf.getAll) == before
    expected = job({"ratings": DATA})["recommendations"]
    pd.testing.assert_frame_equal(
        *(t.sort_values(["user_id", "rank"], ignore_index=True) for t in (lists, expected))
    )
    assert model.similar_items.count() == 40 * 10
    assert prefspark.reasons(model, preferences.where("user_id = 3")).count() == 10 * 4


def test_every_spark_job_of_a_call_is_in_the_callers_group(spark):
    preferences = prefspark.prepare(spark.createDataFrame(DATA)).preferences.select("*")
    context = spark.sparkContext
    outside = set(context.statusTracker().getJobIdsForGroup(None))
    context.setJobGroup("mine", "")
    try:
        prefspark.train(preferences)
    finally:
        context.setLocalProperty("spark.jobGroup.id", None)
    assert context.statusTracker().getJobIdsForGroup("mine")
    assert set(context.statusTracker().getJobIdsForGroup(None)) <= outside


def test_a_wrong_call_from_python_is_named(spark):
    with pytest.raises(InputError, match="Unknown job 'show'"):
        prefspark.run(spark, {"output": "out"}, "show")
    with pytest.raises(InputError, match=r"the table that consensus\(\) makes"):
        prefspark.recommend(None, consensus=spark.range(1))
    for function in (prefspark.prepare, prefspark.train, prefspark.evaluate, prefspark.consensus):
        with pytest.raises(InputError, match="must be a Spark DataFrame, not a pandas DataFrame"):
            function(DATA)


def test_what_is_checked_is_what_is_used(job, tmp_path, monkeypatch):
    """The file is rewritten, in place and at the same size, after the first query on it."""
    path, start = tmp_path / "ratings.parquet", RatingsCheck.__init__
    options = {"compression": None, "use_dictionary": False, "write_statistics": False}
    table = pa.Table.from_pandas(DATA)
    pq.write_table(table, path, **options)

    def rewrite_after(check, *arguments):
        start(check, *arguments)
        ratings = np.where(np.arange(len(DATA)) < 3, np.nan, DATA["rating"])
        pq.write_table(table.set_column(2, "rating", pa.array(ratings)), path, **options)

    monkeypatch.setattr(RatingsCheck, "__init__", rewrite_after)
    run = job({"ratings": path}, "prepare")
    assert (run["preferences"]["rating"].count(), len(run["rejected"])) == (len(DATA) - 3, 3)
    assert run.record["rows"] == {"preferences": len(DATA) - 3, "rejected": 3}
    assert run.record["steps"]["prepare"]["duplicates_merged"] == 0


def test_a_large_table_with_no_usable_row_is_explained(spark):
    table = spark.range(300_000).selectExpr("id AS user_id", "id AS item_id", "'x' || id AS rating")
    with pytest.raises(InputError, match=r"300,000 of 300,000 .* unreadable rating"):
        prefspark.prepare(table)


def test_a_call_keeps_its_time_zone_when_another_on_the_session_ends(spark):
    java_zone = spark._jvm.java.util.TimeZone
    usual, has_started, may_end = java_zone.getDefault(), threading.Event(), threading.Event()

    def other_call():
        with preferring(spark, FOR_EVERY_STEP):
            has_started.set()
            may_end.wait(60)

    rows = [(1, 1, 5, "2023-12-31 22:00"), (1, 2, 5, "2024-01-01 02:00")]
    table = spark.createDataFrame(samples.frame(rows, [*DATA.columns]))
    other, before = threading.Thread(target=other_call), dict(spark.conf.getAll)
    java_zone.setDefault(java_zone.getTimeZone("America/New_York"))
    try:
        other.start()
        has_started.wait(60)
        with preferring(spark, FOR_EVERY_STEP):
            may_end.set()
            other.join()
            settings = validated({"ratings": {"until": "2024-01-01"}}).ratings
            check = RatingsCheck(Input("ratings", settings, (), table), settings)
            assert [row.item_id for row in check.usable_rows().collect()] == [1]
    finally:
        java_zone.setDefault(usual)
    assert dict(spark.conf.getAll) == before


@pytest.mark.parametrize("engine", ["blocks", "joins"])
def test_a_bot_is_named_gets_a_list_and_changes_nobody_elses(job, engine):
    bot = samples.frame((999, item, 5) for item in (*range(0, 40, 2), *range(100, 26_000)))
    config = KNN | {"engine": engine, "recommend.similar": 3}
    without = job({"ratings": DATA} | config)
    run = job({"ratings": pd.concat([DATA, bot])} | config)
    lists = run.lists()
    assert [item % 2 for item in lists.pop(999)] == [1] * 10
    assert lists == without.lists()
    assert set(map(tuple, run["similar_items"].values)) == set(
        map(tuple, without["similar_items"].values)
    )
    assert len(run["preferences"]) == len(DATA) + len(bot)
    assert "user 999 (25,920 items)" in (run.folder / "report.html").read_text()


@pytest.mark.parametrize(
    ("users", "ratings", "most"),
    [(30_000, 80_000, 20_000), (162_541, 25_000_095, 32_202), (10, 500_000, 90_000)],
    ids=["a keen person", "MovieLens 25M", "a few firms"],
)
def test_ordinary_data_has_no_bots(users, ratings, most):
    assert bot_limit(Numbers("user", None, users, ratings, most), None) is None


def test_the_report_samples_wanted_users_from_any_block(job):
    wanted = pd.DataFrame({"user_id": [57, 58, 59]})
    config = {"ratings": DATA, "block_mb": 0.01, "recommend.users": wanted, "recommend.samples": 2}
    run = job(config | KNN)
    shown = run.record["steps"]["recommend"]["report"]["samples"]
    assert run.record["steps"]["prepare"]["user_bounds"][1] < 57
    assert {user: [int(row["item"]) for row in rows] for user, rows in shown.items()} == {
        str(user): run.lists()[user] for user in (57, 58)
    }


def test_a_refusal_inside_a_task_is_one_message(job, tmp_path):
    with pytest.raises(InputError, match=r"^SLIM on 40 items needs about"):
        job({"ratings": DATA, "recommend.model": "bpr_slim", "task_mb": 0.001})
    assert not (tmp_path / "out" / "CURRENT").exists()
