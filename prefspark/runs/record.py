"""The names and the record that make up a stored run. Reading them needs no Spark."""

import json
import re
import secrets
from datetime import UTC, datetime
from typing import Any

from prefspark.errors import InputError
from prefspark.progress import shown

FORMAT_VERSION = 1
RECORD = "run.json"
CURRENT = "CURRENT"
Record = dict[str, Any]


def new_run_id() -> str:
    return f"{datetime.now(UTC):%Y%m%dT%H%M%S}-{secrets.token_hex(3)}"


def checked_run_id(run_id: str, output: str) -> str:
    """The id as a folder name. HDFS allows no colon in one, and schedulers' ids have them."""
    if not re.fullmatch(r"[A-Za-z0-9][\w.:+=@~-]{0,199}", run_id, re.ASCII):
        raise InputError(
            f"{run_id!r} cannot be a run id. Start with a letter or digit, and use up to 200 "
            "letters, digits and _ . : + = @ ~ -"
        )
    return run_id.replace(":", "~") if re.match(r"(s?web)?hdfs:|viewfs:", output) else run_id


def current_id(content: bytes, output: str) -> str:
    """The id in the content of CURRENT."""
    try:
        return checked_run_id(content.decode("utf-8-sig").strip(), output)
    except (InputError, UnicodeError) as error:
        raise InputError(
            f"{shown(output)}/{CURRENT} is damaged: it holds {content[:40]!r}, which is no run id."
        ) from error


def parse_record(content: bytes, folder: str) -> Record:
    damaged = InputError(f"{shown(folder)}/{RECORD} is damaged, or not prefspark's.")
    try:
        record = json.loads(content)
        version = int(record["format_version"])
    except (ValueError, KeyError, TypeError) as error:
        raise damaged from error
    if version > FORMAT_VERSION:
        raise InputError(
            f"The run {shown(folder)} has format version {version}, and this prefspark reads up to "
            f"{FORMAT_VERSION}. Upgrade prefspark."
        )
    if not all(isinstance(record.get(part), dict) for part in ("config", "rows", "steps")):
        raise damaged
    return dict(record)
