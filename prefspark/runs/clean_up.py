"""Clearing away old runs."""

import contextlib

from prefspark.errors import InputError, SetupError
from prefspark.progress import log
from prefspark.runs import views
from prefspark.runs.output import Output, Run
from prefspark.runs.record import RECORD


def clean_up(output: Output, keep: int) -> None:
    """Only runs that `publish` has marked are removed, so none that is unfinished or foreign.

    Refused runs are counted apart, so that a week of them cannot push out every good one.
    """
    files, current = output.files, output.current()
    old: dict[Run, str] = {}
    for state in ("published", "refused"):
        runs = output.runs_named_in(f"history/{state}")
        order = {run: (run == current, files.read(run.marker(state)) or b"") for run in runs}
        old |= dict.fromkeys(sorted(runs, key=order.__getitem__, reverse=True)[keep:], state)
    if not old:
        return
    kept = (run for run in output.runs_named_in("runs") if run not in old)
    in_use = {run_id for run in kept for run_id in _runs_used_by(run)}
    in_use.update(*views.runs_read(output).values())
    for run in (run for run in old if run.id not in in_use):
        with contextlib.suppress(SetupError):  # Someone is repeating it.
            with run.claimed(wait=0):
                # Without its record, a half-deleted run cannot be rolled back to.
                run.delete(RECORD)
                files.delete(run.folder)
                files.delete(run.marker(old[run]))
            files.delete(f"{output.root}/history/locks/{run.id}")
            log.info("Removed the old run %s", run.id)


def _runs_used_by(run: Run) -> list[str]:
    """The run whose model this one uses, and those that its config names as rules or lists."""
    with contextlib.suppress(InputError):  # A damaged or foreign folder uses none.
        record = run.existing_record()
        model_run = record["config"].get("recommend", {}).get("from_run")
        return [
            *record.get("reads_runs", ()),
            *([run.output.run(model_run).id] if model_run else []),
        ]
    return []
