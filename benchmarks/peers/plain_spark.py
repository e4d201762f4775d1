"""What a team would write in plain Spark: `python plain_spark.py JOB INPUT OUTPUT`.

Prints the seconds that the job took once the session was up, as JSON.
"""

import json
import sys
import time

from pyspark.ml.recommendation import ALS
from pyspark.sql import SparkSession, Window
from pyspark.sql import functions as F


def borda(ratings):
    user = Window.partitionBy("user_id")
    by_rating = user.orderBy("rating")
    below = F.rank().over(by_rating) - 1
    up_to = F.count("*").over(by_rating.rangeBetween(Window.unboundedPreceding, 0))
    preference = (below + 0.5 * (up_to - below)) / F.count("*").over(user)
    return ratings.select("user_id", "item_id", "rating", preference.alias("preference"))


def top(frame, group, score, tie, count):
    order = Window.partitionBy(group).orderBy(F.desc(score), tie)
    return frame.withColumn("rank", F.row_number().over(order)).where(F.col("rank") <= count)


def knn(ratings):
    preferences = borda(ratings).cache()
    counts = preferences.groupBy("item_id").count()
    left = preferences.select("user_id", F.col("item_id").alias("target"))
    shared = (
        left.join(preferences.select("user_id", "item_id"), "user_id")
        .where("target != item_id")
        .groupBy("target", "item_id")
        .agg(F.count("*").alias("shared"))
    )
    cosines = (
        shared.join(F.broadcast(counts), "item_id")
        .join(F.broadcast(counts.toDF("target", "target_count")), "target")
        .select("target", "item_id", F.expr("shared / sqrt(count * target_count) AS weight"))
    )
    neighbours = top(cosines, "target", "weight", "item_id", 80).drop("rank").cache()
    neighbours.count()
    scores = (
        preferences.join(F.broadcast(neighbours), "item_id")
        .groupBy("user_id", F.col("target").alias("item_id"))
        .agg(F.sum(F.col("weight") * F.col("preference")).alias("score"))
        .join(preferences, ["user_id", "item_id"], "left_anti")
    )
    return top(scores, "user_id", "score", "item_id", 25)


def als(ratings):
    model = ALS(
        rank=64, maxIter=15, implicitPrefs=True, alpha=8.0, regParam=0.1, seed=0,
        userCol="user_id", itemCol="item_id", ratingCol="preference",
    ).fit(borda(ratings))  # fmt: skip
    return model.recommendForAllUsers(25).select("user_id", F.inline("recommendations"))


def group(lists):
    return lists.groupBy("topic", "item_id").agg(F.sum("position").alias("score"))


def local_session(partitions):
    return (
        SparkSession.builder.master("local[*]")
        .config("spark.driver.memory", "8g")
        .config("spark.driver.host", "127.0.0.1")
        .config("spark.ui.enabled", "false")
        .config("spark.sql.shuffle.partitions", partitions)
        .getOrCreate()
    )


JOBS = {"copy": lambda ratings: ratings, "borda": borda, "knn": knn, "als": als, "group": group}

if __name__ == "__main__":
    job, source, target = sys.argv[1:]
    spark = local_session(partitions=64 if job == "knn" else 8)
    started = time.perf_counter()
    JOBS[job](spark.read.parquet(source)).write.mode("overwrite").parquet(target)
    print(json.dumps({"work": time.perf_counter() - started}))
    spark.stop()
