"""prefspark's Python functions on a plain session: `python with_api.py MODEL INPUT OUTPUT`."""

import json
import os
import sys
import time

from pyspark.sql import SparkSession

import prefspark

if __name__ == "__main__":
    model, source, target = sys.argv[1:]
    os.environ["PYSPARK_PYTHON"] = sys.executable
    builder = SparkSession.builder.config("spark.driver.memory", "3g")
    spark = (
        builder.config("spark.driver.host", "127.0.0.1")
        .config("spark.ui.enabled", False)
        .getOrCreate()
    )
    preferences = prefspark.prepare(spark.read.parquet(source)).preferences
    started = time.perf_counter()
    trained = prefspark.train(preferences, {"recommend.model": model, "recommend.n": 25})
    prefspark.recommend(trained).write.mode("overwrite").parquet(target)
    print(json.dumps({"work": time.perf_counter() - started}))
