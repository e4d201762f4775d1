"""Business rules: who gets a list, and which items may be in it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from prefspark.errors import InputError
from prefspark.progress import log
from prefspark.spark.workspace import Workspace
from prefspark.steps.prepare import Prepared
from prefspark.steps.segments import Groups, segment_columns
from prefspark.tables import ids, matching, values
from prefspark.tables.columns import Input
from prefspark.tables.lookups import read_ids
from prefspark.tables.numbering import Numbers


@dataclass(frozen=True)
class Rules:
    """Tables of ids, in the ratings' types. `users` also has `topic`, which may be null.

    `allow_items` and `deny_items` hold for everyone, and the groups' rules for their members.
    """

    users: DataFrame | None = None
    exclude: DataFrame | None = None
    allow_items: DataFrame | None = None
    deny_items: DataFrame | None = None
    allow_groups: Groups | None = None
    deny_groups: Groups | None = None

    @classmethod
    def of(cls, inputs: Mapping[str, Input], prepared: Prepared, workspace: Workspace) -> Self:
        users, allow, deny, exclude = (
            inputs.get(f"recommend.{name}")
            for name in ("users", "allow_items", "deny_items", "exclude")
        )
        reader = RuleReader(users, [each for each in (allow, deny) if each], prepared, workspace)
        allow_items, allow_groups = reader.item_rule(allow, is_allow=True)
        deny_items, deny_groups = reader.item_rule(deny, is_allow=False)
        return cls(
            reader.wanted_users(), reader.pairs(exclude),
            allow_items, deny_items, allow_groups, deny_groups,
        )  # fmt: skip

    def denying(self, items: DataFrame | None) -> Self:
        if items is None:
            return self
        denied = items if self.deny_items is None else self.deny_items.union(items)
        return replace(self, deny_items=denied)

    @property
    def limits_items(self) -> bool:
        return self.allow_items is not None or self.deny_items is not None

    @property
    def groups(self) -> dict[str, Groups]:
        both = {"allow": self.allow_groups, "deny": self.deny_groups}
        return {name: groups for name, groups in both.items() if groups}

    def allowed(self, items: DataFrame) -> DataFrame:
        """The rows whose item_id the rules for everyone let through."""
        if self.allow_items is not None:
            items = items.join(self.allow_items, "item_id", "left_semi")
        if self.deny_items is not None:
            items = items.join(self.deny_items, "item_id", "left_anti")
        return items

    def allowed_numbers(self, items: Numbers) -> np.ndarray | None:
        """The same for each item number, or None if all are allowed."""
        if not self.limits_items:
            return None
        is_allowed = np.zeros(items.count, bool)
        is_allowed[self.allowed(items.table).select("item").toArrow()["item"].to_numpy()] = True
        return is_allowed

    def allowed_count(self, items: Numbers) -> int:
        """How many of the items the item rules offer to anyone."""
        offered = self.allowed(items.table)
        if self.allow_groups:
            offered = offered.join(self.allow_groups.items, "item_id", "left_semi")
        return offered.count()

    def allowed_pairs(self, pairs: DataFrame) -> DataFrame:
        """The rows whose user_id and item_id pass the rules that differ from user to user."""
        if self.exclude is not None:
            pairs = pairs.join(self.exclude, ["user_id", "item_id"], "left_anti")
        for name, groups in self.groups.items():
            named = groups.items.withColumn("is_named", F.lit(True))
            kept = "group IS NULL OR is_named" if name == "allow" else "is_named IS NULL"
            joined = pairs.join(groups.members, "user_id", "left")
            pairs = (
                joined.join(named, ["group", "item_id"], "left").where(kept).select(pairs.columns)
            )
        return pairs


class RuleReader:
    """Turns the rules' inputs into tables of ids, each checked against the ratings."""

    def __init__(
        self, users: Input | None, item_rules: list[Input], prepared: Prepared, workspace: Workspace
    ) -> None:
        self._users, self._items, self._workspace = users, prepared.items.table, workspace
        self._served = self._known = prepared.users.table.select("user_id")
        if users:
            topic = users.find("topic")
            columns = {"topic": "string(NULL)"}
            if topic:
                text = ids.as_text(ids.read(users, topic), users.type_of(topic))
                columns["topic"] = f"if({values.is_blank(users, topic)}, NULL, {text})"
            for rule in item_rules:
                shared = segment_columns(rule, users).items()
                columns |= {f"`by_{name}`": theirs for name, (_, theirs) in shared}
            others = (f"{sql} AS {name}" for name, sql in columns.items())
            self._served = read_ids(
                users, {"user": (self._known, matching.USERS)}, workspace, *others
            )
            self._known = self._known.union(self._served.select("user_id"))

    def wanted_users(self) -> DataFrame | None:
        if not self._users:
            return None
        return self._served.groupBy("user_id").agg(F.min("topic").alias("topic"))

    def pairs(self, table: Input | None) -> DataFrame | None:
        sides = {"user": (self._known, matching.RULE), "item": (self._items, matching.RULE)}
        return read_ids(table, sides, self._workspace) if table else None

    def item_rule(
        self, table: Input | None, is_allow: bool
    ) -> tuple[DataFrame | None, Groups | None]:
        """The items that the rule names for everyone, and those that it names for some users."""
        if table is None:
            return None, None
        strictness = matching.ALLOW_LIST if is_allow else matching.RULE
        sides = {"item": (self._items, strictness)}
        if table.find("user"):
            sides["user"] = (self._known, strictness)
        segments = segment_columns(table, self._users)
        others = (f"{ours} AS `by_{name}`" for name, (ours, _) in segments.items())
        rows = read_ids(table, sides, self._workspace, *others, may_be_missing="user")
        for name in segments:
            given, known = (each.select(f"`by_{name}`") for each in (rows, self._served))
            matching.check_match(
                table, f"values of {name}", given, known, matching.SEGMENTS, "recommend.users"
            )
        scope = [name for name in rows.columns if name != "item_id"]
        if not scope:
            return rows, None
        is_for_all = " AND ".join(f"`{name}` IS NULL" for name in scope)
        for_all = rows.where(is_for_all).select("item_id")
        if is_allow and "user" in sides and not for_all.isEmpty():
            raise InputError(
                f"{table.label} has rows without a user, which could mean everyone or nobody. "
                "Give each a user, or leave them out."
            )
        groups = Groups.of(
            rows if is_allow else rows.where(f"NOT ({is_for_all})"), self._served, self._workspace
        )
        log.info("%s applies to %s users", table.label, f"{groups.members.count():,}")
        return None if is_allow or for_all.isEmpty() else for_all, groups
