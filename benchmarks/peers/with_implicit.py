"""A script around `implicit`, or NumPy for EASE: `python with_implicit.py MODEL INPUT`.

Prints the seconds of fitting and listing as JSON. Reading, scoring and writing are not counted.
"""

import json
import sys
import time

import implicit
import numpy as np
import pandas as pd
from scipy import sparse
from threadpoolctl import threadpool_limits


def read(path):
    ratings = pd.read_parquet(path)
    by_user = ratings.groupby("user_id")["rating"]
    preference = (by_user.rank() - 0.5) / by_user.transform("size")
    where = [pd.factorize(ratings[name], sort=True)[0] for name in ("user_id", "item_id")]
    return sparse.csr_matrix((preference.to_numpy("float32"), where))


def ease(matrix, penalty):
    gram = (matrix.T @ matrix).toarray().astype(float)
    inverse = np.linalg.inv(gram + penalty * np.eye(len(gram)))
    weights = -inverse / np.diag(inverse)
    np.fill_diagonal(weights, 0)
    return weights


def ease_lists(matrix):
    weights = ease(matrix, 300)
    for first in range(0, matrix.shape[0], 2000):
        users = matrix[first : first + 2000]
        scores = users @ weights
        scores[users.nonzero()] = -np.inf
        best = np.argpartition(-scores, 25)[:, :25]
        np.take_along_axis(best, np.argsort(-np.take_along_axis(scores, best, 1)), 1)


def implicit_lists(name, matrix):
    # `implicit` runs its own threads, and asks for a single-threaded BLAS under them.
    with threadpool_limits(1, "blas"):
        if name == "als":
            model = implicit.als.AlternatingLeastSquares(64, 40.0, iterations=15, random_state=0)
            matrix.data = 1 + 8 * matrix.data
        elif name == "bpr":
            model = implicit.bpr.BayesianPersonalizedRanking(64, iterations=30, random_state=0)
        else:
            model = implicit.nearest_neighbours.CosineRecommender(K=80)
            matrix = matrix.astype(float)
        model.fit(matrix, show_progress=False)
    model.recommend(np.arange(matrix.shape[0]), matrix, N=25)


if __name__ == "__main__":
    name, path = sys.argv[1:]
    matrix = read(path)
    started = time.perf_counter()
    ease_lists(matrix) if name == "ease" else implicit_lists(name, matrix)
    print(json.dumps({"work": time.perf_counter() - started}))
