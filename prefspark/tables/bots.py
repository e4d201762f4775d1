"""Users with far more items than anyone has, such as crawlers and shared accounts.

The search for neighbours takes the square of a user's items, and would learn only noise from these.
"""

import math

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from prefspark.errors import InputError
from prefspark.tables.numbering import Numbers

# A bot is past all three: the keenest people, a multiple of the mean, and the size at which its
# pairs of items cost more than those of all other users usually do.
KEENEST_PERSON = 25_000
TIMES_THE_MEAN = 20
USUAL_PAIRS_PER_RATING = 500


def bot_limit(users: Numbers, given: int | None) -> int | None:
    """The most items that a user who is no bot has, or None if nobody has more."""
    limit = given or max(
        KEENEST_PERSON,
        TIMES_THE_MEAN * users.ratings // users.count,
        math.isqrt(USUAL_PAIRS_PER_RATING * users.ratings),
    )
    if users.most_ratings <= limit:
        return None
    if bots(users, limit).count() == users.count:
        raise InputError(f"Every user has more items than ratings.max_user_items = {limit}.")
    return limit


def bots(users: Numbers, limit: int) -> DataFrame:
    return users.table.where(F.col("ratings") > limit)


def without_bots(rows: DataFrame, users: Numbers, limit: int | None) -> DataFrame:
    return rows.join(bots(users, limit), "user_id", "left_anti") if limit else rows
