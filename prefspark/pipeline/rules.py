"""Business rules: who gets a list, and which items may be in it."""

from collections.abc import Mapping
from dataclasses import dataclass

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from prefspark.pipeline.prepare import Prepared
from prefspark.tables.columns import Input
from prefspark.tables.lookups import with_ids


@dataclass(frozen=True)
class Rules:
    """Tables of ids, in the ratings' types. `users` also has `topic`, which may be null."""

    users: DataFrame | None = None
    allow_items: DataFrame | None = None
    deny_items: DataFrame | None = None
    exclude: DataFrame | None = None

    @classmethod
    def of(cls, inputs: Mapping[str, Input], prepared: Prepared) -> "Rules":
        user, item = {"user": prepared.users.id_type}, {"item": prepared.items.id_type}
        tables = {
            name: with_ids(table, sides)
            for name, sides in (
                ("allow_items", item),
                ("deny_items", item),
                ("exclude", user | item),
            )
            if (table := inputs.get(f"recommend.{name}"))
        }
        if table := inputs.get("recommend.users"):
            wanted = with_ids(table, user, f"string({table.find('topic') or 'NULL'}) AS topic")
            tables["users"] = wanted.groupBy("user_id").agg(F.min("topic").alias("topic"))
        return cls(**tables)

    @property
    def limits_items(self) -> bool:
        return self.allow_items is not None or self.deny_items is not None

    def allowed(self, items: DataFrame) -> DataFrame:
        """The rows whose item_id the allow and deny lists let through."""
        if self.allow_items is not None:
            items = items.join(self.allow_items, "item_id", "left_semi")
        if self.deny_items is not None:
            items = items.join(self.deny_items, "item_id", "left_anti")
        return items
