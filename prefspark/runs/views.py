"""Catalog views that point at the current run's tables."""

import re

from py4j.protocol import Py4JJavaError
from pyspark.errors import AnalysisException
from pyspark.sql import SparkSession

from prefspark.errors import InputError
from prefspark.runs.output import Output, Run
from prefspark.spark import jvm
from prefspark.tables.columns import quoted

VIEWS = (
    "preferences", "recommendations", "similar_items", "reasons", "consensus",
    "consensus_metrics", "metrics", "comparisons", "user_metrics", "rejected",
)  # fmt: skip
READERS = "history/views"  # A file for each database, with the ids of the runs that it reads.


def check_database(spark: SparkSession, database: str) -> None:
    try:
        spark.sql(f"CREATE DATABASE IF NOT EXISTS {_name(database)}")
    except (AnalysisException, Py4JJavaError) as error:
        raise InputError(
            f"The catalog refuses publish.database = {database!r}. {jvm.reason(error)}"
        ) from error


def view_changes(spark: SparkSession, run: Run, database: str) -> list[str]:
    """The SQL that points the views at the run. What could go wrong does so here, beforehand."""
    check_database(spark, database)
    statements, tables = [], run.existing_record()["rows"]
    for table in VIEWS:
        view = _name(f"{database}.{table}")
        exists = spark.catalog.tableExists(view)
        properties = spark.sql(f"SHOW TBLPROPERTIES {view}").collect() if exists else []
        is_ours = any(each.key == "prefspark" for each in properties)
        if table in tables:
            if exists and not is_ours:
                raise InputError(
                    f"{database}.{table} is not ours to replace. Set another publish.database."
                )
            path = re.sub(r"[*?\[\]{}\\]", r"\\\g<0>", f"{run.folder}/{table}")  # Not a pattern.
            statements.append(
                f"CREATE OR REPLACE VIEW {view} TBLPROPERTIES ('prefspark' = 'true') "
                f"AS SELECT * FROM parquet.{quoted(path)}"
            )
        elif is_ours:  # It would dangle once the earlier run is cleared away.
            statements.append(f"DROP VIEW {view}")
    return statements


def move_views(spark: SparkSession, run: Run, database: str, statements: list[str]) -> None:
    """Until all have moved, the views are noted as reading both runs."""
    _note(run.output, database, {*runs_read(run.output).get(database.lower(), ()), run.id})
    for statement in statements:
        spark.sql(statement)
    _note(run.output, database, {run.id})


def runs_read(output: Output) -> dict[str, list[str]]:
    """For each database, the ids of the runs that its views read."""
    folder = f"{output.root}/{READERS}"
    return {
        name: (output.files.read(f"{folder}/{name}") or b"").decode(errors="replace").split()
        for name in output.files.names(folder)
        if not name.startswith(".")
    }


def note_unless_known(run: Run, database: str) -> None:
    """For a run whose views were made without a note."""
    if database.lower() not in runs_read(run.output):
        _note(run.output, database, {run.id})


def _note(output: Output, database: str, run_ids: set[str]) -> None:
    output.write(f"{READERS}/{database.lower()}", "\n".join(sorted(run_ids)).encode())


def _name(dotted: str) -> str:
    return ".".join(map(quoted, dotted.split(".")))
