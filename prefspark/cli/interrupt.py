"""Ctrl-C. A job is safe to kill at any point, so it ends at once, and its JVM with it."""

import os
import signal

from prefspark.progress import console


def end_on_interrupt() -> None:
    """Unwinding instead would break each call to Java that is under way, with a trace for each."""

    def end(*_: object) -> None:
        console.show_cursor()
        os.write(console.file.fileno(), b"\n" * console.is_terminal + b"Interrupted.\n")
        os._exit(1)

    signal.signal(signal.SIGINT, end)
