import json
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
import samples
from hypothesis import given
from hypothesis import strategies as st
from pyspark.mllib.evaluation import RankingMetrics
from scipy import stats
from scipy.sparse import csr_array

import prefspark
from prefspark import InputError
from prefspark.config.loading import read_settings
from prefspark.evaluation.metrics import LIST_METRICS, list_metrics
from prefspark.evaluation.splits import Fold, GivenN
from prefspark.models.base import positive
from prefspark.models.built_in import ALGORITHMS
from prefspark.models.popularity import Popularity

DATA = samples.planted(120, 60, 15)
ALL = {"evaluate.candidates": "all"}


def values(metrics, model, cutoff):
    rows = metrics[(metrics["model"] == model) & (metrics["cutoff"] == cutoff)]
    return rows.set_index("metric")["value"]


def metrics_of(listed, relevant, cutoff):
    wanted = csr_array(np.isin(np.arange(40), relevant)[None])
    found = list_metrics(np.array([listed]), wanted, [cutoff], np.arange(40.0))
    return dict(zip(LIST_METRICS, found[0, 0], strict=True))


def test_a_worked_list():
    assert metrics_of([9, 1, 8, 2, -1], [1, 2, 3], 5) == pytest.approx(
        {
            "precision": 2 / 5,
            "recall": 2 / 3,
            "ndcg": (1 / np.log2(3) + 1 / np.log2(5)) / (1 + 1 / np.log2(3) + 1 / 2),
            "map": (1 / 2 + 2 / 4) / 3,
            "mrr": 1 / 2,
            "hit_rate": 1,
            "novelty": (9 + 1 + 8 + 2) / 4,
        }
    )


def test_a_perfect_top_10_of_20_relevant_items_has_ndcg_1():
    assert metrics_of(range(10), range(20), 10)["ndcg"] == pytest.approx(1)


@given(st.integers(0, 2**32 - 1), st.integers(2, 7))
def test_every_rating_is_tested_in_exactly_one_fold(seed, folds):
    (history,) = samples.in_blocks(DATA).histories.collect()
    assert (sum(Fold(seed, folds, fold).masks(history)[1] for fold in range(folds)) == 1).all()


def test_given_n_keeps_n_ratings_of_each_test_user():
    ratings = samples.in_blocks(DATA)
    (history,) = GivenN(0, 120, 50, 20, 3).apply(ratings).histories.collect()
    given, tested = (np.diff(history[key].indptr) for key in ("ratings", "test"))
    whole = np.diff(samples.matrix(DATA).indptr)
    assert given[tested > 0].tolist() == [3] * 20
    assert ((given + tested == whole).sum(), (given == 0).sum()) == (70, 50)


def test_blocks_do_not_change_the_figures_and_a_model_ties_with_itself():
    models = {"a": samples.model("pref_item_knn"), "b": samples.model("pref_item_knn")}
    folds, options = (
        [Fold(0, 3, n) for n in range(3)],
        {"candidates": ("all", "long_tail"), "head_items": 9},
    )
    one, many = (
        samples.study(samples.in_blocks(DATA, n), folds, models, **options) for n in (1, 4)
    )
    pd.testing.assert_frame_equal(many[0], one[0])
    assert (one[1][["difference", "low", "high"]].abs() < 1e-7).all().all()
    assert (one[1]["p_value"] == 1).all()


