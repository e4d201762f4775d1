"""Opening the inputs that a job's steps read, before anything is written."""

from collections.abc import Iterable
from typing import NamedTuple

from prefspark.config.schema import Config
from prefspark.errors import Faults, InputError
from prefspark.reading.listing import decoded, parent
from prefspark.reading.sources import read
from prefspark.reading.staging import Staging
from prefspark.runner import plan
from prefspark.runs.output import Run
from prefspark.tables.columns import Input, Wanted

# These may be tables of earlier runs: last week's lists, to exclude or to measure.
FROM_EARLIER_RUNS = ("recommend", "evaluate.lists")
RUN_TABLES = {table for step in plan.STEPS.values() for table in step.writes}


class Opened(NamedTuple):
    tables: dict[str, Input]
    runs_read: set[str]  # The ids of the earlier runs that they lie in.


def open_inputs(staging: Staging, steps: Iterable[str], config: Config, run: Run) -> Opened:
    """The faults of all the inputs are named together."""
    reads, opened, faults = plan.inputs_of(steps), Opened({}, set()), Faults()
    for key, source in config.sources().items():
        with faults.gathering():
            roots = staging.files.matches(source.path) if source.path else []
            if roots:
                roots = _apart(key, roots, run, opened.runs_read)
            elif source.path:  # It may overlap the output, though nothing is there yet.
                _apart(key, [staging.files.absolute(source.path)], run, opened.runs_read)
            if not plan.is_among(key, reads):
                continue
            if source.path and not roots:
                raise InputError(f"Cannot read {key}: the path {source.path} does not exist.")
            opened.tables[key] = table = read(staging, Wanted.of(key, source, config), roots)
            if source.table:
                folders = {parent(decoded(file)) for file in table.frame.inputFiles()}
                _apart(key, sorted(folders), run, opened.runs_read)
    faults.raise_if_any()
    return opened


def _apart(key: str, paths: list[str], run: Run, runs_read: set[str]) -> list[str]:
    """The paths to read, none of which the job could overwrite. It adds to `runs_read`."""
    usable, output = [], run.output
    for path in paths:
        inside = output.files.resolved(path).removeprefix(f"{output.root}/runs/")
        run_id, table, *_ = [*inside.split("/"), ""]
        is_of_a_run = ":/" not in inside and table in RUN_TABLES
        if is_of_a_run and run_id == run.id and len(paths) > 1:
            continue  # A pattern over all runs also finds what a failed attempt at this one left.
        if is_of_a_run and run_id != run.id and plan.is_among(key, FROM_EARLIER_RUNS):
            runs_read.add(run_id)
        else:
            output.refuse_overlap(key, path)
        usable.append(path)
    return usable
