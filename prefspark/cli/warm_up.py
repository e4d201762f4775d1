"""`warm-up`: doing once what would otherwise slow each job's start."""

import tempfile
from pathlib import Path

from prefspark.cli.startup import Startup
from prefspark.config.loading import merged
from prefspark.demo.sample import write_sample
from prefspark.models.built_in import MODELS
from prefspark.progress import log
from prefspark.runner.jobs import Job
from prefspark.spark import class_archive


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
