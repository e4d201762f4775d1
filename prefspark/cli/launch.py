"""Running a job from the command line, and printing what it found."""

import contextlib

from prefspark.cli import printing
from prefspark.cli.startup import (
    spark_for,
)
from prefspark.config.loading import Settings
from prefspark.errors import InputError
from prefspark.pipeline.jobs import Job
from prefspark.runs.stored import StoredRun


def launch(name: str, settings: Settings, run_id: str | None, force: bool = False) -> None:
    job = Job(name, settings, run_id, force)
    config = job.check()
    if run_id:  # The session must suit the settings that the job inherits, such as a catalog.
        with contextlib.suppress(InputError):
            config = job.config_after(StoredRun.open(config.output, run_id).record)
    run = job.execute(spark_for(job, config))
    steps = run.existing_record()["steps"]
    if name in ("run", "evaluate") and "evaluate" in steps:
        printing.metrics(run.small_table("metrics"), run.small_table("comparisons"))
    if name == "consensus":
        printing.consensus(steps["consensus"]["report"]["topics"])
        printing.consensus_metrics(run.small_table("consensus_metrics"))
    if name == "tune":
        printing.trials(run.small_table("trials"))
