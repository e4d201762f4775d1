"""Rules do what their columns say, before the cut, to the model's rows and the fallback's."""

import literal
import numpy as np
import pandas as pd
import pytest
import samples
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array

import prefspark
from prefspark import InputError
from prefspark.kernels.group_rules import GroupRule
from prefspark.kernels.products import Product

DATA = samples.planted(60, 40, 8)
RATINGS = literal.dense(DATA)
SEEN = ~np.isnan(RATINGS)
KNN = {"recommend.model": "pref_item_knn", "models.pref_item_knn.neighbours": 3}


@given(st.integers(0, 2**32 - 1), st.sampled_from([0.01, 0.5]), st.booleans())
def test_a_group_rule_clears_just_the_scores_that_it_bars(seed, density, are_allowed):
    random = np.random.default_rng(seed)
    scores = (random.random((9, 200)) < density).astype("f")
    groups, named = random.integers(-1, 3, 9), random.random((3, 200)) < 0.5
    left = np.zeros_like(scores)
    for tile in Product(csr_array(np.eye(9, dtype="f")), csr_array(scores)).tiles(np.arange(9)):
        GroupRule(groups, csr_array(named), are_allowed).apply(tile)
        for row, start, stop in zip(tile.rows, tile.starts, tile.starts[1:], strict=False):
            columns = tile.columns if tile.is_dense else tile.columns[start:stop]
            left[row, columns] = tile.values[start:stop]
    is_kept = (named[groups] == are_allowed) | (groups < 0)[:, None]
    np.testing.assert_array_equal(left, scores * is_kept)


def applies(rule, user):
    """The items in the rule's rows whose filled cells all equal the user's."""
    scope = rule.drop(columns=["item_id", "note"], errors="ignore")
    return set(rule["item_id"][(scope.isna() | (scope == user[scope.columns])).all(axis=1)])


@pytest.mark.parametrize(("engine", "block_mb"), [("blocks", 0.01), ("joins", 320)])
def test_rules_for_segments_and_single_users_equal_a_literal_version(job, engine, block_mb):
    random, countries = np.random.default_rng(0), ["DE", "FR", "NA", None]
    users = pd.DataFrame({"user_id": range(5, 64), "country": random.choice(countries, 59)})
    allow = pd.DataFrame(
        [(None, "DE", item) for item in range(0, 40, 2)]
        + [(user, None, item) for user in (7, 8, 30, 61) for item in random.integers(0, 41, 6)],
        columns=["user_id", "country", "item_id"],
    )
    deny = pd.DataFrame({"item_id": range(16), "country": countries * 4, "note": "sold out"})
    picks = [40, 0, 1, 2, 3, 39]
    config = {
        "ratings": DATA,
        "experts": pd.DataFrame({"expert": "a", "item_id": picks, "position": range(6)}),
        "recommend": {"n": 8},
        "recommend.users": users,
        "recommend.allow_items": allow,
        "recommend.deny_items": deny,
    }
    lists = job(config | KNN | {"engine": engine, "block_mb": block_mb}).lists()
    scored = literal.top(literal.item_knn(literal.preferences(RATINGS), SEEN, 3), SEEN, 40)
    popular = np.argsort(-SEEN.sum(axis=0), kind="stable").tolist()
    for _, user in users.iterrows():
        own = scored[user.user_id] if user.user_id < 60 else []
        barred = applies(deny, user) | set(DATA.query("user_id == @user.user_id")["item_id"])
        allowed = (applies(allow, user) or set(range(41))) - barred
        expected = [item for item in dict.fromkeys([*own, *picks, *popular]) if item in allowed]
        assert lists.get(user.user_id, []) == expected[:8]


def test_candidates_for_some_users_need_no_users_table(spark):
    def table(*rows):
        return spark.createDataFrame(samples.frame(rows, ["user_id", "item_id"]))

    model = prefspark.train(prefspark.prepare(spark.createDataFrame(DATA)).preferences)
    whole = prefspark.recommend(model, config={"recommend.n": 40}).toPandas().sort_values("rank")
    before = whole.groupby("user_id")["item_id"].agg(list)
    wanted = before[3][20:23]
    ruled = prefspark.recommend(model, allow_items=table(*((3, item) for item in wanted)))
    after = ruled.toPandas().sort_values("rank").groupby("user_id")["item_id"].agg(list)
    assert after.to_dict() == before.str[:10].to_dict() | {3: wanted}
    with pytest.raises(InputError, match="rows without a user"):
        prefspark.recommend(model, allow_items=table((3, 1), (None, 2)))
    denied = spark.range(20).toDF("item_id")
    similar = prefspark.similar_items(model, {"recommend.similar": 4}, deny_items=denied)
    assert_similar(similar.toPandas(), np.arange(40) < 20)


def assert_similar(table, is_barred):
    found = table.sort_values("rank").groupby("item_id")["similar_item_id"].agg(list)
    assert found.tolist() == literal.top(
        literal.cosines(SEEN), np.eye(40, dtype=bool) | is_barred, 4
    )


@pytest.mark.parametrize(("engine", "block_mb"), [("blocks", 0.01), ("joins", 320)])
def test_similar_items_follow_the_rules_of_whichever_step_came_last(
    job, tmp_path, engine, block_mb
):
    DATA.to_parquet(tmp_path / "r.parquet")
    config = KNN | {
        "ratings": tmp_path / "r.parquet",
        "engine": engine,
        "block_mb": block_mb,
        "recommend.similar": 4,
    }
    in_stock = {"recommend.allow_items": pd.DataFrame({"item_id": range(0, 40, 2)})}
    for step in ("prepare", "train"):
        job(config, step, "a")
    is_odd = np.arange(40) % 2 == 1
    assert_similar(job(config | in_stock, "recommend", "a")["similar_items"], is_odd)
    borrower = job(config | {"recommend.from_run": "a"}, "recommend")
    assert_similar(borrower["similar_items"], False)
