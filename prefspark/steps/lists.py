"""The model's own lists and their reasons, under the rules, from either engine."""

import bisect
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from prefspark.blocks.collection import Block
from prefspark.blocks.spark.distributed import SparkBlocks
from prefspark.blocks.spark.packing import block_of
from prefspark.config.recommenders import for_joins
from prefspark.kernels.arrays import ones
from prefspark.kernels.group_rules import GroupRule
from prefspark.models.ranking import LISTS, REASONS, Ranked, list_rows, rank_users, reason_rows
from prefspark.steps import joins
from prefspark.steps.prepare import Prepared
from prefspark.steps.rules import Rules
from prefspark.steps.train import Trained


@dataclass(frozen=True)
class Lister:
    trained: Trained
    prepared: Prepared
    rules: Rules
    n: int

    def lists(self) -> DataFrame:
        """user_id, item_id, rank, score and source. A list may be short, or absent."""
        parts = self.trained.parts
        rows = (
            self._by_joins(parts)
            if isinstance(parts, DataFrame)
            else self._by_blocks(list_rows, LISTS)
        )
        source = F.lit(self.trained.name).alias("source")
        return self.prepared.decode(rows).select("user_id", "item_id", "rank", "score", source)

    def reasons(self, count: int, sample: int | None = None) -> DataFrame:
        """For each listed item its `count` strongest rated items, then a row for the rest.

        With `sample`, for only that many users of a block.
        """
        rows = self._by_blocks(lambda ranked: reason_rows(ranked, count), REASONS, sample)
        named = self.prepared.items.decode(self.prepared.decode(rows), "because_", "left")
        return named.select(
            "user_id", "item_id", "rank", "score", "because_item_id", "contribution"
        )

    def _by_blocks(
        self,
        to_rows: Callable[[Ranked], pa.RecordBatch],
        schema: pa.Schema,
        sample: int | None = None,
    ) -> DataFrame:
        model, n, allowed, names = self.trained.model, self.n, self._allowed, list(self._packed)

        def rank(
            _: int, own: list[Block], parts: list[Block], *packed: list[Block]
        ) -> Iterator[pa.RecordBatch]:
            history = own[0]
            rules = {name: each[0]["pairs"] for name, each in zip(names, packed, strict=True)}
            seen = history["ratings"]
            is_served = np.diff(seen.indptr) > 0
            if "wanted" in rules:
                is_served &= np.diff(rules["wanted"].indptr) > 0
            rows = np.flatnonzero(is_served)
            if sample is not None:
                rows = rows[:: max(len(rows) // sample, 1)][:sample]
            if not len(rows):
                return
            if "excluded" in rules:
                seen = ones(seen) + rules["excluded"]
            by_group = [
                GroupRule.led_by(rules[f"{name}_leaders"], rules[name], name == "allow")
                for name in ("allow", "deny")
                if name in rules
            ]
            ranked = rank_users(model.load(parts), history, rows, n, seen, allowed, by_group)
            yield from map(to_rows, ranked)

        histories, parts = self.prepared.histories, self.trained.parts
        assert histories is not None
        assert isinstance(parts, SparkBlocks)
        inputs = [histories, *self._packed.values()]
        if sample is not None:
            count = self._blocks_with(sample)
            inputs = [each.narrowed(count) for each in inputs]
        return inputs[0].table(rank, schema, parts.everywhere(inputs[0].count), *inputs[1:])

    def _blocks_with(self, users: int) -> int:
        """How many blocks, from the first, hold that many of the users who get a list."""
        last = users - 1
        if self.rules.users is not None:
            numbers = self.prepared.users.encode(self.rules.users).orderBy("user").head(users)
            last = numbers[-1].user if numbers else 0
        layout = self.prepared.layout
        return min(bisect.bisect_right(layout.user_bounds, last), layout.count)

    @cached_property
    def _allowed(self) -> np.ndarray | None:
        return self.rules.allowed_numbers(self.prepared.items)

    @cached_property
    def _packed(self) -> dict[str, SparkBlocks]:
        """The rules about users, in blocks like the ratings'."""
        prepared, pairs = self.prepared, {}
        if self.rules.users is not None:
            pairs["wanted"] = prepared.users.encode(self.rules.users).selectExpr(
                "user", "0 AS item"
            )
        if self.rules.exclude is not None:
            pairs["excluded"] = prepared.encode(self.rules.exclude).distinct()
        # A block holds a group's items once, in the row of its first member there: the leader.
        block = block_of(prepared.layout.user_bounds)
        for name, groups in self.rules.groups.items():
            members = prepared.users.encode(groups.members).selectExpr(
                "user", "group", f"min(user) OVER (PARTITION BY group, {block}) AS leader"
            )
            pairs[f"{name}_leaders"] = members.selectExpr(
                "user", "0 AS item", "user - leader AS value"
            )
            leaders = members.where("user = leader")
            pairs[name] = prepared.items.encode(leaders.join(groups.items, "group", "inner"))
        return {
            name: prepared.packed(
                each.withColumn("items", F.array("item")),
                {"pairs": "value" if "value" in each.columns else "1"},
                prepared.layout.items,
            )
            for name, each in pairs.items()
        }

    def _by_joins(self, neighbours: DataFrame) -> DataFrame:
        prepared, rules, preferences = self.prepared, self.rules, self.prepared.preferences
        if rules.users is not None:
            preferences = preferences.join(rules.users, "user_id", "left_semi")
        if rules.limits_items:
            neighbours = neighbours.join(rules.allowed(prepared.items.table), "item", "left_semi")
        k = for_joins(self.trained.model).neighbours
        scores = joins.scores(prepared.encode(preferences), neighbours, k)
        if rules.exclude is not None or rules.groups:
            scores = prepared.encode(rules.allowed_pairs(prepared.decode(scores)))
        return joins.top_lists(scores, self.n)
