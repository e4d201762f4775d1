"""Models against their formulas written out literally, and against `implicit`."""

import re

import literal
import numpy as np
import pandas as pd
import pytest
import samples
from scipy.sparse import csr_matrix

from prefspark.auto.model import WEIGHED
from prefspark.blocks.collection import LocalBlocks
from prefspark.blocks.layout import Layout
from prefspark.blocks.matrix import Matrix
from prefspark.errors import InputError
from prefspark.models.als import Als
from prefspark.models.base import Context
from prefspark.models.ranking import reason_rows

DATA = samples.planted(70, 45, 12)
FEW = samples.two_groups()  # Too few users for `auto` to search, so it keeps its first guess.
RATINGS = literal.dense(DATA)
SEEN, PREFERENCES = ~np.isnan(RATINGS), literal.preferences(RATINGS)


def assert_scores(model, expected, tolerance=1e-5):
    got = samples.all_scores(model, samples.in_blocks(DATA))
    np.testing.assert_allclose(got[~SEEN], expected[~SEEN], atol=tolerance)


@pytest.mark.parametrize("shrinkage", [0.0, 3.0])
@pytest.mark.parametrize("neighbourhood", ["fixed", "rated"])
@pytest.mark.parametrize(
    ("name", "on_residuals", "normalize"),
    [
        ("item_knn", True, True),
        ("user_knn", True, True),
        ("nonnormalized_item_knn", True, False),
        ("nonnormalized_user_knn", True, False),
        ("pref_item_knn", False, False),
        ("pref_user_knn", False, False),
        ("decoupled", False, True),
    ],
)
def test_knn(name, on_residuals, normalize, neighbourhood, shrinkage):
    base = literal.baseline(RATINGS) * on_residuals
    signals = np.nan_to_num(RATINGS - base) if on_residuals else PREFERENCES
    turn = (lambda array: array) if "item" in name else np.transpose
    sums = literal.item_knn(turn(signals), turn(SEEN), 6, neighbourhood, normalize, shrinkage)
    model = samples.model(name, neighbours=6, neighbourhood=neighbourhood, shrinkage=shrinkage)
    assert_scores(model, base + turn(sums))


def test_popularity():
    assert_scores(samples.model("item_popularity"), np.tile(SEEN.sum(0), (len(SEEN), 1)))


def test_pure_svd():
    vectors = np.linalg.svd(PREFERENCES)[2][:5].T
    assert_scores(
        samples.model("pref_pure_svd", factors=5), PREFERENCES @ vectors @ vectors.T, 1e-4
    )


@pytest.mark.parametrize("max_items", [45, 20])
def test_ease(max_items):
    covered = np.argsort(-SEEN.sum(0), kind="stable")[:max_items]
    signals, expected = PREFERENCES[:, covered], np.zeros(SEEN.shape)
    inverse = np.linalg.inv(signals.T @ signals + 4 * np.eye(max_items))
    expected[:, covered] = signals @ (np.eye(max_items) - inverse / np.diag(inverse))
    assert_scores(samples.model("pref_ease", regularization=4.0, max_items=max_items), expected)


def test_ease_says_what_it_covers_past_the_budget():
    (part,) = (
        samples.model("pref_ease").fit(samples.in_blocks(DATA), Context(task_mb=0.004)).collect()
    )
    assert part["weights"].shape == (22, 22)
    assert "22 most-rated of 45 items" in part["note"]["text"]


@pytest.mark.parametrize("name", ["svd", "svdpp"])
def test_gradient_descent_recovers_a_planted_low_rank_matrix(name):
    random = np.random.default_rng(0)
    truth = 3 + random.normal(size=(80, 2)) @ random.normal(size=(2, 60)) * 0.7
    seen = random.random(truth.shape) < 0.5
    table = samples.frame(zip(*np.nonzero(seen), truth[seen], strict=True))
    model = samples.model(name, factors=4, rate=0.01, epochs=100)
    errors = (samples.all_scores(model, samples.in_blocks(table)) - truth)[~seen]
    assert errors.std() < 0.15 * truth.std()


