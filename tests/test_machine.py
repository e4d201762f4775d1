"""Sizing a local JVM from the machine, or from the container that it is in."""

import os

import pytest

from prefspark.spark import machine, session

GROUPS = {
    "version 2": ("0::/", {"memory.max": 2**32, "cpu.max": "200000 100000"}),
    "version 2, limited further up": (
        "0::/pod/job",
        {"pod/job/memory.max": "max", "pod/memory.max": 2**32, "pod/cpu.max": "150000 100000"},
    ),
    "version 1": (
        "4:memory:/docker/a\n2:cpu,cpuacct:/docker/a",
        {
            "memory/memory.limit_in_bytes": 2**32,
            "cpu,cpuacct/cpu.cfs_quota_us": 200000,
            "cpu,cpuacct/cpu.cfs_period_us": 100000,
        },
    ),
    "memory alone": ("0::/", {"memory.max": 2**32, "cpu.max": "max 100000"}),
    "no limits": ("0::/", {"memory.max": "max"}),
}


@pytest.mark.parametrize(
    ("case", "heap", "cores"),
    [
        ("version 2", 1365, 2),
        ("version 2, limited further up", 1365, 2),
        ("version 1", 1365, 2),
        ("memory alone", 1365, 4),
        ("no limits", 1024 + 768 * 64, None),
    ],
)
def test_a_container_on_a_host_of_256_gb_and_64_cores(tmp_path, monkeypatch, case, heap, cores):
    own, files = GROUPS[case]
    for name, content in (files | {"own": own}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(machine, "OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(machine, "GROUPS", tmp_path)
    monkeypatch.setattr(os, "sysconf", lambda _: 2**19)
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    settings = session._jvm_settings(session.Workload(), [])
    options = dict(
        each.partition("=")[::2] for each in settings["spark.driver.defaultJavaOptions"].split()
    )
    assert settings["spark.driver.memory"] == f"{heap}m"
    assert options.get("-XX:ActiveProcessorCount") == (cores and str(cores))
