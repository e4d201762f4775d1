"""RePlay's Spark models on the same preferences: `python with_replay.py MODEL INPUT OUTPUT`."""

import json
import sys
import time

from plain_spark import borda, local_session
from replay.data import Dataset, FeatureHint, FeatureInfo, FeatureSchema, FeatureType
from replay.models import ALSWrap, ItemKNN
from replay.utils.session_handler import State

SCHEMA = FeatureSchema(
    [
        FeatureInfo("user_id", FeatureType.CATEGORICAL, FeatureHint.QUERY_ID),
        FeatureInfo("item_id", FeatureType.CATEGORICAL, FeatureHint.ITEM_ID),
        FeatureInfo("rating", FeatureType.NUMERICAL, FeatureHint.RATING),
    ]
)

if __name__ == "__main__":
    name, source, target = sys.argv[1:]
    spark = State(local_session(partitions=8)).session
    log = borda(spark.read.parquet(source))
    log = log.selectExpr("int(user_id)", "int(item_id)", "preference AS rating").cache()
    log.count()
    data, started = Dataset(SCHEMA, log, check_consistency=False), time.perf_counter()
    model = ALSWrap(rank=64, seed=0) if name == "als" else ItemKNN(80, use_rating=True)
    model.fit(data)
    model.predict(data, k=25).write.mode("overwrite").parquet(target)
    print(json.dumps({"work": time.perf_counter() - started}))