@pytest.mark.parametrize(
    "name", ["pref_als", "pref_item_knn", "pref_ease", "bpr_mf", "bpr_slim", "auto"]
)
def test_planted_groups_are_recommended_within_the_group(name):
    lists = samples.lists(samples.model(name), samples.in_blocks(samples.two_groups()), n=3)
    assert len(lists) == 60
    assert (lists["user"] // 10 == lists["item"] // 10).all()


def test_an_obscure_item_with_one_top_rating_heads_no_list():
    table = pd.concat([DATA, samples.frame([(0, 999, 5)])])
    lists = samples.lists(samples.model("pref_als"), samples.in_blocks(table), n=1)
    assert len(lists) == 70
    assert 45 not in set(lists["item"])


@pytest.mark.parametrize(
    ("name", "settings"),
    [("svd", {}), ("bpr_mf", {}), ("bpr_slim", {}), ("item_knn", {"neighbourhood": "rated"})],
)
def test_one_task_models_refuse_what_would_not_fit(name, settings):
    with pytest.raises(InputError, match=r"needs about .* MB in one task.*pref_als"):
        samples.model(name, **settings).fit(samples.in_blocks(DATA), Context(task_mb=0.01))


def test_users_and_items_that_occur_only_in_a_test_leave_the_penalty_of_als_alone():
    def penalty(users, items):
        signals = samples.matrix(DATA)
        signals.resize((users, items))
        rows = LocalBlocks.of([{"matrix": signals}])
        matrix = Matrix(rows, Layout((0, users), (0, items), signals.nnz))
        return Als(iterations=1).fit(matrix, Context()).collect()[0]["penalty"]

    assert penalty(700, 450) == pytest.approx(penalty(70, 45), rel=1e-4)


def test_als_refuses_a_negative_signal():
    with pytest.raises(InputError, match="never negative"):
        samples.model("pref_als", signal="residual").fit(samples.in_blocks(DATA), Context())


@pytest.mark.parametrize(("source", "penalty"), [("generated", 15.0), ("ml100k", 40.0)])
def test_als_reaches_the_objective_of_implicit(request, source, penalty):
    from implicit.als import AlternatingLeastSquares
    from threadpoolctl import threadpool_limits

    table = request.getfixturevalue(source)
    ratings = literal.dense(table)
    seen, signals = ~np.isnan(ratings), literal.preferences(ratings)
    model = samples.model("pref_als", regularization=penalty)
    (ranked,) = samples.ranked(model, samples.in_blocks(table))
    with threadpool_limits(1, "blas"):
        peer = AlternatingLeastSquares(64, penalty, iterations=15, random_state=0)
        peer.fit(csr_matrix(seen * (1 + 8 * signals)), show_progress=False)
    ours, theirs = (
        literal.als_objective(*factors, signals, seen, 8, penalty)
        for factors in (
            (ranked.scorer.users, ranked.scorer.items.rows),
            (peer.user_factors, peer.item_factors),
        )
    )
    assert ours == pytest.approx(theirs, rel=0.005)


@pytest.mark.parametrize("name", ["pref_item_knn", "pref_ease"])
def test_reasons_are_the_largest_terms_of_the_formula(name):
    """Each rated item's term is its preference times its weight for the listed item."""
    if name == "pref_ease":
        inverse = np.linalg.inv(PREFERENCES.T @ PREFERENCES + 4 * np.eye(45))
        weights, settings = np.eye(45) - inverse / np.diag(inverse), {"regularization": 4.0}
    else:
        weights, settings = literal.cosines(SEEN), {"neighbours": 45}
    (ranked,) = samples.ranked(samples.model(name, **settings), samples.in_blocks(DATA), n=3)
    for (user, item), rows in reason_rows(ranked, 2).to_pandas().groupby(["user", "item"]):
        terms, named = PREFERENCES[user] * weights[:, item], rows.dropna()
        largest = np.sort(terms[terms > 1e-7])[::-1][:2]
        expected = [*largest, terms.sum() - largest.sum()]
        np.testing.assert_allclose(rows["contribution"], expected, atol=1e-5)
        np.testing.assert_allclose(terms[named["because_item"].astype(int)], largest, atol=1e-5)


def test_autos_scores_and_contributions_are_its_members_scaled_weighed_and_tilted():
    ratings, weights = samples.in_blocks(DATA), np.array([0.5, 0.75, 1, 0.35, 1.5, 0.2, 0.6], "f")
    (history,) = ratings.histories.collect()
    parts = {name: each.fit(ratings, Context()).collect() for name, each in WEIGHED.items()}
    *members, predictor = (WEIGHED[name].load(own)(history) for name, own in parts.items())
    part = {"weights": np.tile(weights, (4, 1)), "scale": np.array([3.5, 1.1])}
    part["members"] = {name: {"000000": own} for name, (own,) in parts.items()}
    blend, items = samples.model("auto").load([part])(history), np.arange(45)
    for user in range(0, 70, 9):
        scores = [each.scores(np.array([user]))[0] for each in members]
        scales = weights[:-1] / np.sqrt(np.mean(np.square(scores), axis=1))
        tilt = np.exp(weights[-1] * (predictor.scores(np.array([user]))[0] - 3.5) / 1.1)
        total = blend.scores(np.array([user]))[0]
        np.testing.assert_allclose(total, scales @ scores * tilt, atol=1e-4)
        terms = sum(
            s * m.contributions(user, items) for s, m in zip(scales, members[:-1], strict=False)
        )
        np.testing.assert_allclose(blend.contributions(user, items), terms * tilt, atol=1e-4)
        # Popularity, the last member, is all that no rated item explains.
        rest = total - blend.contributions(user, items).sum(axis=0)
        expected = scales[-1] * SEEN.sum(axis=0) * tilt
        np.testing.assert_allclose(rest[~SEEN[user]], expected[~SEEN[user]], atol=1e-3)


@pytest.mark.parametrize(
    ("table", "task_mb", "is_tilted"),
    [(FEW, 2048, True), (FEW, 0.005, False), (FEW.assign(rating=1.0), 2048, False)],
    ids=["ratings", "no room for the predictor", "clicks"],
)
def test_auto_reports_the_weights_that_it_applies(table, task_mb, is_tilted):
    (part,) = (
        samples.model("auto").fit(samples.in_blocks(table), Context(task_mb=task_mb)).collect()
    )
    reported = {name for name in WEIGHED if re.search(rf"\b{name} \d", part["note"]["text"])}
    assert reported == set(part["members"])
    assert ("predicted_rating" in reported) == part["weights"][:, -1].any() == is_tilted
