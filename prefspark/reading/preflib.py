"""PrefLib's files of ranked lists, read on the driver."""

from pathlib import PurePosixPath

import pandas as pd

from prefspark.errors import InputError
from prefspark.reading.listing import File
from prefspark.reading.staging import Staging
from prefspark.reading.text import python_encoding
from prefspark.tables.columns import Input, Wanted

MOST_ENTRIES = 20_000_000


def read_preflib(staging: Staging, wanted: Wanted, files: list[File]) -> Input:
    """Each file is a topic, each voter an expert, and alternatives go by their names."""
    from preflibtools.instances import OrdinalInstance  # Slow to import, and rarely needed.

    rows: list[tuple[str, int, str, int]] = []
    for file in files:
        path, instance = PurePosixPath(file.name), OrdinalInstance()
        topic = path.stem if len(files) == 1 else path.name
        with staging.text(file, python_encoding(wanted.source)) as text:
            lines = [line.lstrip("\ufeff") for line in text if line.strip()]
        try:
            instance.parse_str("".join(lines).rstrip("\n"), "toi", autocorrect=True)
        except (ValueError, IndexError, TypeError) as error:
            raise InputError(
                f"{wanted.key} ({path.name}) is not a PrefLib file of orders: {error}"
            ) from error
        counts, names = instance.multiplicity, instance.alternatives_name
        size = sum(count * sum(map(len, order)) for order, count in counts.items())
        if len(rows) + size > MOST_ENTRIES:
            raise InputError(f"{wanted.key} has over {MOST_ENTRIES:,} entries. Use Parquet.")
        voters = (order for order, count in counts.items() for _ in range(count))
        rows += [
            (topic, voter, names.get(alternative, str(alternative)), position)
            for voter, order in enumerate(voters, 1)
            for position, tied in enumerate(order, 1)
            for alternative in tied
        ]
    author = "judge" if "judge" in wanted.roles else "expert"
    schema = f"topic string, {author} long, item_id string, position long"
    return wanted.given(staging.spark.createDataFrame(pd.DataFrame(rows) if rows else [], schema))
