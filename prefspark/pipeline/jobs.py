"""A job: claim a run, do its steps, record each, and publish."""

import contextlib
import importlib.metadata
import platform
import time
from dataclasses import dataclass

from pyspark.sql import SparkSession

from prefspark import __version__
from prefspark.config.loading import Settings, merged, validated
from prefspark.config.recommenders import check_models
from prefspark.config.schema import Config
from prefspark.errors import InputError
from prefspark.pipeline import plan
from prefspark.pipeline.inputs import open_inputs
from prefspark.pipeline.steps import Steps
from prefspark.progress import log, working
from prefspark.report.page import write_report
from prefspark.runs.output import LANES, Output, Run
from prefspark.runs.publishing import publish
from prefspark.runs.record import Record, checked_run_id, new_run_id
from prefspark.spark import jvm
from prefspark.spark.settings import FOR_EVERY_STEP, SMALL_QUERIES, plain_errors, preferring
from prefspark.spark.workspace import Workspace

# Jobs that continue a run, and the steps whose settings they take over.
CONTINUES = {"train": ("prepare",), "recommend": ("prepare", "train"), "publish": plan.ORDER}
# What each step leaves in the run's folder. A repeat removes it first.
LEAVES = {
    "prepare": (
        "preferences",
        "rejected",
        "titles",
        "user_numbers",
        "item_numbers",
        "rating_blocks",
    ),
    "train": ("model", "similar_items"),
    "recommend": ("recommendations", "reasons"),
    "consensus": ("consensus", "consensus_metrics"),
    "evaluate": ("metrics", "comparisons", "user_metrics", "evaluation_lists"),
    "tune": ("trials", "tuned.toml"),
}


@dataclass(frozen=True)
class Job:
    name: str
    settings: Settings
    run_id: str | None = None
    force: bool = False

    def check(self) -> Config:
        """Find what faults can be found without Spark."""
        config = validated(self.settings)
        if not config.output:
            raise InputError("Set output to the folder for results, as in --set output=out")
        if self.run_id is not None:
            checked_run_id(self.run_id, config.output)
        if self.name not in CONTINUES:
            plan.require_inputs(self._steps(config), config)
            check_models(config)
        elif self.run_id is None:
            raise InputError(f"{self.name} continues a run: name it with --run-id.")
        return config

    def execute(self, spark: SparkSession) -> Run:
        config, files = self.check(), jvm.Files(spark)
        with plain_errors(), preferring(spark, FOR_EVERY_STEP):
            output = Output(files, files.qualify(config.output or "").rstrip("/"))
            run = output.run(self.run_id or new_run_id())
            if self.name in CONTINUES:
                before = plan.inherited(run.existing_record(), CONTINUES[self.name])
                before.pop("spark", None)
                config = validated(merged(before, self.settings))
                check_models(config)
            steps = self._steps(config)
            # Opening the inputs first means that a job with bad ones writes nothing at all.
            inputs = {} if run.is_published() else open_inputs(spark, steps, config, output)
            with run.claimed(self._lanes()):
                if run.is_published():
                    self._repeat_published(spark, run, config)
                else:
                    self._work(spark, Steps(run, config, inputs, Workspace(spark)), steps)
        return run

    def _steps(self, config: Config) -> list[str]:
        return {"run": plan.configured(config), "publish": []}.get(self.name, [self.name])

    def _lanes(self) -> tuple[str, ...]:
        if self.name in ("run", "publish"):
            return LANES
        return ("lists",) if self.name in plan.CHAIN else (self.name,)

    def _work(self, spark: SparkSession, steps: Steps, names: list[str]) -> None:
        run, config = steps.run, steps.config
        log.info("Run %s", run.id)
        if self.name == "publish":
            finished = tuple(run.existing_record()["steps"])
            needed = [s for s in plan.configured(config) if s in plan.CHAIN or not self.force]
            _require(run, tuple(needed or finished or ("prepare",)), None if self.force else config)
        else:
            _require(run, plan.earlier(self.name), config)
            _forget(run, plan.ORDER if self.name == "run" else plan.outdated_by(self.name))
        steps.workspace = Workspace(spark, run.folder, f"{run.folder}/_scratch/{self._lanes()[0]}")
        for name in names:
            _do(steps, name)
        if self.name not in plan.CHAIN:
            write_report(run)
        if self.name in ("run", "publish"):
            run.delete("_scratch")
            publish(spark, run, config.publish, self.force)
            log.info("Published %s", run.folder.removeprefix("file:"))
        else:
            log.info("Wrote %s", run.folder.removeprefix("file:"))

    def _repeat_published(self, spark: SparkSession, run: Run, config: Config) -> None:
        record = run.existing_record()
        steps = (
            plan.ORDER if self.name == "run" else (*plan.earlier(self.name), *self._steps(config))
        )
        change = plan.difference(validated(record["config"]), config, steps)
        if missing := [step for step in self._steps(config) if step not in record["steps"]]:
            change = change or f"it has no {missing[0]} step"
        if change:
            raise InputError(
                f"Run {run.id} is published and cannot change: {change}. Use a new run id."
            )
        # Publishing the current run again completes whatever a kill left undone.
        if self.name == "publish" or (self.name == "run" and run.output.current() == run):
            publish(spark, run, config.publish, self.force)
        log.info("Run %s is %s", run.id, "current" if run.output.current() == run else "unchanged")


