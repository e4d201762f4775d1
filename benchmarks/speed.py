"""Time prefspark beside its peers, one program at a time: `python speed.py [PATTERN ...]`.

A case is named "input/model/program", and the patterns choose among them as a shell would. The
figures are added to results.json in the work folder, and the targets are printed from it.
"""

import contextlib
import fnmatch
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import inputs
from stopwatch import measure
from targets import print_targets

from prefspark.models.built_in import MODELS

HERE, BIN = Path(__file__).parent, Path(sys.executable).parent
OUTPUT, RESULTS = inputs.WORK / "output", inputs.WORK / "results.json"
ENV = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}", "SPARK_LOCAL_IP": "127.0.0.1"}
SHORT = {"knn": "pref_item_knn", "als": "pref_als", "ease": "pref_ease", "bpr": "bpr_mf"}
OWN_ENVIRONMENT = {"lenskit": ["lenskit==2025.*"], "replay": ["replay-rec[spark]"]}
PEER_SECONDS = 1200  # A peer is stopped here, and its time is then a lower bound.
PAIR = ("knn", "als")
CASES = [
    "ml-100k/copy/spark",
    *(f"ml-100k/als/{way}" for way in ("cli", "warmed", "submit", "api")),
    *(
        f"ml-1m/{m}/{way}"
        for m in PAIR
        for way in ("cli", "spark", "implicit", "lenskit", "replay")
    ),
    *(f"ml-1m/{m}/{way}" for m in ("ease", "bpr") for way in ("cli", "implicit")),
    *(f"ml-1m/{m}/cli" for m in (*MODELS, "auto") if m not in SHORT.values()),
    "ml-100k/paper/cli",
    "ml-1m/evaluate/cli",
    "10m/borda/spark",
    *(f"10m/{m}/{way}" for m in PAIR for way in ("cli", "warmed", "implicit", "spark")),
    *(f"10m/als/{way}" for way in ("submit", "api")),
    *(f"10m/knn/workers{count}" for count in (1, 2)),
    *(
        f"{data}/{m}/{way}"
        for data in ("wide", "book-crossing")
        for m in PAIR
        for way in ("cli", "implicit")
    ),
    *(f"100m/{m}/cli" for m in PAIR),
    "lists/group/spark",
    "lists/consensus/cli",
]


def job_arguments(data, model):
    settings = {"output": OUTPUT, "ratings.path": inputs.path(data), "recommend.n": 25}
    job, options = "run", []
    if model == "consensus":
        job, settings = "consensus", {"output": OUTPUT, "experts.path": inputs.path(data)}
    elif model == "paper":
        job, options = "evaluate", ["--config", HERE.parent / "conf" / "paper.toml"]
    elif model == "evaluate":
        job, settings["evaluate.models"] = "evaluate", "pref_als"
    else:
        settings |= {"recommend.model": SHORT.get(model, model), "models.bpr_mf.factors": 64}
    return job, [
        *options,
        *(part for item in settings.items() for part in ("--set", "{}={}".format(*item))),
    ]


def ours(command, env):
    figures = measure(command, env)
    (record,) = OUTPUT.glob("runs/*/run.json")
    seconds = json.loads(record.read_text())["seconds"]
    work = sum(seconds.get(step, 0) for step in ("train", "recommend", "evaluate", "consensus"))
    return figures | seconds | {"work": work}


@contextlib.contextmanager
def cluster(workers):
    env = ENV | {"SPARK_HOST": "127.0.0.1", "SPARK_MASTER_URL": "spark://127.0.0.1:17077"}
    env |= {"SPARK_WORKER_CORES": "1", "SPARK_WORKER_DIR": str(inputs.WORK / "workers")}
    entrypoint, quiet = HERE.parent / "docker" / "entrypoint.sh", subprocess.DEVNULL
    roles = ["master"] + ["worker"] * workers
    daemons = [
        subprocess.Popen([entrypoint, role], env=env, stdout=quiet, stderr=quiet) for role in roles
    ]
    try:
        time.sleep(15)
        yield entrypoint, env
    finally:
        for daemon in daemons:
            daemon.terminate()
            daemon.wait()


def peer_python(name):
    folder = inputs.WORK / name
    if not (folder / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run(
            [folder / "bin" / "pip", "install", "-q", *OWN_ENVIRONMENT[name]], check=True
        )
        (folder / "ready").touch()
    return folder / "bin" / "python"


def run_case(case):
    data, model, way = case.split("/")
    shutil.rmtree(OUTPUT, ignore_errors=True)
    source, peers = inputs.path(data), HERE / "peers"
    if way == "spark":
        return measure(
            [sys.executable, peers / "plain_spark.py", model, source, OUTPUT], ENV, PEER_SECONDS
        )
    if way == "implicit":
        return measure(
            [sys.executable, peers / "with_implicit.py", model, source], ENV, PEER_SECONDS
        )
    if way in OWN_ENVIRONMENT:
        python = peer_python(way)
        command = [python, peers / f"with_{way}.py", model, source, *[OUTPUT] * (way == "replay")]
        return measure(command, ENV | {"PYSPARK_PYTHON": str(python)}, PEER_SECONDS)
    if way == "api":
        return measure([sys.executable, HERE / "with_api.py", SHORT[model], source, OUTPUT], ENV)
    job, arguments = job_arguments(data, model)
    if way == "submit":
        return ours([BIN / "spark-submit", HERE.parent / "jobs" / f"{job}.py", *arguments], ENV)
    if way.startswith("workers"):
        with cluster(int(way[-1])) as (entrypoint, env):
            return ours([entrypoint, job, *arguments, "--set", "block_mb=64"], env)
    # "cli" is a plain installation. "warmed" is one after `prefspark warm-up`.
    env = ENV | {"XDG_CACHE_HOME": str(inputs.WORK / f"cache-{way}")}
    if way == "warmed" and not Path(env["XDG_CACHE_HOME"]).exists():
        subprocess.run([BIN / "prefspark", "warm-up"], env=env, check=True, capture_output=True)
    return ours([BIN / "prefspark", job, *arguments], env)


def main(patterns):
    inputs.WORK.mkdir(parents=True, exist_ok=True)
    results = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
    for case in CASES:
        if any(fnmatch.fnmatch(case, pattern) for pattern in patterns):
            results[case] = {key: round(value, 2) for key, value in run_case(case).items()}
            print(case, results[case], flush=True)
            RESULTS.write_text(json.dumps(results, indent=1))
    print_targets(results, inputs.WORK / "speed.svg")


if __name__ == "__main__":
    main(sys.argv[1:] or ["*"])
