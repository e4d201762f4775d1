"""What a job says while it works: a live line in a terminal, plain log lines elsewhere."""

import contextlib
import logging
import re
import time
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

log = logging.getLogger("prefspark")
console = Console(stderr=True, highlight=False, markup=False, emoji=False, soft_wrap=True)


def printable(text: object) -> str:
    """The text with control characters spelled out, so that it cannot drive the terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda found: f"\\x{ord(found[0]):02x}", str(text))


def shown(uri: str) -> str:
    """A local file as its path."""
    return uri.removeprefix("file:")


class ConsoleHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        stamp = "" if console.is_terminal else time.strftime("%Y-%m-%d %H:%M:%S ")
        console.print(stamp + printable(record.getMessage()))


@contextlib.contextmanager
def working(name: str, tasks: Callable[[], tuple[int, int]]) -> Iterator[None]:
    """Show that a step is under way. `tasks` gives the finished and total tasks of the moment."""
    started, spinner = time.perf_counter(), Spinner("dots")

    def line() -> Spinner:
        finished, total = tasks()
        counts = f", task {finished + 1} of {total}" if finished < total else ""
        spinner.update(text=Text(f"{name}: {time.perf_counter() - started:.0f} s{counts}"))
        return spinner

    if console.is_terminal:
        with Live(get_renderable=line, console=console, transient=True, refresh_per_second=4):
            yield
    else:
        log.info("%s: started", name)
        yield
    log.info("%s: done in %.1f s", name, time.perf_counter() - started)
