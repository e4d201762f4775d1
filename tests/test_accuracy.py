"""Accuracy on public data, without a JVM."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import samples

from prefspark.config.loading import read_settings, validated
from prefspark.config.recommenders import recommender
from prefspark.demo.sample import CATALOGUE
from prefspark.evaluation.splits import Fold, GivenN

PAPER = validated(read_settings(Path(__file__).parents[1] / "conf" / "paper.toml", []))
# ATOP and NDCG@25 on all items, then on the long tail, from an independent dense implementation.
CHECKS = {
    "item_popularity": (0.890, 0.169, 0.855, 0.071),
    "user_knn": (0.791, 0.011, 0.753, 0.004),
    "nonnormalized_user_knn": (0.783, 0.194, 0.763, 0.115),
    "pref_user_knn": (0.927, 0.293, 0.904, 0.194),
    "item_knn": (0.812, 0.107, 0.775, 0.083),
    "nonnormalized_item_knn": (0.740, 0.143, 0.753, 0.123),
    "pref_item_knn": (0.925, 0.280, 0.901, 0.186),
    "pure_svd": (0.892, 0.291, 0.885, 0.245),
    "pref_pure_svd": (0.881, 0.294, 0.882, 0.254),
    "wrmf": (0.943, 0.310, 0.926, 0.231),
}
# The same four as Lee et al. print them.
PRINTED = {
    "svd": (0.752, 0.102, 0.727, 0.074),
    "svdpp": (0.803, 0.124, 0.750, 0.087),
    "bpr_slim": (0.915, 0.238, 0.889, 0.166),
    "bpr_mf": (0.942, 0.282, 0.924, 0.193),
}
FOLDS = [Fold(0, 5, fold) for fold in range(5)]


def ndcg(table, names, splits=FOLDS[:1]):
    models = {name: samples.model(name) for name in names}
    metrics, _ = samples.study(samples.in_blocks(table), splits, models, with_atop=False)
    return metrics.query("metric == 'ndcg'").set_index("model")["value"]


@pytest.fixture(scope="module")
def paper_table(ml100k):
    models = {name: recommender(name, PAPER) for name in PAPER.evaluate.models}
    metrics, _ = samples.study(
        samples.in_blocks(ml100k), FOLDS, models, candidates=("all", "long_tail")
    )
    return metrics.query("metric in ('atop', 'ndcg')").set_index(["model", "candidates", "metric"])


@pytest.mark.parametrize("name", CHECKS | PRINTED)
def test_the_table_of_lee_et_al(paper_table, name):
    expected, tolerance = (CHECKS[name], 0.012) if name in CHECKS else (PRINTED[name], 0.03)
    np.testing.assert_allclose(
        paper_table.sort_index().loc[name, "value"], expected, atol=tolerance
    )


def test_decoupled_misses_the_paper_because_a_plain_mean_favours_lone_raters(ml100k):
    lists = samples.lists(recommender("decoupled", PAPER), samples.in_blocks(ml100k), n=25)
    raters = ml100k["item_id"].value_counts().sort_index().to_numpy()
    assert (raters[lists["item"]] <= 5).mean() > 0.85


def test_short_histories_favour_user_knn_over_popularity(ml100k):
    models = {name: recommender(name, PAPER) for name in ("item_popularity", "pref_user_knn")}
    splits = [GivenN(0, 943, 500, 200, 5, fold) for fold in range(3)]
    metrics, _ = samples.study(samples.in_blocks(ml100k), splits, models, candidates=("long_tail",))
    np.testing.assert_allclose(
        metrics.query("metric == 'ndcg'")["value"], [0.105, 0.226], atol=0.025
    )


@pytest.mark.slow
def test_defaults_on_movielens(ml100k, data):
    small = ndcg(ml100k, ["pref_als", "auto"], FOLDS)
    assert small["pref_als"] >= 0.345
    assert small["auto"] >= 0.39
    assert ndcg(pd.read_parquet(data / "ml-1m" / "ratings.parquet"), ["pref_als"]).item() >= 0.32


def test_the_default_model_beats_popularity_on_the_demo():
    scores = ndcg(next(CATALOGUE.ratings()).to_pandas(), ["pref_als", "item_popularity"])
    assert scores["pref_als"] > scores["item_popularity"]


@pytest.mark.parametrize(
    ("file", "options"),
    [
        ("ml-latest-small/ratings.csv", {"header": 0}),
        ("movietweetings-100k/ratings.dat", {"sep": "::", "engine": "python"}),
        ("jester/ratings.parquet", None),
    ],
)
def test_the_default_model_beats_popularity(data, file, options):
    names = ["user_id", "item_id", "rating", "timestamp"]
    table = (
        pd.read_csv(data / file, names=names, **options)
        if options
        else pd.read_parquet(data / file)
    )
    scores = ndcg(table, ["pref_als", "item_popularity"])
    assert scores["pref_als"] > scores["item_popularity"]
