"""Each step as a part of a stored run: what it loads, what it writes, and what it records."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property

import tomli_w
from pyspark.sql import DataFrame

from prefspark.config.recommenders import to_row
from prefspark.config.schema import Config
from prefspark.progress import log, shown
from prefspark.report import facts as report_facts
from prefspark.report.facts import Facts
from prefspark.runner import loading
from prefspark.runs.output import Run
from prefspark.spark.workspace import Workspace
from prefspark.steps.consensus import Agreed, agree
from prefspark.steps.evaluate import evaluate
from prefspark.steps.lists import Lister
from prefspark.steps.prepare import Prepared, check_new_items, number_and_pack
from prefspark.steps.recommend import RECOMMENDATIONS, recommend
from prefspark.steps.rules import Rules
from prefspark.steps.similar_items import SIMILAR_ITEMS, save_ruled
from prefspark.steps.train import Trained, train
from prefspark.steps.tune import tune, using
from prefspark.tables.bots import bots
from prefspark.tables.columns import Input
from prefspark.tables.lookups import titles
from prefspark.tables.numbering import Numbers
from prefspark.tables.preferences import score_levels
from prefspark.tables.ratings import RatingsCheck

TUNED_CONFIG = "tuned.toml"


@dataclass
class Done:
    """What a step leaves for run.json. `describe` gathers more for the report, timed apart."""

    rows: dict[str, int]
    facts: Facts = field(default_factory=dict)
    describe: Callable[[], Facts] = dict


@dataclass
class Steps:
    """Results pass from step to step in memory when they can, else through the run's folder."""

    run: Run
    config: Config
    inputs: dict[str, Input]
    workspace: Workspace
    opened_at: datetime  # When the job began to open its inputs.
    _consensus: DataFrame | None = None

    def do(self, name: str) -> Done:
        return {
            "prepare": self.prepare, "consensus": self.consensus, "train": self.train,
            "recommend": self.recommend, "evaluate": self.evaluate, "tune": self.tune,
        }[name]()  # fmt: skip

    def prepare(self) -> Done:
        config, workspace, known_items = self.config, self.workspace, self.known_items
        ratings = RatingsCheck(self.inputs["ratings"], config.ratings)
        with workspace.sized_for(ratings.estimated_rows):
            scored = score_levels(ratings.usable_rows, ratings.estimated_rows, config, workspace)
            checked, read_until = ratings.verdict(), datetime.now(UTC)
            if known_items:
                check_new_items(ratings.table, scored.levels, known_items)
            self.prepared = prepared = number_and_pack(
                scored.levels, config, workspace, known_items, is_stored=True
            )
            rows = {"preferences": prepared.layout.ratings}
            rows["rejected"] = workspace.save_counted("rejected", checked.rejected)[1]
            if items := self.inputs.get("items"):
                found = titles(items, prepared.items.table, workspace)
                rows["titles"] = workspace.save_counted("titles", found)[1]
        duplicates = checked.count - prepared.layout.ratings if scored.has_repeats else 0
        log.info(
            "%s ratings; %s duplicates merged; %s rows rejected",
            *(f"{count:,}" for count in (rows["preferences"], duplicates, rows["rejected"])),
        )
        if (
            duplicates
            and not self.inputs["ratings"].find("timestamp")
            and not config.ratings.implicit
        ):
            log.info("Duplicates were averaged. For the latest to count, set ratings.timestamp.")
        facts = {
            "duplicates_merged": duplicates,
            "left_out": checked.left_out,
            "time_percentiles": checked.time_percentiles,
            "read_from": self.opened_at.isoformat(),
            "read_until": read_until.isoformat(),
        }
        if limit := prepared.max_user_items:
            facts["bots"] = report_facts.bots_note(bots(prepared.users, limit), limit)
            log.info("%s", facts["bots"])
        scale = scored.lowest, scored.highest
        return Done(
            rows,
            facts | loading.prepared_facts(prepared),
            lambda: report_facts.data_profile(scored.levels, prepared.items.table, scale),
        )

    def train(self) -> Done:
        with self.workspace.sized_for(self.prepared.layout.ratings):
            has_similar = self._write_model()
        trained, is_left = self.trained, self.trained.similar_left_to_recommend
        rows = {SIMILAR_ITEMS: trained.similar_rows} if has_similar else {}
        facts = {"model": trained.name, "definition": to_row(trained.model), "notes": trained.notes}
        return Done(rows, facts | {loading.SIMILAR_LEFT: is_left})

    def _write_model(self) -> bool:
        """Returns whether the run now has similar items."""
        self.trained = train(self.prepared, self.config, self.workspace, is_stored=True)
        return self.trained.similar_items is not None

    def recommend(self) -> Done:
        settings, prepared, workspace = self.config.recommend, self.prepared, self.workspace
        # A table from another job's consensus step might be of other lists or settings.
        consensus = self._consensus or (self._agree(None).table if self.config.experts else None)
        with workspace.sized_for(max(prepared.layout.ratings, prepared.layout.users * settings.n)):
            rules = Rules.of(self.inputs, prepared, workspace).denying(self.trained.retired_items)
            lister = Lister(self.trained, prepared, rules, settings.n)
            result = recommend(lister, consensus, self.config, workspace)
            rows = {RECOMMENDATIONS: result.rows} | self._similar_items_under(rules)
            if settings.reasons:
                _, rows["reasons"] = workspace.save_counted(
                    "reasons", lister.reasons(settings.reasons)
                )
            facts = {"users": result.users, "fallback_rows": result.fallback_rows}
            if settings.has_item_rules:
                facts["allowed_items"] = rules.allowed_count(prepared.items)
                counts = (f"{each:,}" for each in (facts["allowed_items"], prepared.items.count))
                log.info("The rules allow %s of the %s rated items", *counts)
        log.info(
            "%s rows for %s users; %s are fallback rows",
            *(f"{count:,}" for count in (result.rows, result.users, result.fallback_rows)),
        )

        def samples() -> Facts:
            if not settings.samples:
                return {}
            if self.config.engine == "joins" or result.rows == result.fallback_rows:
                some = result.table.orderBy("user_id", "rank").limit(settings.samples * settings.n)
            else:
                some = lister.reasons(report_facts.SAMPLE_REASONS, settings.samples)
            return report_facts.sample_lists(some, settings.samples, self._stored("titles"))

        return Done(rows, facts, samples)

    def _similar_items_under(self, rules: Rules) -> dict[str, int]:
        """Search again, unless the table that `train` left is the right one."""
        record = self.run.existing_record()
        is_left = record["steps"]["train"].get(loading.SIMILAR_LEFT)
        is_outdated = rules.limits_items and SIMILAR_ITEMS in record["rows"]
        if not self.config.recommend.similar or not (is_left or is_outdated):
            return {}
        with self.run.editing() as record:  # From now on the table may have been made under rules.
            record["steps"]["train"][loading.SIMILAR_LEFT] = True
        _, count = save_ruled(
            self.trained.model, self.trained_on, rules, self.config, self.workspace, SIMILAR_ITEMS
        )
        return {SIMILAR_ITEMS: count}

    def consensus(self) -> Done:
        agreed = self._agree("consensus")
        self._consensus, rows = agreed.table, {"consensus": agreed.rows}
        if agreed.metrics is not None:
            self.run.write_small_table("consensus_metrics", agreed.metrics)
            rows["consensus_metrics"] = len(agreed.metrics)
        return Done(
            rows, {}, lambda: report_facts.consensus_tops(agreed.table, self._stored("titles"))
        )

    def evaluate(self) -> Done:
        result = evaluate(self.inputs, self.config, self.workspace, self.run.id)
        rows = {name: count for name, (_, count) in result.per_user.items()}
        for name, table in (("metrics", result.metrics), ("comparisons", result.comparisons)):
            self.run.write_small_table(name, table)
            rows[name] = len(table)
        facts = {"relevant": f"{result.relevant:g}", "notes": result.notes}
        first = result.metrics.slice(0, 1).to_pylist()[0]
        cutoff = max(filter(None, result.metrics["cutoff"].to_pylist()))
        by_user = result.per_user["user_metrics"][0]
        return Done(rows, facts, lambda: report_facts.by_history(by_user, first, cutoff))

    def tune(self) -> Done:
        result = tune(self.inputs, self.config, self.workspace)
        self.run.write_small_table("trials", result.trials)
        self.run.write(TUNED_CONFIG, tomli_w.dumps(using(result.winner, self.config)).encode())
        log.info(
            "The winner is %s. Use it with --config %s/%s",
            result.winner,
            shown(self.run.folder),
            TUNED_CONFIG,
        )
        return Done({"trials": len(result.trials)}, {"winner": result.winner})

    @cached_property
    def prepared(self) -> Prepared:
        return loading.load_prepared(self.run, self.workspace, self.known_items)

    @cached_property
    def trained(self) -> Trained:
        return loading.load_trained(self.run, self.config, self.workspace)

    @property
    def known_items(self) -> Numbers | None:
        """The item numbers that the ratings must take, if the model is there before them."""
        return None

    @property
    def trained_on(self) -> Prepared:
        return self.prepared

    def _agree(self, name: str | None) -> Agreed:
        reference = self.inputs.get("consensus.reference") if name else None
        return agree(self.inputs["experts"], reference, self.config.consensus, self.workspace, name)

    def _stored(self, table: str) -> DataFrame | None:
        return self.workspace.load(table) if table in self.run.existing_record()["rows"] else None
