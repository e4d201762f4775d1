"""A job: claim a run, do its steps, and publish."""

import contextlib
from dataclasses import dataclass
from datetime import UTC, datetime

from pyspark.sql import SparkSession

from prefspark.config.loading import Settings, merged, valid_part, validated
from prefspark.config.recommenders import check_models
from prefspark.config.schema import Config
from prefspark.errors import Faults, InputError
from prefspark.progress import log, shown
from prefspark.reading.staging import Staging
from prefspark.report.page import write_report
from prefspark.runner import plan
from prefspark.runner.bookkeeping import do_step, forget_steps, record_runs_used, require_steps
from prefspark.runner.from_run import FromRunSteps
from prefspark.runner.inputs import Opened, open_inputs
from prefspark.runner.run_steps import Steps
from prefspark.runs.checks import require_whole
from prefspark.runs.output import LANES, Output, Run
from prefspark.runs.publishing import publish
from prefspark.runs.record import Record, checked_run_id, new_run_id
from prefspark.runs.views import check_database
from prefspark.spark.failures import plain_errors
from prefspark.spark.files import Files
from prefspark.spark.settings import FOR_EVERY_STEP, preferring
from prefspark.spark.workspace import SCRATCH, Workspace

JOBS = ("run", *plan.STEPS, "publish")


@dataclass(frozen=True)
class Job:
    name: str
    settings: Settings
    run_id: str | None = None
    force: bool = False

    def check(self) -> Config:
        """Find what faults can be found without Spark."""
        if self.name not in JOBS:
            raise InputError(f"Unknown job {self.name!r}. It must be one of {', '.join(JOBS)}.")
        faults, config = Faults(), valid_part(self.settings)
        with faults.gathering():
            validated(self.settings)
        # A key that was refused also looks unset, which is not worth a second sentence.
        is_valid, continues = not faults, self._continues(config)
        if "output" not in self.settings or (is_valid and not config.output):
            faults.append("Set output to the folder for results, as in --set output=out")
        if self.run_id is not None:
            with faults.gathering():
                checked_run_id(self.run_id, config.output or "")
            if self.run_id == config.recommend.from_run:
                faults.append("recommend.from_run must name another run than --run-id.")
        elif continues:
            faults.append(f"{self.name} continues a run: name it with --run-id.")
        if not continues:
            with faults.gathering():
                check_models(config)
        if not continues and is_valid:
            with faults.gathering():
                plan.require_inputs(self._steps(config, None), config)
        faults.raise_if_any()
        return config

    def execute(self, spark: SparkSession) -> Run:
        given, files, opened_at = self.check(), Files(spark), datetime.now(UTC)
        with plain_errors(), preferring(spark, FOR_EVERY_STEP):
            output = Output(files, files.resolved(files.absolute(given.output or "")))
            run = output.run(self.run_id or new_run_id())
            record = run.existing_record() if self._continues(given) else run.record()
            config = plan.config_after(self.name, self.settings, record)
            check_models(config)
            if names := self._steps(config, record):
                plan.require_inputs(names, config)
            with Staging(spark, f"{run.folder}/{SCRATCH}") as staging:
                # Opening the inputs first means that a job with the wrong ones leaves nothing.
                faults, inputs = Faults(), Opened({}, set())
                if config.publish.database and self.name in ("run", *plan.CHAIN, "publish"):
                    with faults.gathering():
                        check_database(spark, config.publish.database)
                if not run.is_published():
                    with faults.gathering():
                        inputs = open_inputs(staging, names, config, run)
                faults.raise_if_any()
                with run.claimed(self._lanes):
                    if run.is_published():
                        self._repeat_published(spark, run, config, names)
                    else:
                        lane = self._lanes[0]
                        workspace = Workspace.for_job(spark, run.folder, lane, output.confirm_locks)
                        kind = FromRunSteps if config.recommend.from_run else Steps
                        steps = kind(run, config, inputs.tables, workspace, opened_at)
                        self._work(steps, names, inputs.runs_read)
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

    def _work(self, steps: Steps, names: list[str], runs_read: set[str]) -> None:
        run, config = steps.run, steps.config
        log.info("Run %s", run.id)
        if self.name == "publish":
            self._require_complete(run, config)
            require_whole(steps.workspace.spark, run)
        else:
            require_steps(run, plan.earlier(names[0]), config)
            forget_steps(
                run, tuple(plan.STEPS) if self.name == "run" else plan.outdated_by(names[0])
            )
            model_run = config.recommend.from_run if names[0] in plan.CHAIN else None
            record_runs_used(run, model_run, runs_read)
        with steps.workspace.emptied_shelves():
            for name in names:
                do_step(steps, name)
        if self.name in ("run", "publish"):
            run.delete(SCRATCH)
            publish(steps.workspace.spark, run, config.publish, self.force, write_report)
        elif self.name not in plan.CHAIN:
            write_report(run)
        verb = "Published" if self.name in ("run", "publish") else "Wrote"
        log.info("%s %s", verb, shown(run.folder))

    def _require_complete(self, run: Run, config: Config) -> None:
        """Not even force publishes half-written lists."""
        steps = [step for step in plan.configured(config) if step != "tune"] or ["prepare"]
        require_steps(
            run, [step for step in steps if step in plan.CHAIN], None if self.force else config
        )
        require_steps(run, steps[:1] if self.force else steps, None)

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
            today = record
            with contextlib.suppress(InputError):  # Damage there is a reason to roll back.
                today = run.output.current_record() or record
            settings = merged({"publish": today["config"]["publish"]}, self.settings)
            require_whole(spark, run)
            publish(spark, run, validated(settings).publish, self.force, write_report)
        log.info("Run %s is %s", run.id, "current" if run.output.current() == run else "unchanged")
