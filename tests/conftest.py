import itertools
import json
import os
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import settings

import prefspark
from prefspark.spark import session

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    warehouse = tmp_path_factory.mktemp("warehouse")
    own = {"spark.master": "local[2]", "spark.sql.warehouse.dir": str(warehouse)}
    started = session.start(own, session.Workload(is_small=True))
    yield started
    started.stop()


@pytest.fixture(scope="session")
def data():
    folder = os.environ.get("PREFSPARK_DATA")
    if not folder:
        pytest.skip("set PREFSPARK_DATA to the folder of public data sets (docs/development.md)")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def ml100k(data):
    return pd.read_parquet(data / "ml-100k" / "ratings.parquet")


class Stored:
    """A run's folder, read as a user would."""

    def __init__(self, folder):
        self.folder = Path(str(folder).removeprefix("file:"))

    def __getitem__(self, table):
        return pd.read_parquet(self.folder / table)

    @property
    def record(self):
        return json.loads((self.folder / "run.json").read_text())

    def lists(self):
        rows = self["recommendations"].sort_values(["user_id", "rank"])
        return rows.groupby("user_id")["item_id"].agg(list).to_dict()


@pytest.fixture
def job(spark, tmp_path):
    """Run a job into tmp_path/out. A pandas frame among the settings is saved as Parquet first."""
    serial = itertools.count()

    def saved(value):
        if not isinstance(value, pd.DataFrame):
            return value
        path = tmp_path / f"input-{next(serial)}.parquet"
        value.to_parquet(path)
        return path

    def run(config, name="run", run_id=None, force=False):
        quick = {"output": tmp_path / "out", "recommend.samples": 0, "recommend.similar": 0}
        given = {key: saved(value) for key, value in (quick | config).items()}
        return Stored(prefspark.run(spark, given, name, run_id, force))

    return run
