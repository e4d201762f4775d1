import json
import shutil

import pytest

pytestmark = pytest.mark.system
# `airflow dags test` always invents a logical date, so this calls the DAG itself.
RUN_DAG = """
import json, sys
import pendulum
from prefspark_nightly import dag
for task in dag.tasks:
    task.retries = 0
run = dag.test(logical_date=pendulum.parse(sys.argv[1]) if sys.argv[1:] else None)
states = {each.task_id: str(each.state) for each in run.get_task_instances()}
open("states.json", "w").write(json.dumps(states))
"""


def test_the_dag_publishes_with_and_without_a_logical_date_and_fails_red(shell, environment):
    airflow, config = environment("airflow"), shell.folder / "nightly.toml"
    shutil.copytree(shell.root / "dags", shell.folder / "dags")
    env = {
        "AIRFLOW_HOME": str(shell.folder),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
        "AIRFLOW_CONN_SPARK_DEFAULT": '{"conn_type": "spark", "host": "local[2]"}',
        "PYTHONPATH": str(shell.folder / "dags"),
        "PREFSPARK_HOME": str(shell.root),
        "PREFSPARK_ENV": str(shell.bin.parent),
        "PREFSPARK_CONFIG": str(config),
        # Airflow's own programs come first, as they do in production.
        "PATH": f"{airflow}:/usr/local/bin:/usr/bin:/bin",
    }
    shell.run([airflow / "airflow", "db", "migrate"], env=env)
    shell.run([airflow / "airflow", "dags", "reserialize"], env=env)

    def run(ratings, more="", *logical_date):
        config.write_text(
            f'output = "{shell.folder}/out"\n[ratings]\npath = "{shell.folder}/{ratings}"\n{more}'
        )
        shell.run([airflow / "python", "-c", RUN_DAG, *logical_date], env=env)
        return json.loads((shell.folder / "states.json").read_text())

    def record():
        return json.loads(
            (shell.folder / "out" / "runs" / shell.current() / "run.json").read_text()
        )

    (shell.folder / "picks.csv").write_text("expert,item_id,position\nann,1,1\n")
    more = f'[experts]\npath = "{shell.folder}/picks.csv"\n[evaluate]\nfolds = 2\n'
    assert set(run("ratings.parquet", more, "2023-06-01T03:00:00Z").values()) == {"success"}
    dated = record()
    assert dated["config"]["ratings"]["until"] == "2023-06-01T03:00:00Z"
    assert set(dated["steps"]) == {"prepare", "train", "recommend", "consensus", "evaluate"}

    assert set(run("ratings.parquet").values()) == {"success"}
    undated = record()
    assert undated["rows"]["preferences"] > dated["rows"]["preferences"]

    states = run("missing.parquet")
    assert (states["prepare"], states["publish"]) == ("failed", "upstream_failed")
    assert shell.current() == undated["run_id"]
