"""LensKit on the same preferences: `python with_lenskit.py MODEL INPUT`. Prints its seconds."""

import json
import sys
import time

import pandas as pd
from lenskit import batch, topn_pipeline
from lenskit.als import ImplicitMFScorer
from lenskit.data import from_interactions_df
from lenskit.knn import ItemKNNScorer

if __name__ == "__main__":
    name, path = sys.argv[1:]
    ratings = pd.read_parquet(path, columns=["user_id", "item_id", "rating"])
    by_user = ratings.groupby("user_id")["rating"]
    ratings["rating"] = (by_user.rank() - 0.5) / by_user.transform("size")
    data = from_interactions_df(ratings)
    if name == "als":
        scorer = ImplicitMFScorer(
            embedding_size=64, epochs=15, weight=8, regularization=40, use_ratings=True
        )
    else:
        scorer = ItemKNNScorer(max_nbrs=80, save_nbrs=80, feedback="implicit")
    pipeline, started = topn_pipeline(scorer), time.perf_counter()
    pipeline.train(data)
    batch.recommend(pipeline, ratings["user_id"].unique().tolist(), 25, n_jobs=1)
    print(json.dumps({"work": time.perf_counter() - started}))