def test_figures_agree_with_spark_and_scipy(job, spark):
    is_test = np.random.default_rng(0).random(len(DATA)) < 0.3
    names = ["pref_item_knn", "item_popularity"]
    run = job(
        {"ratings": DATA[~is_test], "evaluate.split": "files", "evaluate.test.rating": "stars",
         "evaluate.test.path": DATA[is_test].rename(columns={"rating": "stars"}),
         "evaluate.models": names, "evaluate.relevant": 4, "evaluate.write_lists": True} | ALL,
        "evaluate",
    )  # fmt: skip
    listed = run["evaluation_lists"].query("model == 'pref_item_knn'").sort_values("rank")
    lists = listed.groupby("user_id")["item_id"].agg(list)
    relevant = DATA[is_test].query("rating >= 4").groupby("user_id")["item_id"].agg(list)
    pairs = [(lists.get(user, []), items) for user, items in relevant.items()]
    peer, ours = (
        RankingMetrics(spark.sparkContext.parallelize(pairs)),
        values(run["metrics"], names[0], 10),
    )
    assert ours[["precision", "recall", "ndcg", "map"]].tolist() == pytest.approx(
        [peer.precisionAt(10), peer.recallAt(10), peer.ndcgAt(10), peer.meanAveragePrecisionAt(10)]
    )
    assert ours["coverage"] == listed.query("rank <= 10")["item_id"].nunique() / 60

    by_user = (
        run["user_metrics"]
        .query("cutoff == 10")
        .pivot(index="user_id", columns="model", values="ndcg")
    )
    expected = stats.ttest_rel(by_user[names[0]], by_user[names[1]])
    row = (
        run["comparisons"]
        .query("model == 'pref_item_knn' and metric == 'ndcg' and cutoff == 10")
        .iloc[0]
    )
    assert [row.p_value, row.low, row.high] == pytest.approx(
        [expected.pvalue, *expected.confidence_interval()]
    )


def test_lists_from_elsewhere_one_perfect_and_one_absent(spark):
    train, test, lists = (
        spark.createDataFrame(samples.frame(rows, ["user_id", "item_id", last]))
        for rows, last in (
            ([("a", 1, 5), ("b", 1, 5)], "rating"),
            ([("a", 2, 5), ("b", 3, 5)], "rating"),
            ([("a", 2, 1), ("a", 77, 2)], "rank"),
        )
    )
    result = prefspark.evaluate(train, {"evaluate.models": []}, test, {"theirs": lists})
    found = values(result.metrics.toPandas(), "theirs", 5)
    assert found[["recall", "ndcg", "precision"]].tolist() == [0.5, 0.5, 0.1]


def test_a_time_cut_is_global_and_comes_before_merging(job):
    rows = [
        ("a", 1, 1, "2015-01-01"),
        ("a", 2, 5, "2015-01-01"),
        ("c", 1, 5, "2015-06-01"),
        ("a", 1, 5, "2018-01-01"),
        ("b", 2, 5, "2018-01-01"),
        ("c", 2, 5, "2018-01-01"),
    ]
    table = samples.frame(rows, ["user_id", "item_id", "rating", "timestamp"])
    config = {
        "ratings": table,
        "evaluate.split": "time",
        "evaluate.models": ["item_popularity"] * 2,
    }
    run = job(config, "evaluate")
    assert run["comparisons"][["difference", "p_value"]].drop_duplicates().values.tolist() == [
        [0, 1]
    ]
    by_user = run["user_metrics"].query("cutoff == 5").set_index("user_id")
    # A's second rating of item 1 is no test: she had seen it. B has no past, and so no list.
    assert by_user[["history", "ndcg"]].T.to_dict("list") == {"b": [0, 0], "c": [1, 1]}


