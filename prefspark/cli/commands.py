"""The commands and their options. Heavy imports wait until a command needs them."""

import atexit
import gc
import logging
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from prefspark import __version__
from prefspark.cli.interrupt import end_on_interrupt
from prefspark.config.loading import read_settings, validated
from prefspark.errors import InputError, SetupError
from prefspark.progress import ConsoleHandler, console, log, printable

ConfigFile = Annotated[Path | None, typer.Option("--config", help="A TOML file of settings.")]
Assignments = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="KEY=VALUE", help="A dotted key and a TOML value or a bare word."
    ),
]
RunId = Annotated[str | None, typer.Option("--run-id", help="The run to make, continue or show.")]
STEP_JOBS = {
    "run": "Do every step that the config has a section or default for, then publish.",
    "prepare": "Check the ratings, merge duplicates and compute preference scores.",
    "train": "Fit the model on a prepared run.",
    "recommend": "Write a list for every user of a trained run.",
    "consensus": "Merge experts' ranked lists into one ranking for each topic.",
    "evaluate": "Split the ratings, then fit, measure and compare models.",
    "tune": "Search for the best algorithm and settings on validation data.",
}
ON_RATINGS = "--set ratings.path=ratings.csv --set output=out"
EXAMPLES = {
    "run": [ON_RATINGS, "--config nightly.toml --set recommend.n=25"],
    "prepare": ["--config nightly.toml --run-id monday"],
    "train": ["--config nightly.toml --run-id monday"],
    "recommend": ["--config nightly.toml --run-id monday"],
    "consensus": ["--set experts.path=lists.csv --set output=out"],
    "evaluate": [ON_RATINGS, "--config nightly.toml --set evaluate.split=time"],
    "tune": [ON_RATINGS],
    "publish": ["--set output=out --run-id monday", "--set output=out --run-id LAST_GOOD --force"],
    "show": [f"--set output=out {what}" for what in ("--user 42", "--item 7", "--table metrics")],
    "demo": ["--set output=demo-output"],
}


def _examples(*jobs: str, each: int | None = None) -> str:
    lines = (f"  prefspark {job} {options}" for job in jobs for options in EXAMPLES[job][:each])
    return "\b\nExamples:\n" + "\n".join(lines)  # The mark keeps the lines from being joined.


app = typer.Typer(
    help=f"prefspark {__version__}: top-N recommendations on Apache Spark.",
    epilog=_examples("demo", "run", "show", each=1),
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        typer.echo(f"prefspark {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    pass


def _step_job(name: str) -> Callable[..., None]:
    def command(
        config: ConfigFile = None,
        assignments: Assignments = None,
        run_id: RunId = None,
        if_configured: Annotated[
            bool, typer.Option("--if-configured", help="Do nothing if the config lacks this step.")
        ] = False,
    ) -> None:
        from prefspark.runner.plan import SECTIONS, configured

        settings = read_settings(config, assignments or ())
        if if_configured and name in SECTIONS and name not in configured(validated(settings)):
            log.info("%s: skipped, since the config has no [%s]", name, SECTIONS[name])
            return
        from prefspark.cli.launch import launch

        launch(name, settings, run_id)

    return command


for job, summary in STEP_JOBS.items():
    app.command(job, help=summary, short_help=summary, epilog=_examples(job))(_step_job(job))


@app.command(epilog=_examples("publish"))
def publish(
    config: ConfigFile = None,
    assignments: Assignments = None,
    run_id: RunId = None,
    force: Annotated[
        bool, typer.Option("--force", help="Override the checks, or roll back.")
    ] = False,
) -> None:
    """Check a run and make it the current one."""
    from prefspark.cli.launch import launch

    launch("publish", read_settings(config, assignments or ()), run_id, force)


@app.command(
    epilog=_examples("show"), short_help="Print a list, similar items or a table of a run."
)
def show(
    config: ConfigFile = None,
    assignments: Assignments = None,
    run_id: RunId = None,
    user: Annotated[str | None, typer.Option(help="Whose favourites and list to print.")] = None,
    item: Annotated[str | None, typer.Option(help="Whose similar items to print.")] = None,
    table: Annotated[
        str | None, typer.Option(help="metrics, consensus, consensus_metrics or trials.")
    ] = None,
    topic: Annotated[str | None, typer.Option(help="Which topic's consensus to print.")] = None,
) -> None:
    """Print a user's list, an item's similar items or a table of a run, without starting Spark."""
    from prefspark.cli.show import show
    from prefspark.runs.stored import StoredRun

    output = validated(read_settings(config, assignments or ())).output
    show(StoredRun.open(output, run_id), user, table, topic, item)


@app.command(epilog=_examples("demo"))
def demo(config: ConfigFile = None, assignments: Assignments = None, run_id: RunId = None) -> None:
    """Run everything on a generated film catalogue."""
    from prefspark.cli.demo import run_demo

    run_demo(read_settings(config, assignments or ()), run_id)


@app.command(short_help="Make later local jobs start sooner.")
def warm_up() -> None:
    """Compile the kernels and archive Spark's classes, so that local jobs start sooner."""
    from prefspark.cli.warm_up import warm_up

    warm_up()


def main(job: str | None = None) -> None:
    """Run the command line. With `job`, the arguments are that job's."""
    # Most of the driver's objects are its libraries'. Walking them slows the start and the exit.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    end_on_interrupt()
    log.addHandler(ConsoleHandler())
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        app([job, *sys.argv[1:]] if job else None, prog_name="prefspark")
    except (InputError, SetupError) as error:
        lines = error.lines() if isinstance(error, InputError) else [error]
        console.print("Error: " + "\n".join(map(printable, lines)))
        sys.exit(2 if isinstance(error, InputError) else 1)
