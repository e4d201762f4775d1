"""Every model beside tuned peers, on one split of each public set: `python accuracy.py [SET ...]`.

The peers' settings are chosen on a split of the training ratings. All lists are then measured by
`prefspark.evaluate`, so every figure comes from one code path and the same users.
"""

import itertools
import sys

import inputs
import numpy as np
import pandas as pd
from implicit.als import AlternatingLeastSquares
from scipy import sparse
from threadpoolctl import threadpool_limits

import prefspark
from prefspark.models.built_in import MODELS
from prefspark.spark import session

SETS = ["ml-100k", "ml-1m", "ml-latest-small", "movietweetings-100k", "jester", "book-crossing"]
MOST_TEST_USERS = 6000
TASK_MB = 512  # EASE covers 8,192 items.
ALS_GRID = list(itertools.product((3, 10), (30, 100, 300)))  # confidence, penalty
EASE_SCALES = (0.3, 1, 3)
TUNING_ITEMS = 3000  # The scale is chosen on the most-rated items, which is far quicker.


def split(ratings, seed):
    random = np.random.default_rng(seed)
    is_test = random.random(len(ratings)) < 0.2
    users = random.permutation(ratings["user_id"][is_test].unique())[:MOST_TEST_USERS]
    return ratings[~is_test], ratings[is_test & ratings["user_id"].isin(users)]


def implicit_lists(train, test, confidence, penalty):
    """`implicit` as it is usually run: every rating is one positive of equal confidence."""
    (rows, users), (columns, items) = (pd.factorize(train[key]) for key in ("user_id", "item_id"))
    matrix = sparse.csr_matrix((np.ones(len(train), "f"), (rows, columns)))
    wanted = np.flatnonzero(users.isin(test["user_id"]))
    with threadpool_limits(1, "blas"):
        model = AlternatingLeastSquares(64, penalty, confidence, iterations=10, random_state=0)
        model.fit(matrix, show_progress=False)
        listed, scores = model.recommend(wanted, matrix[wanted], N=25)
    row, place = np.nonzero(scores > -1e30)
    return pd.DataFrame(
        {"user_id": users[wanted[row]], "item_id": items[listed[row, place]], "rank": place + 1}
    )


def measure(spark, name, train, test, models, lists):
    config = {
        "task_mb": TASK_MB,
        "ratings.unrated_value": 0 if name == "book-crossing" else None,
        "models": models,
        "evaluate": {"models": list(models), "candidates": "all", "cutoffs": 25},
    }
    frames = {key: spark.createDataFrame(frame) for key, frame in lists.items()}
    result = prefspark.evaluate(
        spark.createDataFrame(train), config, spark.createDataFrame(test), frames
    )
    metrics, comparisons = (table.where("metric = 'ndcg'").toPandas() for table in result[:2])
    # Users without history count with zero for every model, as they do without outside lists.
    users = metrics.groupby("candidates")["users"].max()
    known = users["all"] / users.sum()
    comparisons[["difference", "low", "high"]] *= known
    metrics, comparisons = (table.query("candidates == 'all'") for table in (metrics, comparisons))
    return metrics.set_index("model")["value"] * known, comparisons


def compare(spark, name):
    train, test = split(pd.read_parquet(inputs.path(name)), seed=0)
    inner = split(train, seed=1)
    eases = {
        f"ease on {signal} {scale}": {
            "algorithm": "ease",
            "signal": signal,
            "regularization_scale": scale,
        }
        for signal in ("binary", "rating", "preference")
        for scale in EASE_SCALES
    }
    tried = {
        f"implicit {place}": implicit_lists(*inner, *each) for place, each in enumerate(ALS_GRID)
    }
    quick = {model: row | {"max_items": TUNING_ITEMS} for model, row in eases.items()}
    scores, _ = measure(spark, name, *inner, quick, tried)
    best = scores.groupby(lambda model: model.rpartition(" ")[0]).idxmax()
    tuned = {family: eases[model] for family, model in best.drop("implicit").items()}
    lists = {"implicit": implicit_lists(train, test, *ALS_GRID[int(best["implicit"].split()[1])])}
    singles = [
        model for model in MODELS if model != "bpr_slim" or train["item_id"].nunique() < 8192
    ]
    models = {model: {} for model in ("auto", *singles)} | tuned
    scores, comparisons = measure(spark, name, train, test, models, lists)
    rival = scores[singles].idxmax()
    gap = comparisons.query("model == 'auto' and against == @rival").iloc[0]
    print(name, scores.round(4).to_dict(), sep="\n")
    print(f"auto - {rival}: {gap.difference:+.4f} ({gap.low:+.4f} to {gap.high:+.4f})", flush=True)


if __name__ == "__main__":
    inputs.WORK.mkdir(parents=True, exist_ok=True)
    spark = session.start({"spark.sql.execution.arrow.pyspark.enabled": "true"}, session.Workload())
    for each in sys.argv[1:] or SETS:
        compare(spark, each)
