"""`demo`: a whole run on the generated sample."""

import os
from pathlib import Path

from prefspark.cli import printing
from prefspark.cli.launch import launch
from prefspark.cli.show import show
from prefspark.config.loading import Settings, merged, validated
from prefspark.demo.sample import BOOK_TOPIC, KNOWN_USER, NEW_USER, write_sample
from prefspark.errors import InputError
from prefspark.progress import log
from prefspark.runs.stored import StoredRun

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
    printing.note(
        "Experts' lists can be merged with no ratings at all. Apart from the films, the sample has "
        "the example of Sohail et al.: seven universities' rankings of 16 textbooks, DS1 to DS16."
    )
    show(run, topic=BOOK_TOPIC)
    printing.note("A new user has rated nothing, and gets the films that five editors agree on.")
    show(run, str(NEW_USER))
    printing.note("A user who has rated films gets the model's list, with a reason for each row.")
    show(run, str(KNOWN_USER))
