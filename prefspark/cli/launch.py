"""Running a job from the command line, and printing what it found."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

from prefspark.cli import printing
from prefspark.cli.startup import Startup
from prefspark.config.loading import Settings, validated
from prefspark.errors import InputError
from prefspark.runner.plan import config_after
from prefspark.runs.stored import StoredRun


def launch(name: str, settings: Settings, run_id: str | None, force: bool = False) -> None:
    try:
        config = validated(settings)
    except InputError:
        from prefspark.runner.jobs import Job

        config = Job(name, settings, run_id, force).check()  # It names the other faults too.
    if run_id:  # The session must suit the settings that the job inherits, such as a catalog.
        with contextlib.suppress(InputError):
            config = config_after(name, settings, StoredRun.open(config.output, run_id).record)
    startup = Startup(name, config, force)
    with ThreadPoolExecutor(1) as background:
        background.submit(startup.launch)  # If it fails, `spark` tries again and says why.
        from prefspark.runner.jobs import Job

        job = Job(name, settings, run_id, force)
        job.check()
    run = job.execute(startup.spark())
    steps = run.existing_record()["steps"]
    if name in ("run", "evaluate") and "evaluate" in steps:
        printing.metrics(run.small_table("metrics"), run.small_table("comparisons"))
    if name == "consensus":
        printing.consensus(steps["consensus"]["report"]["topics"])
        printing.consensus_metrics(run.small_table("consensus_metrics"))
    if name == "tune":
        printing.trials(run.small_table("trials"))
