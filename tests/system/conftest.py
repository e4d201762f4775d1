"""Real processes: the command, a standalone cluster on loopback, and Airflow."""

import contextlib
import json
import os
import shutil
import socket
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

import pandas as pd
import psutil
import pytest
import samples

ROOT = Path(__file__).parents[2]
BIN = Path(sys.executable).parent
# What an activated environment has, without what a session in this process may have left.
ENV = {key: value for key, value in os.environ.items() if not key.startswith("PYSPARK_")} | {
    "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
    "SPARK_LOCAL_IP": "127.0.0.1",
    # These JVMs are short-lived, and share few cores.
    "JAVA_TOOL_OPTIONS": "-XX:TieredStopAtLevel=1",
}


class Shell:
    """Runs commands in a test's folder, which has ratings.parquet."""

    root, bin, env = ROOT, BIN, ENV

    def __init__(self, folder):
        self.folder, self.logs = folder, {}
        samples.planted(400, 120, 20).to_parquet(folder / "ratings.parquet")

    def job(self, name, *assignments, run_id=None):
        settings = (
            "ratings.path=ratings.parquet",
            "output=out",
            "recommend.samples=0",
            *assignments,
        )
        arguments = [part for each in settings for part in ("--set", each)]
        return ["prefspark", name, *arguments, *(["--run-id", run_id] if run_id else [])]

    def start(self, command, env=None):
        # A file, since a pipe that nobody reads would fill up and stall the process.
        with tempfile.NamedTemporaryFile(dir=self.folder, suffix=".log", delete=False) as log:
            process = psutil.Popen(
                list(map(str, command)),
                cwd=self.folder,
                env=ENV | (env or {}),
                stdout=log,
                stderr=log,
            )
        self.logs[process] = Path(log.name)
        return process

    def finish(self, process, status=0):
        try:
            returned = process.wait(600)
        finally:
            self.kill(process)
        output = self.logs[process].read_text()
        assert returned == status, output[-6000:]
        return output

    def run(self, command, status=0, env=None):
        return self.finish(self.start(command, env), status)

    def current(self, output="out"):
        return (self.folder / output / "CURRENT").read_text().strip()

    def table(self, name="recommendations", output="out"):
        table = pd.read_parquet(self.folder / output / "runs" / self.current(output) / name)
        return table.sort_values(list(table.columns[:2]), ignore_index=True)

    @staticmethod
    def kill(process):
        """SIGKILL a process and everything under it."""
        with contextlib.suppress(psutil.Error):
            for each in (process, *process.children(recursive=True)):
                with contextlib.suppress(psutil.Error):
                    each.kill()

    @staticmethod
    def wait_for(condition, seconds=300):
        deadline = time.monotonic() + seconds
        while not condition():
            assert time.monotonic() < deadline, "gave up waiting"
            time.sleep(0.01)


@pytest.fixture
def shell(tmp_path):
    shell = Shell(tmp_path)
    yield shell
    for process in shell.logs:
        shell.kill(process)


@pytest.fixture
def environment():
    """The programs of an environment that `make system-test` builds."""

    def find(name):
        folder = ROOT / f".venv-{name}" / "bin"
        if not folder.exists():
            pytest.skip(f"`make system-test` builds {folder.parent.name}")
        return folder

    return find


@pytest.fixture
def checkout(tmp_path):
    """The working tree without what git ignores."""
    copy = tmp_path / "checkout"
    ignored = shutil.ignore_patterns(
        ".*", "*.egg-info", "__pycache__", "build", "work", "out", "demo-output*"
    )
    return shutil.copytree(ROOT, copy, ignore=ignored)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@pytest.fixture
def cluster(shell):
    """Start a master and two one-core workers through the Docker image's entrypoint."""
    processes = []

    def start(programs, worker_env):
        port, ui = free_port(), free_port()
        env = {
            "PATH": f"{programs}{os.pathsep}{ENV['PATH']}",
            "SPARK_HOST": "127.0.0.1",
            "SPARK_MASTER_URL": f"spark://127.0.0.1:{port}",
            "SPARK_WORKER_CORES": "1",
            "SPARK_WORKER_MEMORY": "1g",
        }
        for number, role in enumerate(["master", "worker", "worker"]):
            own = {
                "SPARK_UI_PORT": str(free_port() if number else ui),
                "SPARK_WORKER_DIR": str(shell.folder / f"work{number}"),
            }
            with open(shell.folder / f"daemon{number}.log", "w") as log:
                command = [ROOT / "docker" / "entrypoint.sh", role]
                processes.append(
                    psutil.Popen(command, env=ENV | env | own | worker_env, stdout=log, stderr=log)
                )

        def has_two_workers():
            with (
                contextlib.suppress(OSError, ValueError),
                urllib.request.urlopen(f"http://127.0.0.1:{ui}/json/") as page,
            ):
                return json.load(page)["aliveworkers"] == 2
            return False

        shell.wait_for(has_two_workers)
        shell.run(
            [ROOT / "docker" / "entrypoint.sh", "health"], env=env | {"SPARK_UI_PORT": str(ui)}
        )
        return env, processes[1:]

    yield start
    for process in processes:
        shell.kill(process)
        process.wait()
