"""prefspark's Python functions on a plain session: `python with_api.py WHAT INPUT OUTPUT`.

WHAT is a job, a model, or "every" for each model in turn. Prints the seconds as JSON.
"""

import json
import os
import sys
import time

from pyspark.sql import SparkSession

import prefspark
from prefspark.models.built_in import MODELS

SLOW = ("bpr_slim", "mllib_als")  # Minutes each on a large input, so they are cases of their own.
JOBS = {
    "evaluate": lambda table: prefspark.evaluate(table, {"evaluate.models": "pref_als"}).metrics,
    "tune": lambda table: prefspark.tune(table, {"tune.trials": 6}).trials,
    "consensus": prefspark.consensus,
}


def seconds(make, target):
    started = time.perf_counter()
    make().write.mode("overwrite").parquet(target)
    return time.perf_counter() - started


def time_model(name, preferences, target):
    config = {"recommend.model": name, "recommend.n": 25}
    return seconds(lambda: prefspark.recommend(prefspark.train(preferences, config)), target)


def figures(what, table, target):
    if what in JOBS:
        return {"work": seconds(lambda: JOBS[what](table), target)}
    preferences = prefspark.prepare(table).preferences
    if what != "every":
        return {"work": time_model(what, preferences, target)}
    time_model("item_popularity", preferences, target)  # The first also pays for starting up.
    names = [name for name in (*MODELS, "auto") if name not in SLOW]
    return {name: time_model(name, preferences, target) for name in names}


if __name__ == "__main__":
    what, source, target = sys.argv[1:]
    os.environ["PYSPARK_PYTHON"] = sys.executable
    settings = {"driver.memory": "3g", "driver.host": "127.0.0.1", "ui.enabled": False}
    builder = SparkSession.builder.config(map={f"spark.{k}": v for k, v in settings.items()})
    print(json.dumps(figures(what, builder.getOrCreate().read.parquet(source), target)))
