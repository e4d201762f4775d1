"""What every model must do. A new row in `built_in.MODELS` is tested here without more code."""

import numpy as np
import pandas as pd
import pytest
import samples

from prefspark.evaluation.splits import Fold
from prefspark.kernels.parallel import threads
from prefspark.models.base import Context
from prefspark.models.built_in import MODELS
from prefspark.models.ranking import reason_rows
from prefspark.models.ratings import only_users

MODELS_IN_MEMORY = {name: samples.model(name) for name in [*MODELS, "auto"]} | {
    f"{name}, rated": samples.model(name, neighbourhood="rated", neighbours=5)
    for name, row in MODELS.items()
    if "knn" in row["algorithm"]
}
del MODELS_IN_MEMORY["mllib_als"]  # It needs Spark, and test_run.py has it.
DATA = samples.planted(150, 60, 15)
DEGENERATE = {
    "one user": [(1, item, item) for item in range(5)],
    "one item": [(user, 1, user) for user in range(5)],
    "one rating": [(1, 1, 3)],
    "equal ratings": [(user, (user + step) % 6, 4) for user in range(6) for step in range(3)],
    "zeros": [(user, (user + step) % 6, 0) for user in range(6) for step in range(3)],
    "seen only": [(user, (user + step) % 6, np.nan) for user in range(6) for step in range(3)],
}


@pytest.fixture(params=MODELS_IN_MEMORY)
def model(request):
    return MODELS_IN_MEMORY[request.param]


def assert_valid(lists, table):
    seen = set(zip(*samples.matrix(table).tocoo().coords, strict=True))
    assert not seen & set(zip(lists["user"], lists["item"], strict=True))
    assert not lists.duplicated(["user", "item"]).any()
    assert np.isfinite(lists["score"]).all()
    ordered = lists.sort_values(["user", "score", "item"], ascending=[True, False, True])
    assert (ordered.groupby("user").cumcount() + 1 == ordered["rank"]).all()


def test_lists_are_full_ordered_and_unseen(model):
    lists = samples.lists(model, samples.in_blocks(DATA))
    assert_valid(lists, DATA)
    assert len(lists) == 150 * 10


def test_a_user_who_rated_almost_everything_gets_the_rest(model):
    greedy = samples.frame((999, item, item % 3) for item in range(57))
    lists = samples.lists(model, samples.in_blocks(pd.concat([DATA, greedy])))
    assert sorted(lists.query("user == 150")["item"]) == [57, 58, 59]


@pytest.mark.parametrize("case", DEGENERATE)
def test_degenerate_ratings_give_valid_lists(model, case):
    table = samples.frame(DEGENERATE[case])
    ratings = samples.in_blocks(table)
    assert_valid(samples.lists(model, ratings), table)
    assert np.isfinite(samples.all_scores(model, ratings)).all()


def test_many_blocks_give_the_lists_of_one(model):
    one, many = (samples.lists(model, samples.in_blocks(DATA, count)) for count in (1, 5))
    samples.assert_same_lists(many, one, tolerance=1e-3)


def test_a_loaded_model_scores_single_users_as_it_scores_them_together(model):
    ratings = samples.in_blocks(DATA)
    (history,) = ratings.histories.collect()
    loaded = model.load(model.fit(ratings, Context()).collect())
    together = loaded(history).scores(np.arange(150))
    for row in (3, 77, 3):
        (alone,) = loaded(only_users(history, np.array([row]))).scores(np.arange(1))
        np.testing.assert_allclose(alone, together[row], rtol=1e-3, atol=1e-4)


def test_threads_change_nothing(model):
    table = samples.planted(700, 50, 8)
    alone, token = samples.lists(model, samples.in_blocks(table)), threads.set(3)
    together = samples.lists(model, samples.in_blocks(table))
    threads.reset(token)
    pd.testing.assert_frame_equal(together, alone, check_exact=True)


def test_test_ratings_do_not_reach_the_model(model):
    split, ratings = Fold(0, 5), samples.in_blocks(DATA)
    is_test = split.masks(ratings.histories.collect()[0])[1]
    changed = DATA.sort_values(["user_id", "item_id"])
    changed["rating"] = np.where(is_test, 6 - changed["rating"], changed["rating"])
    before, after = (
        samples.lists(model, split.apply(samples.in_blocks(t))) for t in (DATA, changed)
    )
    pd.testing.assert_frame_equal(after, before, check_exact=True)


def test_known_ratings_under_a_new_number_get_the_same_list(model):
    ratings = samples.in_blocks(DATA)
    parts = model.fit(ratings, Context()).collect()
    reversed_users = samples.in_blocks(DATA.assign(user_id=-DATA["user_id"]))
    again = samples.lists(model, reversed_users, parts=parts)
    again["user"] = 149 - again["user"]
    samples.assert_same_lists(again, samples.lists(model, ratings, parts=parts))


@pytest.mark.parametrize(
    "name", [name for name in MODELS_IN_MEMORY if name.startswith(("pref_", "decoupled", "wrmf"))]
)
def test_the_contributions_of_rated_items_add_up_to_the_score(name):
    (ranked,) = samples.ranked(MODELS_IN_MEMORY[name], samples.in_blocks(DATA), n=5)
    for row in range(0, 150, 15):
        shares = ranked.scorer.contributions(row, ranked.items[row])
        np.testing.assert_allclose(shares.sum(axis=0), ranked.scores[row], rtol=1e-3)


def test_reasons_name_the_rated_items_that_add_most(model):
    (ranked,) = samples.ranked(model, samples.in_blocks(samples.planted(30, 25, 8)), n=3)
    reasons = reason_rows(ranked, 2).to_pandas()
    assert reasons["because_item"].isna().sum() == 30 * 3
    for (user, item), named in reasons.dropna().groupby(["user", "item"]):
        shares = ranked.scorer.contributions(user, np.array([item]))[:, 0]
        by_item = dict(zip(ranked.ratings[[user]].indices, shares, strict=True))
        largest = pytest.approx(sorted(shares, reverse=True)[: len(named)], rel=1e-3, abs=1e-6)
        assert [by_item[each] for each in named["because_item"]] == largest
        assert named["contribution"].tolist() == largest
