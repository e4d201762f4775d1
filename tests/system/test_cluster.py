import contextlib
import json
import shutil

import pandas as pd
import pytest
import samples

pytestmark = pytest.mark.system
BOOKS = "experts.path={root}/prefspark/demo/data-structure-books.csv"


def submit(shell, name, *assignments, run_id="r"):
    return [
        shell.root / "docker" / "entrypoint.sh",
        *shell.job(name, *assignments, run_id=run_id)[1:],
    ]


def test_every_job_on_executors_that_have_neither_code_nor_dependencies(
    shell, cluster, environment
):
    """Spark 4.0, with a Python that has no packages and a home folder that cannot be written."""
    programs = environment("spark40")
    shell.run(["make", "-C", shell.root, "bundle", f"DIST={shell.folder}/dist"])
    shell.run([shell.bin / "python", "-m", "venv", "--without-pip", "bare"])
    env, _ = cluster(programs, {"HOME": "/proc/nowhere", "XDG_CACHE_HOME": "/proc/nowhere"})
    bare = [
        "--conf", f"spark.pyspark.python={shell.folder}/bare/bin/python",
        "--conf", f"spark.pyspark.driver.python={programs}/python",
        "--conf", "spark.executorEnv.HOME=/proc/nowhere",
    ]  # fmt: skip
    shipped = [
        "--py-files", "dist/prefspark.zip",
        "--archives", "dist/packages.tar#packages",
        "--conf", "spark.executorEnv.PYTHONPATH=packages",
    ]  # fmt: skip
    knn = "recommend.model=pref_item_knn"

    def run(options, name, *assignments, run_id="manual__2027-01-02T03:00:00+00:00", status=0):
        own = env | {"SPARK_SUBMIT_OPTIONS": " ".join(bare + options)}
        return shell.run(submit(shell, name, knn, *assignments, run_id=run_id), status, own)

    run([], "run", "engine=joins", "output=plain")
    assert "The executors' Python cannot import" in run([], "prepare", status=1)
    for name in ("prepare", "train", "recommend"):
        run(shipped, name, "block_mb=0.15")
    run([], "publish")
    pd.testing.assert_frame_equal(shell.table(), shell.table(output="plain"), rtol=1e-6)
    run([], "consensus", BOOKS.format(root=shell.root), run_id="other")
    run(shipped, "evaluate", "evaluate.folds=2", run_id="other")
    run(shipped, "tune", "tune.trials=2", "tune.algorithms=item_knn", run_id="other")
    record = json.loads((shell.folder / "out" / "runs" / "other" / "run.json").read_text())
    assert record["versions"]["spark"].startswith("4.0.")
    assert (record["rows"]["consensus"], record["rows"]["trials"]) == (16, 2)
    assert record["rows"]["metrics"] > 0


def test_losing_a_machine_in_the_middle_of_als(shell, cluster):
    samples.planted(3000, 400, 40).to_parquet(shell.folder / "ratings.parquet")
    settings = ("block_mb=1.2", "models.pref_als.iterations=10")
    shell.run(shell.job("run", *settings, "output=local"))
    env, (worker, _) = cluster(shell.bin, {})

    def executors():  # The shell that launched the worker may have left a child too.
        return [each for each in worker.children() if each.name() == "java"]

    def run_and_kill(find_victims, working_files, enough, *output):
        shutil.rmtree(shell.folder / "out", ignore_errors=True)
        process = shell.start(submit(shell, "run", *settings, *output), env)
        run, seen = shell.folder / "out" / "runs" / "r", set()

        def is_iterating():
            with contextlib.suppress(FileNotFoundError):
                seen.update(run.glob(f"_scratch/{working_files}"))
            return len(seen) >= enough

        shell.wait_for(is_iterating)
        assert not (run / "model" / "_SUCCESS").exists()
        (victim,) = find_victims()
        shell.kill(victim)
        shell.finish(process)
        assert not (run / "_scratch").exists()
        pd.testing.assert_frame_equal(shell.table(), shell.table(output="local"), check_exact=True)

    # As on HDFS, blocks pass through the shuffle, whose files are lost with the executor.
    # Levels, three tables of blocks and the start come first. Next is ALS's first saved state.
    mount = f"spark.hadoop.fs.viewfs.mounttable.test.link./work={shell.folder.as_uri()}"
    run_and_kill(executors, "lists/*/_SUCCESS", 6, mount, "output=viewfs://test/work/out")
    # In a mounted folder, each block of each join is a file.
    run_and_kill(lambda: [worker], "lists-shelves/*", 60)
    expected = samples.lists(
        samples.model("pref_als", iterations=10),
        samples.in_blocks(pd.read_parquet(shell.folder / "ratings.parquet")),
    )
    samples.assert_same_lists(
        shell.table(), expected.set_axis(["user_id", "item_id", "rank", "score"], axis=1), 1e-3
    )


def test_the_compose_file(shell):
    compose = shutil.which("docker-compose") or pytest.skip("docker-compose is not installed")
    file = shell.root / "docker" / "compose.yaml"
    services = json.loads(
        shell.run([compose, "-f", file, "--profile", "*", "config", "--format", "json"])
    )["services"]
    assert set(services) == {"master", "worker", "job", "airflow"}
    assert {port["host_ip"] for each in services.values() for port in each.get("ports", [])} == {
        "127.0.0.1"
    }
    assert all("healthcheck" in services[name] for name in ("master", "worker"))
