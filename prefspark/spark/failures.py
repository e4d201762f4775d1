"""Failures inside Spark, brought back as one plain message."""

import contextlib
import re
from collections.abc import Iterator

from prefspark.errors import InputError, SetupError

REFUSAL = "InputError: "


def refuse_sql(message_sql: str) -> str:
    """SQL that stops the query with an InputError, for a check that needs no pass of its own."""
    return f"raise_error(concat('{REFUSAL}', {message_sql}, '\\n'))"


@contextlib.contextmanager
def plain_errors() -> Iterator[None]:
    """Turn failures that come back from Spark wrapped in stack traces into their cause."""
    try:
        yield
    except (InputError, SetupError):
        raise
    except Exception as error:
        text = str(error)
        if refusal := re.search(f"(?:errors\\.|\\] ){REFUSAL}(.*)", text):
            raise InputError(refusal[1]) from error
        if "No space left on device" in text or "Disk quota exceeded" in text:
            raise SetupError("The disk is full. Free some space and run again.") from error
        if unreadable := re.search(r"FAILED_READ_FILE[^\]]*\].*?(\w+:/\S+?)\.?\s", text):
            causes = re.findall(r"Caused by: \S+ (.*)", text) or [""]
            raise InputError(f"Cannot read {unreadable[1]}. {causes[-1][:300]}") from error
        if "DATETIME_PATTERN" in text:
            raise InputError(
                "ratings.timestamp_format is not a pattern that Spark knows."
            ) from error
        if missing := re.search(
            r"(?:ModuleNotFoundError: No module named '|PACKAGE_NOT_INSTALLED\] )(\w+)", text
        ):
            raise SetupError(
                f"The executors' Python cannot import {missing[1]}. Install it there, or ship "
                "code with --py-files and dependencies with --archives (docs/clusters.md)."
            ) from error
        raise
