import contextlib
import os
import re
import signal
import sys
import time

import numpy as np
import pandas as pd
import psutil
import pytest
import samples

pytestmark = pytest.mark.system


def test_a_kill_at_any_point_leaves_the_published_run_whole(shell):
    shell.run(shell.job("run", run_id="first"))
    expected, second = shell.table(), shell.folder / "out" / "runs" / "second"
    for sign in ("preferences", "model", "recommendations", "report.html"):
        process = shell.start(shell.job("run", run_id="second"))
        shell.wait_for((second / sign).exists)
        shell.kill(process)
        process.wait()
        assert shell.current() == "first" or sign == "report.html"
        pd.testing.assert_frame_equal(shell.table(), expected)
    shell.run(shell.job("run", run_id="second"))
    assert shell.current() == "second"
    pd.testing.assert_frame_equal(shell.table(), expected)


def test_two_runs_at_once_and_a_failing_disk(shell):
    for process in [shell.start(shell.job("run", run_id=name)) for name in ("a", "b")]:
        shell.finish(process)
    published, expected = shell.current(), shell.table()
    assert len(expected) == 400 * 10
    # No file may grow past 2 MB, which stops the job's writes as a full disk would.
    path, newcomers = shell.folder / "ratings.parquet", samples.planted(8600, 300, 40)
    pd.concat([pd.read_parquet(path), newcomers.eval("user_id = user_id + 400")]).to_parquet(path)
    shell.run(["prlimit", "--fsize=2000000", *shell.job("run", run_id="c")], status=1)
    assert shell.current() == published
    pd.testing.assert_frame_equal(shell.table(), expected)
    shell.run(shell.job("run", run_id="c"))
    assert len(shell.table()) == 9000 * 10


def test_sparks_log_is_shown_if_asked_for_and_a_wrong_setting_is_named(shell):
    assert "INFO DAGScheduler" in shell.run(
        shell.job("prepare", "spark.log.level=INFO", "items=x"), 2
    )
    said = shell.run(shell.job("run", "spark.driver.memory=100m"), 1)
    assert "Insufficient driver memory" in said.splitlines()[-1]
    assert "Traceback" not in said


def test_spark_submit_with_one_gigabyte_and_extreme_skew(shell):
    rows = [(0, item, 1 + item % 5) for item in range(20_000)]
    rows += [(user, item, 3) for user in range(1, 30_000) for item in (0, 1 + user % 50)]
    samples.frame(rows).to_parquet(shell.folder / "ratings.parquet")
    submit = [
        "spark-submit",
        "--master",
        "local[2]",
        "--driver-memory",
        "1g",
        shell.root / "jobs" / "run.py",
    ]
    shell.run([*submit, *shell.job("run", "recommend.model=pref_item_knn")[2:]])
    # Only the 50 small groups' items have item 0 as a neighbour, with this cosine.
    own = shell.table().query("user_id == 1")
    assert len(own) == 10
    raters = samples.frame(rows)["item_id"].value_counts()[own["item_id"]].to_numpy()
    np.testing.assert_allclose(own["score"], 0.5 * np.sqrt(raters / 30_000), rtol=1e-6)
    said = shell.run([*submit, *shell.job("run", "ratings.rating=stars")[2:]], status=2)
    assert "has no column 'stars'" in said
    assert "Traceback" not in said


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_outside_the_checkout(shell, checkout, source):
    if source == "wheel":
        shell.run([sys.executable, "-m", "build", "--wheel", "--outdir", "dist", checkout])
        (package,) = (shell.folder / "dist").glob("*.whl")
    else:
        git = ["git", "-C", checkout, "-c", "user.name=test", "-c", "user.email=test@example.com"]
        for arguments in (["init"], ["add", "."], ["commit", "-m", "Test"]):
            shell.run([*git, *arguments])
        package = f"git+{checkout.as_uri()}"
    # The dependencies are the test environment's; only prefspark comes from the package.
    shell.run([sys.executable, "-m", "pip", "install", "--no-deps", "--target", "site", package])
    env = {
        "PYTHONPATH": str(shell.folder / "site"),
        "NUMBA_CACHE_DIR": str(shell.folder / "compiled"),
    }
    where = shell.run(
        [sys.executable, "-c", "import prefspark; print(prefspark.__file__)"], env=env
    )
    assert where.startswith(str(shell.folder / "site"))
    command = shell.folder / "site" / "bin" / "prefspark"
    if source == "wheel":
        said = shell.run([command, "demo"], env=env)
        assert all(
            text in said for text in ("DS1 ", "0.383929", "User 1000", "consensus", "favourites")
        )
        assert "WARN" not in said
    else:
        shell.run([command, *shell.job("run")[1:]], env=env)
        assert len(shell.table()) == 400 * 10
    assert os.listdir(shell.folder / "compiled")


def test_ctrl_c_says_one_line_and_the_users_collector_wins(shell):
    job = shell.job("run", "spark.driver.extraJavaOptions=-XX:+UseG1GC", run_id="a")
    process = shell.start(["setsid", *job])
    shell.wait_for((shell.folder / "out" / "runs" / "a" / "preferences").exists)
    (java,) = (each for each in process.children() if each.name() == "java")
    assert [each for each in java.cmdline() if re.fullmatch("-XX:.*GC", each)] == ["-XX:+UseG1GC"]
    os.killpg(process.pid, signal.SIGINT)  # A terminal signals the JVM too.
    said = shell.finish(process, status=1)
    assert said.splitlines()[-1] == "Interrupted."
    assert "Traceback" not in said
    assert "Exception" not in said
    assert not (shell.folder / "out" / "CURRENT").exists()


def test_two_million_items_get_lists_in_bounded_memory(shell):
    random, count = np.random.default_rng(0), 2_000_000
    items = np.append(np.arange(count), random.choice(count, count, replace=False) // 50)
    users = random.integers(100_000, size=len(items))
    ratings = pd.DataFrame({"user_id": users, "item_id": items, "rating": 1 + items % 5})
    ratings.drop_duplicates().to_parquet(shell.folder / "ratings.parquet")
    job = shell.job("run", "models.pref_als.iterations=1", "spark.master=local[2]")
    process, peak = shell.start(job, {"JAVA_TOOL_OPTIONS": ""}), 0
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            family = (process, *process.children(recursive=True))
            peak = max(peak, sum(each.memory_info().rss for each in family))
        time.sleep(0.5)
    assert process.returncode == 0, shell.logs[process].read_text()[-3000:]
    assert peak < 8e9
    assert len(shell.table()) == 100_000 * 10
    similar = shell.folder / "out" / "runs" / shell.current() / "similar_items"
    assert pd.read_parquet(similar, columns=["item_id"])["item_id"].nunique() == count
