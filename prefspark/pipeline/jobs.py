"""A job: claim a run, do its steps, record each, and publish."""

import contextlib
import importlib.metadata
import platform
import time
from collections.abc import Iterable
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
            if self.run_id == config.recommend.from_run:
                raise InputError("recommend.from_run must name another run than --run-id.")
        if not self._continues(config):
            plan.require_inputs(self._steps(config, None), config)
            check_models(config)
        elif self.run_id is None:
            raise InputError(f"{self.name} continues a run: name it with --run-id.")
        return config

    def config_after(self, record: Record | None) -> Config:
        """The job's settings, on top of those of the steps that it follows."""
        follows = plan.STEPS if self.name == "publish" else plan.earlier(self.name)
        return validated(merged(plan.inherited(record, follows) if record else {}, self.settings))

    def execute(self, spark: SparkSession) -> Run:
        given, files = self.check(), jvm.Files(spark)
        with plain_errors(), preferring(spark, FOR_EVERY_STEP):
            output = Output(files, files.qualify(given.output or "").rstrip("/"))
            run = output.run(self.run_id or new_run_id())
            record = run.existing_record() if self._continues(given) else run.record()
            config = self.config_after(record)
            check_models(config)
            names = self._steps(config, record)
            # Opening the inputs first means that a job with the wrong ones writes nothing at all.
            inputs = {} if run.is_published() else open_inputs(spark, names, config, output)
            with run.claimed(self._lanes):
                if run.is_published():
                    self._repeat_published(spark, run, config, names)
                else:
                    scratch = f"{run.folder}/_scratch/{self._lanes[0]}"
                    workspace = Workspace.open(spark, run.folder, scratch)
                    self._work(Steps(run, config, inputs, workspace), names)
        return run

    def _continues(self, config: Config) -> bool:
        scores_alone = (
            self.name == "recommend" and config.recommend.from_run and config.ratings.place
        )
        return self.name in ("train", "recommend", "publish") and not scores_alone

    def _steps(self, config: Config, record: Record | None) -> list[str]:
        if self.name == "recommend" and config.recommend.from_run:
            # With nothing to train, it does whatever earlier steps the run still lacks.
            lacking = (step for step in plan.earlier(self.name) if plan.fault(record, step, config))
            return list(plan.outdated_by(next(lacking, self.name)))
        return {"run": plan.configured(config), "publish": []}.get(self.name, [self.name])

    @property
    def _lanes(self) -> tuple[str, ...]:
        if self.name in ("run", "publish"):
            return LANES
        return ("lists",) if self.name in plan.CHAIN else (self.name,)

    def _work(self, steps: Steps, names: list[str]) -> None:
        run, config = steps.run, steps.config
        log.info("Run %s", run.id)
        if self.name == "publish":
            self._require_complete(run, config)
        else:
            _require(run, plan.earlier(names[0]), config)
            _forget(run, tuple(plan.STEPS) if self.name == "run" else plan.outdated_by(names[0]))
        for name in names:
            _do(steps, name)
        if self.name not in plan.CHAIN:
            write_report(run)
        if self.name in ("run", "publish"):
            run.delete("_scratch")
            publish(steps.workspace.spark, run, config.publish, self.force)
        verb = "Published" if self.name in ("run", "publish") else "Wrote"
        log.info("%s %s", verb, run.folder.removeprefix("file:"))

    def _require_complete(self, run: Run, config: Config) -> None:
        """Not even force publishes half-written lists."""
        steps = [step for step in plan.configured(config) if step != "tune"] or ["prepare"]
        _require(
            run, [step for step in steps if step in plan.CHAIN], None if self.force else config
        )
        _require(run, steps[:1] if self.force else steps, None)

    def _repeat_published(
        self, spark: SparkSession, run: Run, config: Config, names: list[str]
    ) -> None:
        record, current = run.existing_record(), run.output.current()
        stored = record["steps"] if self.name == "run" else plan.earlier(self.name)
        for step in (*names, *stored):
            if fault := plan.fault(record, step, config):
                raise InputError(
                    f"Run {run.id} is published and cannot change: {fault}. Use a new run id."
                )
        # Publishing the current run again completes whatever a kill left undone.
        if self.name == "publish" or (self.name == "run" and current == run):
            # A rollback goes by today's [publish], not by that of the old run.
            today = (current and current.record()) or record
            settings = merged({"publish": today["config"]["publish"]}, self.settings)
            publish(spark, run, validated(settings).publish, self.force)
        log.info("Run %s is %s", run.id, "current" if run.output.current() == run else "unchanged")


def _require(run: Run, steps: Iterable[str], config: Config | None) -> None:
    for step in steps:
        if fault := plan.fault(run.record(), step, config):
            raise InputError(f"Run {run.id} is incomplete: {fault}. Run {step} first.")


def _forget(run: Run, steps: tuple[str, ...]) -> None:
    """Unrecord the steps before touching their files, so that half of one never counts as done."""
    is_new = run.record() is None
    tables = [table for step in steps for table in plan.STEPS[step].leaves.split()]
    with run.editing() as record:
        for part, names in (("steps", steps), ("seconds", steps), ("rows", tables)):
            record[part] = {key: value for key, value in record[part].items() if key not in names}
    if not is_new:
        run.output.files.delete(run.marker("refused"))
        for table in tables:
            run.delete(table)


def _do(steps: Steps, name: str) -> None:
    run, spark, started = steps.run, steps.workspace.spark, time.perf_counter()
    try:
        with working(name, jvm.task_progress):
            done = getattr(steps, name)()
        finished = time.perf_counter()
        with preferring(spark, SMALL_QUERIES):
            described = done.describe()
    finally:
        steps.workspace.clear_shelves()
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
    whole = validated(plan.inherited(record))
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
