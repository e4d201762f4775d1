"""Locks on file systems that have none."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from prefspark.errors import SetupError
from prefspark.runs import locks
from prefspark.runs.output import Output
from prefspark.spark.files import Files


@pytest.fixture
def place(spark, tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "RENEW_SECONDS", 0.1)
    monkeypatch.setattr(locks, "LEASE_SECONDS", 1)
    return Files(spark), f"file:{tmp_path}/lock"


def abandoned(files, uri):
    """A lease that nobody renews, as when its holder is stalled or dead."""
    lease = locks.Lease(files, f"{uri}.lease")
    lease.acquire(0)
    return lease


def test_a_lease_keeps_others_out_until_its_holder_dies(place):
    with locks.lease(*place, 0), pytest.raises(TimeoutError), locks.lease(*place, 0):
        pass
    abandoned(*place)
    started = time.monotonic()
    with locks.lease(*place, 0):
        assert time.monotonic() - started > 1


def test_a_holder_that_stalled_neither_writes_nor_harms_its_successor(place):
    stalled = abandoned(*place)
    with locks.lease(*place, 0) as confirm:
        with pytest.raises(SetupError, match="taken over"):
            stalled.confirm()
        stalled.renew(locks.RELEASED)
        with pytest.raises(TimeoutError), locks.lease(*place, 0):
            pass
        confirm()


def test_waiters_who_find_one_stale_lease_hold_it_in_turn(place):
    abandoned(*place)
    inside = threading.Semaphore()

    def hold(_):
        with locks.lease(*place, 30) as confirm:
            is_alone = inside.acquire(blocking=False)
            time.sleep(0.2)
            confirm()
            inside.release()
            return is_alone

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(hold, range(3))) == [True] * 3


def test_a_run_that_lost_its_lease_writes_nothing(place, spark, tmp_path, monkeypatch):
    spark._jsc.hadoopConfiguration().set("fs.viewfs.mounttable.lost.link./a", tmp_path.as_uri())
    monkeypatch.setattr(locks, "RENEW_SECONDS", 5)  # The holder renews too late.
    run = Output(place[0], "viewfs://lost/a/out").run("r")
    with run.claimed(["lists"]):
        abandoned(place[0], f"{run.output.root}/history/locks/r/lists")
        with pytest.raises(SetupError, match="taken over"), run.editing():
            pass
    assert not (tmp_path / "out" / "runs").exists()
