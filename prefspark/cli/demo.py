"""The jobs that run on the generated sample: `demo` and `warm-up`."""

import os
import tempfile
from pathlib import Path

from prefspark.cli.launch import launch
from prefspark.cli.show import show
from prefspark.cli.startup import Startup
from prefspark.config.loading import Settings, merged, validated
from prefspark.demo.sample import BOOK_TOPIC, KNOWN_USER, NEW_USER, write_sample
from prefspark.errors import InputError
from prefspark.models.built_in import MODELS
from prefspark.pipeline.jobs import Job
from prefspark.progress import log
from prefspark.runs.stored import StoredRun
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
    show(run, topic=BOOK_TOPIC)
    show(run, str(NEW_USER))
    show(run, str(KNOWN_USER))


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
        job.execute(Startup(job.name, job.check()).spark())
        log.info("Archiving the classes, which takes about a minute")
        log.info("Wrote %s", class_archive.build(folder / "classes"))
