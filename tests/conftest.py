import io
import itertools
import os
import pickle
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
import samples
from hypothesis import settings
from pyspark import cloudpickle

import prefspark
from prefspark.config.loading import nested, validated
from prefspark.reading.staging import Staging
from prefspark.runner.inputs import open_inputs
from prefspark.runner.plan import STEPS
from prefspark.runs.output import Output
from prefspark.spark import session
from prefspark.spark.failures import plain_errors
from prefspark.spark.settings import FOR_EVERY_STEP, SMALL_QUERIES, preferring
from prefspark.tables.ratings import RatingsCheck

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
ON_EXECUTORS = ("auto", "blocks", "errors", "evaluation", "kernels", "models", "spark")


class AsOnAnExecutor(pickle.Unpickler):
    """A local worker can import anything. A cluster's lack the driver's libraries."""

    def find_class(self, module, name):
        package, _, inner = module.partition(".")
        assert package != "prefspark" or inner.startswith(ON_EXECUTORS), f"{module}.{name}"
        return super().find_class(module, name)


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    warehouse = tmp_path_factory.mktemp("warehouse")
    own = {"spark.master": "local[2]", "spark.sql.warehouse.dir": str(warehouse)}
    # Tests repeat the same few queries, and by default Spark keeps the code of only 100.
    own["spark.sql.codegen.cache.maxEntries"] = "10000"
    started = session.start(own, session.Workload(is_small=True))
    kind = type(started.range(0))
    map_in_arrow = kind.mapInArrow

    def checked_map(frame, function, *arguments):
        AsOnAnExecutor(io.BytesIO(cloudpickle.dumps(function))).load()
        return map_in_arrow(frame, function, *arguments)

    kind.mapInArrow = checked_map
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


@pytest.fixture(scope="session")
def generated():
    """Ratings for the checks that must also run without public data."""
    return samples.planted(400, 200, 25)


@pytest.fixture
def opened(spark, tmp_path):
    """Save text, bytes or a pandas frame under a name, and open it as an input."""

    def run(content, name="ratings.csv", key="ratings", **settings):
        path = tmp_path / name
        if isinstance(content, pd.DataFrame):
            content.to_parquet(path, partition_cols=settings.pop("by", None))
        elif content is not None:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        config = validated(nested({key: {"path": str(path)} | settings}))
        output = Output(staging.files, f"file:{tmp_path.parent}/unused")
        return open_inputs(staging, STEPS, config, output.run("a")).tables[key]

    with preferring(spark, FOR_EVERY_STEP | SMALL_QUERIES), Staging(spark, "") as staging:
        yield run


@pytest.fixture
def checked(opened, spark):
    """As `opened`, for ratings: their usable `rows`, and the verdict."""

    def run(*file, **settings):
        with plain_errors():
            table = opened(*file, **settings)
            check = RatingsCheck(table, table.source)
            rows = check.usable_rows().localCheckpoint()
            return SimpleNamespace(rows=rows, **vars(check.verdict()))

    return run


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
        return samples.Stored(prefspark.run(spark, given, name, run_id, force))

    return run
