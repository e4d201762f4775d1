"""The nightly job as an Airflow 3 DAG. All its logic is in the jobs; see docs/airflow.md."""

import os
from datetime import UTC, datetime, timedelta

from airflow.providers.apache.spark.operators.spark_submit import SparkSubmitOperator
from airflow.sdk import DAG

HOME = os.environ.get("PREFSPARK_HOME", "/opt/prefspark")  # The folder that has jobs/.
ENV = os.environ.get("PREFSPARK_ENV", f"{HOME}/.venv")  # The environment that has prefspark.
CONFIG = os.environ.get("PREFSPARK_CONFIG", f"{HOME}/conf/cluster.toml")
# A run that is triggered by hand has no logical date.
UNTIL = "{{ (dag_run.logical_date or dag_run.run_after).isoformat() }}"


def job(name: str, *options: str) -> SparkSubmitOperator:
    return SparkSubmitOperator(
        task_id=name,
        name=f"prefspark {name}",
        application=f"{HOME}/jobs/{name}.py",
        application_args=[
            *("--config", CONFIG),
            *("--run-id", "{{ run_id }}"),
            *("--set", f"ratings.until={UNTIL}"),
            *options,
        ],
        # Airflow's own pyspark is a client only, and its Python does not have prefspark.
        spark_binary=f"{ENV}/bin/spark-submit",
        env_vars={"PYSPARK_PYTHON": f"{ENV}/bin/python"},
    )


with DAG(
    "prefspark_nightly",
    schedule="0 3 * * *",
    start_date=datetime(2020, 1, 1, tzinfo=UTC),
    catchup=False,
    max_active_runs=1,
    default_args={"retries": 2, "retry_delay": timedelta(minutes=5)},
) as dag:
    recommend, publish = job("recommend"), job("publish")
    job("prepare") >> job("train") >> recommend >> publish
    job("consensus", "--if-configured") >> recommend
    job("evaluate", "--if-configured") >> publish
