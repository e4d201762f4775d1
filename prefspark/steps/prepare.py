"""From scored ratings to numbers and blocks."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from prefspark.blocks.layout import Layout, block_count
from prefspark.blocks.spark.distributed import SparkBlocks
from prefspark.blocks.spark.packing import pack
from prefspark.config.schema import Config
from prefspark.models.ratings import Ratings, emptied
from prefspark.spark.workspace import Workspace
from prefspark.tables import ids
from prefspark.tables.bots import bot_limit, bots, without_bots
from prefspark.tables.columns import Wanted
from prefspark.tables.matching import NEW_RATINGS, check_match
from prefspark.tables.numbering import Numbers, number
from prefspark.tables.preferences import to_preferences

USER_NUMBERS, ITEM_NUMBERS, RATING_BLOCKS = "user_numbers", "item_numbers", "rating_blocks"


@dataclass(frozen=True)
class Prepared:
    """`histories` is None under the joins engine, which needs no blocks.

    If there are bots, they are the users with more than `max_user_items`. They get lists, but no
    model learns from them, and the items that only they have rated get no number.
    """

    preferences: DataFrame
    users: Numbers
    items: Numbers
    layout: Layout
    histories: SparkBlocks | None
    max_user_items: int | None = None

    def ratings(self, config: Config) -> Ratings:
        """What models learn from."""
        assert self.histories is not None
        weights, histories = (config.preference.alpha, config.preference.beta), self.histories
        if self.max_user_items:
            numbers = bots(self.users, self.max_user_items).select("user").toArrow()["user"]
            histories = histories.map(partial(emptied, numbers.to_numpy()))
        return Ratings(histories.shelved(), self.layout, weights)

    def pairs(self) -> DataFrame:
        """The same for the joins engine, as rows of user and item numbers."""
        return self.encode(without_bots(self.preferences, self.users, self.max_user_items))

    def packed(self, groups: DataFrame, values: dict[str, str], width: int) -> SparkBlocks:
        """Another table about these users, in blocks like their histories."""
        like, shape = self.histories, Layout(self.layout.user_bounds, (0, width), 0)
        assert like is not None
        return pack(groups, values, shape, like.block_mb, like.workspace).store(None)

    def encode(self, frame: DataFrame) -> DataFrame:
        return self.users.encode(self.items.encode(frame))

    def decode(self, frame: DataFrame) -> DataFrame:
        return self.users.decode(self.items.decode(frame))


def number_and_pack(
    levels: DataFrame,
    config: Config,
    workspace: Workspace,
    known_items: Numbers | None = None,
    is_stored: bool = False,
) -> Prepared:
    """With a saved model's items, others are left out."""

    def name(table: str) -> str | None:
        return table if is_stored else None

    preferences = to_preferences(levels)
    if known_items and (given := dict(preferences.dtypes)["item_id"]) != known_items.id_type:
        # An id that is spelled otherwise in the model's type, such as 007, is not one of its items.
        item_id = ids.in_type("id", given, known_items.id_type, None)
        is_same = f"{ids.as_text(item_id, known_items.id_type)} = {ids.as_text('id', given)}"
        same = f"if({is_same}, {item_id}, NULL)"
        levels = levels.withColumn("items", F.expr(f"transform(items, id -> {same})"))
        preferences = to_preferences(levels).where("item_id IS NOT NULL")
    # Numbering and packing end in few tasks, so the other work fills the idle cores.
    with ThreadPoolExecutor(2) as pool:
        numbering = workspace.start(pool, number, levels, "user", workspace, name(USER_NUMBERS))
        items = known_items or number(levels, "item", workspace, name(ITEM_NUMBERS))
        users = numbering.result()
        limit = None if known_items else bot_limit(users, config.ratings.max_user_items)
        if limit:
            items = number(
                without_bots(levels, users, limit), "item", workspace, name(ITEM_NUMBERS)
            )
        blocks = block_count(users.ratings, max(users.count, items.count), config.block_mb)
        layout = Layout(users.bounds(blocks), items.bounds(blocks), users.ratings)

        def histories() -> SparkBlocks:
            groups, values = users.encode(levels), _values(config)
            packed = pack(groups, values, layout, config.block_mb, workspace, items.table)
            return packed.store(name(RATING_BLOCKS))

        packing = workspace.start(pool, histories) if config.engine == "blocks" else None
        if is_stored:
            # One block is packed by one task, which should not have to queue behind these.
            spare = workspace.cores - 1 if packing and layout.count == 1 else 0
            written = preferences.coalesce(spare) if spare else preferences
            preferences = workspace.save("preferences", written)
    return Prepared(preferences, users, items, layout, packing.result() if packing else None, limit)


def check_new_items(ratings: Wanted, levels: DataFrame, known_items: Numbers) -> None:
    given, known = levels.selectExpr("explode(items)"), known_items.table.select("item_id")
    check_match(ratings, "item ids", given, known, NEW_RATINGS, "the model")


def _values(config: Config) -> dict[str, str]:
    rating, unrated = "float(rating)", config.ratings.unrated_value
    if unrated is not None:
        rating = f"if(rating = {unrated!r}d, float('nan'), {rating})"
    return {"ratings": rating, "preferences": "float(preference)"}