def test_users_with_no_history_are_measured_apart_beside_another_systems_lists(job):
    """Their lists are perfect for the five new users, and useless for the others."""
    table = samples.two_groups().assign(timestamp=1e9)
    later = [(u, u // 10 * 10 + (u + 7) % 10, 5, 2e9) for u in range(20)]
    later += [(u, 2, 5, 2e9) for u in range(100, 105)]
    theirs = [(u, 19 - u, 1) for u in range(20)] + [(u, 2, 1) for u in range(100, 105)]
    config = {
        "ratings": pd.concat([table, samples.frame(later, table.columns)]),
        "evaluate": {"split": "time", "cut": "2020-01-01", "models": "pref_item_knn", "cutoffs": 3},
        "evaluate.lists.theirs": samples.frame(theirs, ["user_id", "item_id", "rank"]),
    }
    run = job(config | ALL, "evaluate")
    recall = run["metrics"].query("metric == 'recall'").set_index(["candidates", "model"])
    assert recall[["value", "users"]].T.to_dict("list") == {
        ("all", "pref_item_knn"): [pytest.approx(1), 20],
        ("all", "theirs"): [0, 20],
        ("new_users", "pref_item_knn"): [pytest.approx(1), 5],  # All tie, so items 0, 1 and 2.
        ("new_users", "theirs"): [pytest.approx(1), 5],
    }
    page = (run.folder / "report.html").read_text()
    assert page.index("worse (p&lt;0.001)") < page.index("Users with no history, top 3")


def test_a_time_cut_past_the_calendar_is_explained(job):
    table = DATA.assign(timestamp=1_700_000_000_000)
    config = {
        "ratings.path": table,
        "ratings.timestamp_format": "seconds",
        "evaluate.split": "time",
    }
    with pytest.raises(InputError, match="no ratings before the cut at 55840-"):
        job(config, "evaluate")


def test_row_order_files_and_blocks_change_no_figure(job, tmp_path):
    (tmp_path / "seven").mkdir()
    shuffled = DATA.sample(frac=1, random_state=1)
    for number in range(7):
        shuffled[number::7].to_parquet(tmp_path / "seven" / f"{number}.parquet")
    config = {"evaluate.models": ["pref_item_knn"], "evaluate.folds": 2, "evaluate.head_items": 5}
    one = job({"ratings": DATA} | config, "evaluate")["metrics"]
    many = job({"ratings": tmp_path / "seven", "block_mb": 0.02} | config, "evaluate")["metrics"]
    assert set(one["candidates"]) == {"all", "long_tail"}
    pd.testing.assert_frame_equal(many.drop(columns="run_id"), one.drop(columns="run_id"))


@pytest.mark.slow
def test_jester_has_thousands_of_test_users_and_no_long_tail(job, data):
    config = {"ratings": data / "jester" / "ratings.parquet", "evaluate.models": "item_popularity"}
    run = job(config | {"evaluate.cutoffs": 25}, "evaluate")
    ndcg = run["metrics"].query("metric == 'ndcg'").iloc[0]
    assert ndcg["users"] > 10_000
    assert ndcg["value"] == pytest.approx(0.598, abs=0.01)
    assert "leaves none of the 100 items" in run.record["steps"]["evaluate"]["notes"][0]


def test_nothing_relevant_is_an_error(job):
    with pytest.raises(InputError, match=r"evaluate\.relevant"):
        job(
            {"ratings": DATA, "evaluate.relevant": 9, "evaluate.models": "item_popularity"},
            "evaluate",
        )


def test_tune_is_seeded_and_its_winner_runs(job, spark):
    config = {"tune.trials": 6, "tune.algorithms": ["user_knn", "popularity"]}
    joins = {"engine": "joins", "recommend.model": "pref_item_knn"}  # It cannot run the winner.
    run = job({"ratings": DATA} | config | joins, "tune")
    again = prefspark.tune(spark.createDataFrame(DATA.sample(frac=1, random_state=0)), config)
    pd.testing.assert_frame_equal(again.trials.toPandas(), run["trials"])
    best = run["trials"].nlargest(1, "ndcg").iloc[0]
    used = job(read_settings(run.folder / "tuned.toml", [])).record["steps"]["train"]
    assert (used["model"], used["definition"]["algorithm"]) == ("tuned", best["algorithm"])


def test_tune_searches_the_settings_that_a_new_algorithm_marks(spark, monkeypatch):
    @dataclass(frozen=True)
    class Damped(Popularity):
        damping: float = positive(10.0, tune=(1.0, 100.0))
        untuned: int = positive(3)

    config, ratings = {"tune": {"algorithms": "damped", "trials": 3}}, spark.createDataFrame(DATA)
    with pytest.raises(InputError, match="has 'damped', which is none of popularity"):
        prefspark.tune(ratings, config)
    monkeypatch.setitem(ALGORITHMS, "damped", Damped)
    trials = prefspark.tune(ratings, config).trials.orderBy("trial").collect()
    first, *others = (json.loads(row.settings) for row in trials)
    assert first == {"damping": 10.0}
    assert all(each.keys() == {"damping"} and 1 <= each["damping"] <= 100 for each in others)
    assert first not in others
