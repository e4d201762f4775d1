"""Test data, and models run on it in memory, without a JVM."""

import json
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from prefspark.blocks.collection import LocalBlocks
from prefspark.blocks.layout import Layout
from prefspark.config.loading import validated
from prefspark.config.recommenders import recommender
from prefspark.demo.catalogue import Catalogue
from prefspark.evaluation.measuring import Protocol, lowest_relevant
from prefspark.evaluation.running import run_study
from prefspark.evaluation.summary import Study, summarise
from prefspark.kernels.borda import rescore
from prefspark.models.base import Context
from prefspark.models.ranking import list_rows, rank_users
from prefspark.models.ratings import Ratings


class Stored:
    """A run's folder, read as a user would."""

    def __init__(self, folder):
        self.folder = Path(str(folder).removeprefix("file:"))

    def __getitem__(self, table):
        return pd.read_parquet(self.folder / table)

    @property
    def record(self):
        return json.loads((self.folder / "run.json").read_text())

    def lists(self):
        rows = self["recommendations"].sort_values(["user_id", "rank"])
        return rows.groupby("user_id")["item_id"].agg(list).to_dict()


def frame(rows, columns=("user_id", "item_id", "rating")):
    return pd.DataFrame(rows, columns=list(columns))


def planted(users=60, items=40, each=12, seed=0):
    return next(Catalogue(users, items, each, tastes=4, seed=seed).ratings()).to_pandas()


def two_groups():
    """Users 0-9 rate items 0-9 only, and users 10-19 items 10-19. Each lacks three."""
    return frame(
        (10 * group + user, 10 * group + (user + step) % 10, 1 + (user * step) % 5)
        for group in range(2)
        for user in range(10)
        for step in range(7)
    )


def matrix(table):
    where = [pd.factorize(table[name], sort=True)[0].astype("i") for name in ("user_id", "item_id")]
    return csr_array((table["rating"].to_numpy("f"), where))


def in_blocks(table, count=1):
    """Ratings in `count` blocks. With several, the second is empty on both sides."""
    whole = matrix(table)

    def bounds(size):
        cuts = np.linspace(0, size, count).astype(int).tolist() if count > 1 else [0, size]
        return tuple(sorted(cuts + cuts[1:2] * (count > 1)))

    layout = Layout(*map(bounds, whole.shape), whole.nnz)
    histories = (
        {"first": a, "ratings": whole[a:b], "preferences": rescore(whole[a:b], 1.0, 0.5)}
        for a, b in pairwise(layout.user_bounds)
    )
    return Ratings(LocalBlocks.of(histories), layout)


def model(name, **settings):
    return recommender(name, validated({"models": {name: settings}}))


def ranked(recommender, ratings, n=10, parts=None, seed=0):
    parts = parts or recommender.fit(ratings, Context(seed)).collect()
    loaded = recommender.load(parts)
    return [
        batch
        for each in ratings.histories.collect()
        for batch in rank_users(
            loaded, each, np.arange(each["ratings"].shape[0]), n, each["ratings"]
        )
    ]


def lists(recommender, ratings, n=10, **options):
    """user, item, rank and score, where users and items are numbered in the order of their ids."""
    blocks = ranked(recommender, ratings, n, **options)
    return pd.concat([list_rows(each).to_pandas() for each in blocks], ignore_index=True)


def all_scores(recommender, ratings):
    (history,) = ratings.histories.collect()
    scorer = recommender.load(recommender.fit(ratings, Context()).collect())(history)
    return scorer.scores(np.arange(ratings.layout.users))


def study(ratings, splits, models, seed=0, **protocol):
    """The `metrics` and `comparisons` tables for a dict of models."""
    settings = {"relevant": lowest_relevant(ratings), "cutoffs": (25,)} | protocol
    plan = Study(splits, list(models), Protocol(**settings))
    results = run_study(ratings, splits, list(models.values()), plan.protocol, Context(seed))
    return [pd.DataFrame(rows) for rows in summarise(plan, results)]


def assert_same_lists(got, expected, tolerance=1e-4):
    """The same scores rank by rank, and the same items wherever scores are not within rounding."""
    user, item = got.columns[:2]
    got, expected = (
        each.sort_values([user, "rank"], ignore_index=True) for each in (got, expected)
    )
    assert got[[user, "rank"]].values.tolist() == expected[[user, "rank"]].values.tolist()
    np.testing.assert_allclose(got["score"], expected["score"], rtol=tolerance, atol=tolerance / 10)
    by_user = expected.groupby(user)["score"]
    gap = np.fmin(by_user.diff().abs(), by_user.diff(-1).abs().fillna(0))
    is_clear = gap > 2 * tolerance * (expected["score"].abs() + 0.1)
    assert (got[item] == expected[item])[is_clear].all()
