import json
import shutil
import threading

import numpy as np
import pandas as pd
import pytest
import samples
from samples import Stored

from prefspark import InputError
from prefspark.errors import SetupError
from prefspark.runs.output import Output
from prefspark.runs.record import checked_run_id
from prefspark.spark.failures import plain_errors
from prefspark.spark.files import Files

DATA = samples.planted(40, 30, 8)
SCHEDULED = "manual__2027-01-02T03:00:00+00:00"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def config(tmp_path):
    DATA.to_parquet(tmp_path / "ratings.parquet")
    return {"ratings.path": tmp_path / "ratings.parquet", "recommend.model": "item_popularity"}


def current(out):
    return (out / "CURRENT").read_text().strip()


def snapshot(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def finished_copy(out, source, run_id, change=lambda record: None):
    """An unpublished run like `source`, without the time that making one takes."""
    shutil.copytree(out / "runs" / source, out / "runs" / run_id)
    path = out / "runs" / run_id / "run.json"
    record = json.loads(path.read_text()) | {
        "run_id": run_id,
        "started": pd.Timestamp.now("UTC").isoformat(),
    }
    change(record)
    path.write_text(json.dumps(record))


def test_steps_share_a_schedulers_id_and_a_published_run_never_changes(job, config, out):
    config |= {"output": out.as_uri()}
    job(config, "prepare", SCHEDULED)
    with pytest.raises(InputError, match="its train step has not finished"):
        job(config, "recommend", SCHEDULED)
    with pytest.raises(InputError, match=r"preference\.beta was 0\.5 .* Run prepare first"):
        job({"preference.beta": 0}, "train", SCHEDULED)
    job({}, "train", SCHEDULED)
    with pytest.raises(InputError, match=r"\[experts\] needs a path"):
        job({"experts.topic": "genre"}, "recommend", SCHEDULED)
    with pytest.raises(InputError, match="incomplete"):
        job({}, "publish", SCHEDULED, force=True)
    for _ in range(2):
        run = job({}, "recommend", SCHEDULED)
    assert not (out / "CURRENT").exists()
    job({}, "publish", SCHEDULED)
    assert (current(out), len(run["recommendations"])) == (SCHEDULED, 400)
    assert run.record["format_version"] == 1
    assert {"prepare", "train", "recommend"} <= set(run.record["seconds"])

    before = snapshot(run.folder)
    for name in ("run", "prepare", "publish"):
        job(config, name, SCHEDULED)
    with pytest.raises(InputError, match=r"cannot change: recommend\.n was 10 .* is now 3"):
        job(config | {"recommend.n": 3}, "run", SCHEDULED)
    with pytest.raises(InputError, match="cannot change"):
        job(config, "evaluate", SCHEDULED)
    assert snapshot(run.folder) == before


def test_suspect_runs_are_kept_but_not_published_and_force_rolls_back(job, config, out):
    job(config | {"ratings.until": "2025-01-08"}, run_id="good")
    with pytest.raises(InputError, match=r"kept but not published: its until .* is older"):
        job(config | {"ratings.until": "2025-01-01"}, run_id="backfill")
    faults = {
        "20 users, far fewer": lambda record: record["steps"]["recommend"].update(users=20),
        "50% of its rows are fallback": lambda record: record["steps"]["recommend"].update(
            fallback_rows=200
        ),
        "9 ratings, far fewer": lambda record: record["rows"].update(preferences=9),
        "8 ratings, far fewer": lambda record: (
            record["rows"].update(preferences=8),
            record["config"]["recommend"].update(from_run="good"),
        ),
    }
    for number, (message, change) in enumerate(faults.items()):
        finished_copy(out, "good", f"bad{number}", change)
        with pytest.raises(InputError, match=message):
            job({}, "publish", f"bad{number}")
    assert current(out) == "good"
    job({}, "publish", "backfill", force=True)
    assert current(out) == "backfill"
    with pytest.raises(InputError, match="rollback"):
        job({}, "publish", "good")
    job({}, "publish", "good", force=True)
    assert current(out) == "good"


def rekeyed(table):
    return table.assign(item_id=table["item_id"] + 1000)


def shuffled(column):
    order = np.random.default_rng(0).permutation(40)
    return lambda table: table.assign(**{column: order[table[column]]})


BROKEN_INPUTS = {
    "swapped": lambda table: table.rename(columns={"user_id": "item_id", "item_id": "user_id"}),
    "re-keyed": rekeyed,
    "items shuffled": shuffled("item_id"),
    "users shuffled, and no times": lambda table: shuffled("user_id")(table).iloc[:, :3],
}


def test_a_broken_input_is_not_published_but_a_new_model_or_window_is(job, out):
    table = samples.planted(40, 40, 12)
    config = {"ratings": table, "recommend.model": "item_popularity", "recommend.n": 5}
    job(config, run_id="good")
    for change in BROKEN_INPUTS.values():
        with pytest.raises(InputError, match=r"only \d+% of the current run's ratings are still"):
            job(config | {"ratings": change(table)})
    assert current(out) == "good"

    # Four fifths of the window are new, and its ids are now text.
    start = table["timestamp"].quantile(0.8)
    newer = samples.planted(40, 40, 12, seed=1).assign(timestamp=2_000_000_000)
    slid = pd.concat([table.query(f"timestamp > {start}"), newer]).astype({"item_id": str})
    config |= {"ratings": slid, "recommend.model": "pref_item_knn"}
    before, run = Stored(out / "runs" / "good").lists(), job(config, run_id="slid")
    shared = np.mean([int(i) in before[u] for u, items in run.lists().items() for i in items])
    assert f"{shared:.0%} of these lists" in (run.folder / "report.html").read_text()

    last_week = {"recommend.exclude": run.folder / "recommendations", "publish.keep_runs": 1}
    fresh = job(config | last_week, run_id="fresh").lists()
    assert all(len({*items, *fresh[user]}) == 10 for user, items in run.lists().items())
    assert (current(out), (out / "runs" / "good").exists()) == ("fresh", False)


def test_a_stock_feed_that_was_cut_short_is_not_published(job, config, out):
    def stock(count):
        return config | {
            "recommend.n": 3,
            "recommend.allow_items": pd.DataFrame({"item": range(count)}),
        }

    job(config, run_id="first")
    with pytest.raises(InputError, match=r"its lists have 1\.\d rows on average, where 3\.0"):
        job(stock(2))
    job(stock(28), run_id="second")
    with pytest.raises(InputError, match=r"its rules allow 12 items, far fewer than .* 28"):
        job(stock(12))
    assert current(out) == "second"


def test_a_run_covers_no_more_than_the_time_at_which_it_read_its_input(job, config, out):
    job(config, "prepare", "monday")
    job(config | {"ratings.until": "2130-01-01"}, run_id="tuesday")
    for step in ("train", "recommend"):
        job({}, step, "monday")
    with pytest.raises(InputError, match=r"its input .* is older than the current run's"):
        job({}, "publish", "monday")
    job(config | {"ratings.until": pd.Timestamp.now("UTC").isoformat()}, run_id="wednesday")
    assert current(out) == "wednesday"


def cut_short(path):
    path.write_bytes(path.read_bytes()[:50])


DAMAGE = {
    "empty": ("CURRENT", lambda path: path.write_text("")),
    "garbled": ("CURRENT", lambda path: path.write_bytes(b"\xff\x00\xfe")),
    "gone": ("CURRENT", lambda path: path.unlink()),
    "naming no run": ("CURRENT", lambda path: path.write_text("nobody\n")),
    "record cut short": ("runs/bad/run.json", cut_short),
}


def test_damage_is_named_and_a_rollback_to_a_whole_run_always_works(job, config, out):
    job(config, run_id="good")
    for run_id in ("bad", "next"):
        finished_copy(out, "good", run_id)
    for file, damage in DAMAGE.values():
        job({}, "publish", "bad", force=True)
        damage(out / file)
        with pytest.raises(InputError, match=f"not published.*{out / file}"):
            job({}, "publish", "next")
        job({}, "publish", "good", force=True)
        assert current(out) == "good"


def test_not_even_force_publishes_a_run_whose_lists_are_damaged(job, config, out):
    job(config, run_id="good")
    finished_copy(out, "good", "old")
    job({}, "publish", "old")
    job({}, "publish", "good", force=True)
    lists = out / "runs" / "old" / "recommendations"
    (part,) = lists.glob("*.parquet")
    for damage in (
        lambda: pd.read_parquet(part)[:9].to_parquet(part),
        lambda: cut_short(part),
        part.unlink,
        lambda: shutil.rmtree(lists),
    ):
        for checksum in lists.glob(".*.crc"):
            checksum.unlink()
        damage()
        with pytest.raises(InputError, match=f"Run old is damaged: {lists}"):
            job({}, "publish", "old", force=True)
    assert current(out) == "good"
    shutil.rmtree(out / "runs" / "good" / "recommendations")
    job(config, run_id="recovery")
    assert current(out) == "recovery"


@pytest.mark.parametrize("is_noted", [True, False])
def test_views_never_dangle_even_in_a_folder_like_a_pattern(job, config, spark, tmp_path, is_noted):
    out = tmp_path / "out [v2]"
    job(config | {"output": out, "publish.database": "kept"}, run_id="first")
    if not is_noted:  # As format 1 may be stored.
        shutil.rmtree(out / "history" / "views")
    for run_id in ("second", "third"):
        finished_copy(
            out,
            "first",
            run_id,
            lambda r: r["steps"].update(
                {
                    name: step | {"settings": step["settings"] | {"publish": {}}}
                    for name, step in r["steps"].items()
                }
            ),
        )
        job({"output": out, "publish.keep_runs": 1}, "publish", run_id)
    assert sorted(path.name for path in (out / "runs").iterdir()) == ["first", "third"]
    assert spark.table("kept.recommendations").count() == 400


@pytest.mark.parametrize("name", ["récs", "no_catalog.recs"])
def test_a_database_that_the_catalog_refuses_stops_the_job_before_any_work(job, config, out, name):
    with pytest.raises(InputError, match=rf"refuses publish\.database = '{name}'"):
        job(config | {"publish.database": name})
    assert not out.exists()


def test_clean_up_keeps_what_is_current_unfinished_lent_or_foreign(job, config, out):
    job(config | {"evaluate.models": "item_popularity", "evaluate.folds": 2}, run_id="r0")
    finished_copy(out, "r0", "unfinished")
    (out / "runs" / "notes").mkdir()
    (out / "runs" / "notes" / "mine.txt").write_text("keep")
    for number in range(1, 5):
        finished_copy(
            out, "r0", f"r{number}", lambda r: r["config"]["recommend"].update(from_run="r0")
        )
        job({"publish.keep_runs": 2}, "publish", f"r{number}")
    assert sorted(path.name for path in (out / "runs").iterdir()) == [
        "notes",
        "r0",
        "r3",
        "r4",
        "unfinished",
    ]
    job({"publish.keep_runs": 1}, "publish", "r3", force=True)
    assert (out / "runs" / "r4").exists()  # A rollback removes nothing.
    history = pd.read_parquet(out / "history" / "metrics")
    assert len(history) == 5 * len(pd.read_parquet(out / "runs" / "r0" / "metrics"))
    with pytest.raises(InputError, match="not a run"):
        job(config, run_id="notes")


def test_a_model_is_spared_from_the_moment_that_another_run_starts_on_it(job, config, out):
    job(config, run_id="old")
    finished_copy(out, "old", "new")
    with pytest.raises(InputError, match="is empty"):  # It stops before any step has finished.
        job({"ratings.path": DATA[:0], "recommend.from_run": "old"}, "recommend", "borrower")
    job({"publish.keep_runs": 1}, "publish", "new")
    assert (out / "runs" / "old" / "model").exists()


def test_a_rollback_moves_views_that_only_the_publish_job_was_told_of(job, config, out, spark):
    job(config, run_id="good")
    finished_copy(out, "good", "bad")
    job({"publish.database": "late"}, "publish", "bad")
    job({}, "publish", "good", force=True)
    assert all("/good/" in file for file in spark.table("late.recommendations").inputFiles())
    assert spark.table("late.recommendations").count() == 400


def test_a_catalog_table_in_and_views_out(job, spark):
    spark.createDataFrame(DATA).write.saveAsTable("given_ratings")
    config = {
        "ratings.table": "given_ratings",
        "publish.database": "recs",
        "recommend.model": "item_popularity",
    }
    job(config | {"recommend.similar": 2}, run_id=SCHEDULED)
    assert (
        spark.table("recs.recommendations").count(),
        spark.table("recs.similar_items").count(),
    ) == (400, 60)
    job(config | {"recommend.n": 2})
    assert spark.table("recs.recommendations").count() == 80
    assert not spark.catalog.tableExists("recs.similar_items")


@pytest.mark.parametrize(
    "output", ["data/ratings", "data", "data/ratings/out", "link/ratings/../ratings"]
)
def test_overlapping_input_and_output_are_refused_before_any_write(job, tmp_path, output):
    (tmp_path / "data" / "ratings").mkdir(parents=True)
    (tmp_path / "link").symlink_to(tmp_path / "data")
    DATA.to_parquet(tmp_path / "data" / "ratings" / "a.parquet")
    before = sorted((tmp_path / "data").rglob("*"))
    with pytest.raises(InputError, match="overlap"):
        job({"ratings": tmp_path / "data" / "ratings", "output": tmp_path / output})
    assert sorted((tmp_path / "data").rglob("*")) == before


def test_a_run_that_another_process_holds_is_left_alone(job, config, spark, out):
    with (
        Output(Files(spark), f"file:{out}").run("x").claimed(),
        pytest.raises(SetupError, match="Another"),
    ):
        job(config, run_id="x")


def test_a_later_format_is_refused(job, out):
    (out / "runs" / "x").mkdir(parents=True)
    (out / "runs" / "x" / "run.json").write_text('{"format_version": 2}')
    with pytest.raises(InputError, match="Upgrade prefspark"):
        job({}, "publish", "x")


def test_run_ids_cannot_leave_the_output_and_fit_hdfs():
    with pytest.raises(InputError, match="cannot be a run id"):
        checked_run_id("../up", "out")
    assert ":" not in checked_run_id(SCHEDULED, "hdfs://name/out")


def test_a_reader_never_finds_current_missing_or_half_written(spark, tmp_path):
    files, path, seen = Files(spark), tmp_path / "CURRENT", set()
    files.write(f"file:{path}", b"a" * 999)
    writer = threading.Thread(
        target=lambda: [files.write(f"file:{path}", c * 999) for c in [b"a", b"b"] * 20]
    )
    writer.start()
    while writer.is_alive():
        seen.add(path.read_bytes())
    assert seen == {b"a" * 999, b"b" * 999}


def test_a_run_on_a_file_system_that_is_not_local(job, config, spark, tmp_path):
    (tmp_path / "mounted").mkdir()
    hadoop = spark._jsc.hadoopConfiguration()
    hadoop.set("fs.viewfs.mounttable.test.link./recs", (tmp_path / "mounted").as_uri())
    for run_id in ("first", SCHEDULED):
        job(config | {"output": "viewfs://test/recs/out", "publish.keep_runs": 1}, run_id=run_id)
    out = tmp_path / "mounted" / "out"
    assert (
        [path.name for path in (out / "runs").iterdir()]
        == [current(out)]
        == [SCHEDULED.replace(":", "~")]
    )
    assert len(pd.read_parquet(out / "runs" / current(out) / "recommendations")) == 400


def test_a_full_disk_is_one_message():
    with (
        pytest.raises(SetupError, match="disk is full"),
        plain_errors(),
        open("/dev/full", "wb", 0) as full,
    ):
        full.write(b"x")
