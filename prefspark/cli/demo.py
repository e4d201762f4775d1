"""The jobs that run on the generated sample: `demo` and `warm-up`."""

import os
import tempfile
from pathlib import Path

from prefspark.cli.launch import launch, spark_for
from prefspark.cli.stored import StoredRun
from prefspark.config.loading import Settings, merged, validated
from prefspark.demo.sample import BOOK_TOPIC, KNOWN_USER, NEW_USER, write_sample
from prefspark.errors import InputError
from prefspark.models.built_in import MODELS
from prefspark.pipeline.jobs import Job
from prefspark.progress import log
from prefspark.spark import class_archive

MARK = ".prefspark-demo"


def run_demo(settings: Settings, run_id: str | None) -> None:
    output = validated(settings).output or "demo-output"
    if "://" in output.removeprefix("file://"):
        raise InputError("The demo writes its sample beside the output, which must be a folder.")
    # Input may not lie inside the output.
    folder = Path(f"{os.path.abspath(output.removeprefix('file://'))}-input")
    if folder.exists() and not (folder / MARK).exists():
        raise InputError(f"{folder} is in the way of the demo's sample. Set another output.")
    stored = Path(output.removeprefix("file://")) / "CURRENT"
    if stored.exists() and not folder.exists():
        raise InputError(f"{output} has published lists that the demo would replace. Set another.")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / MARK).touch()
    launch("run", merged(write_sample(folder) | {"output": output}, settings), run_id)
    run = StoredRun.open(output, run_id)
    log.info("The report is %s/report.html", run.folder)
    run.show(None, "consensus", BOOK_TOPIC)
    run.show(str(NEW_USER), None, None)
    run.show(str(KNOWN_USER), None, None)


def warm_up() -> None:
    """Run every kernel once, while the JVM records the classes that it loads."""
    class_archive.path().unlink(missing_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        models = [name for name in MODELS if name != "mllib_als"]
        changes = {
            "output": str(folder / "out"),
            "evaluate": {"models": [*models, "rated"], "folds": 2},
            "models": {"rated": MODELS["pref_item_knn"] | {"neighbourhood": "rated"}},
            "spark": {
                "driver.extraJavaOptions": class_archive.recording_option(folder / "classes")
            },
        }
        job = Job("run", merged(write_sample(folder / "input"), changes))
        job.execute(spark_for(job.check()))
        log.info("Archiving the classes, which takes about a minute")
        log.info("Wrote %s", class_archive.build(folder / "classes"))