def _require(run: Run, steps: tuple[str, ...], config: Config | None) -> None:
    """The steps must have finished, and with `config`, under the same settings."""
    for step in steps:
        done = run.existing_record()["steps"].get(step)
        if done is None:
            raise InputError(f"Run {run.id} is incomplete: its {step} step has not finished.")
        change = config and plan.difference(validated(done["settings"]), config, (step,))
        if change:
            raise InputError(f"Repeat the {step} step of run {run.id}: {change}.")


def _forget(run: Run, steps: tuple[str, ...]) -> None:
    """Unrecord the steps before touching their files, so that half of one never counts as done."""
    is_new = run.record() is None
    with run.editing() as record:
        for step in steps:
            record["steps"].pop(step, None)
            record["seconds"].pop(step, None)
            for table in LEAVES[step]:
                record["rows"].pop(table, None)
    if not is_new:
        run.output.files.delete(run.marker("refused"))
        for name in (name for step in steps for name in LEAVES[step]):
            run.delete(name)


def _do(steps: Steps, name: str) -> None:
    run, spark, started = steps.run, steps.workspace.spark, time.perf_counter()
    try:
        with working(name, jvm.task_progress):
            done = getattr(steps, name)()
        finished = time.perf_counter()
        with preferring(spark, SMALL_QUERIES):
            described = done.describe()
    finally:
        with contextlib.suppress(Exception):  # Whatever stopped the step is the better error.
            run.output.files.delete(steps.workspace.scratch or "")
    with run.editing() as record:
        given = steps.config.model_dump(mode="json", exclude_unset=True, exclude={"spark"})
        record["steps"][name] = done.facts | {"report": described, "settings": given}
        record["rows"] |= done.rows
        seconds = record["seconds"]
        seconds[name] = round(finished - started, 3)
        seconds["report"] = round(seconds.get("report", 0) + time.perf_counter() - finished, 3)
        _summarise(record, spark)


def _summarise(record: Record, spark: SparkSession) -> None:
    whole = validated(plan.inherited(record, plan.ORDER))
    # [spark] may hold credentials, and says nothing of the results.
    record["config"] = whole.model_dump(mode="json", exclude={"spark"})
    record["versions"] = record["versions"] or {
        "prefspark": __version__,
        "python": platform.python_version(),
        "spark": spark.version,
        **{
            name: importlib.metadata.version(name)
            for name in ("numpy", "scipy", "numba", "pyarrow")
        },
    }
