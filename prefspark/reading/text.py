"""What all text formats share: the encoding, which is a setting, and a file's first lines."""

import codecs
import itertools
import re

from prefspark.config.schema import Source
from prefspark.errors import InputError
from prefspark.reading.listing import File
from prefspark.reading.staging import Staging
from prefspark.tables.columns import Wanted

HEAD_LINES, LONGEST_HEAD_LINE = 100, 2**20


def checked_head(staging: Staging, file: File, wanted: Wanted) -> list[str]:
    key, source = wanted.key, wanted.source
    fault = (
        f"{key} ({file.name}) is not {source.encoding} text. Set {key}.encoding, for example to "
        f'"utf-16", or else {key}.format.'
    )
    try:
        with staging.text(file, python_encoding(source)) as text:
            read = iter(lambda: text.readline(LONGEST_HEAD_LINE), "")
            lines = [line.lstrip("\ufeff") for line in itertools.islice(read, HEAD_LINES)]
    except UnicodeError as error:  # Such as UTF-16 without its byte-order mark.
        raise InputError(fault) from error
    if lines and "\0" in lines[0]:
        raise InputError(fault)
    return lines


def python_encoding(source: Source) -> str:
    return codecs.lookup(source.encoding).name


def java_encoding(source: Source) -> str:
    return re.sub("-sig$", "", python_encoding(source))


def is_read_by_spark(source: Source) -> bool:
    """Spark finds lines and quotes among bytes, which takes UTF-8 or a byte for each letter."""
    letters = bytes(range(256)).decode(java_encoding(source), "replace")
    return len(letters) == 256 and (source.separator or "").isascii()
