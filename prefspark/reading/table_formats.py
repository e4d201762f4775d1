"""Delta, Iceberg and Hudi folders. Their Parquet files also hold rows that were deleted."""

from pyspark.sql import DataFrame, SparkSession

from prefspark.errors import InputError
from prefspark.progress import shown
from prefspark.reading.listing import File, last_name, parent
from prefspark.spark.files import Files
from prefspark.tables.columns import Wanted

# For each of Spark's sources: what marks a folder as its table, and what to install.
TABLE_FORMATS = {
    "delta": ("_delta_log", "delta-spark (io.delta:delta-spark_2.13)"),
    "iceberg": ("metadata/*.metadata.json*", "org.apache.iceberg:iceberg-spark-runtime"),
    "hudi": (".hoodie", "the Spark bundle of org.apache.hudi"),
}


def read_table_format(
    spark: SparkSession, wanted: Wanted, roots: list[str], files: list[File]
) -> DataFrame | None:
    """The table, if the path is one. A part of one is refused."""
    storage = Files(spark)
    for folder in _folders_around(roots, files):
        for kind, (mark, package) in TABLE_FORMATS.items():
            is_there = storage.exists(
                f"{folder}/{mark.partition('/')[0]}"
            )  # Quicker than a search.
            if not (is_there and storage.matches_in(folder, mark)):
                continue
            what = f"the {kind.capitalize()} table {shown(folder)}"
            if roots != [folder]:
                raise InputError(
                    f"{wanted.label} has files of {what}, which may hold deleted rows. Set "
                    f"{wanted.key}.path to the table's own folder."
                )
            try:
                return spark.read.format(kind).load(folder)
            except Exception as error:
                if "DATA_SOURCE_NOT_FOUND" not in str(error):
                    raise
                raise InputError(
                    f"{wanted.key} is {what}, and this Spark cannot read those. Install "
                    f"{package} and add it to spark.jars.packages, with the settings that it "
                    "asks for. Or export the table as plain Parquet."
                ) from error
    return None


def _folders_around(roots: list[str], files: list[File]) -> list[str]:
    """Where a table that holds the files could start. Partitions and data/ lie inside one."""
    folders = {parent(file.uri) for file in files} | (set(roots) if len(roots) == 1 else set())
    folders -= {file.uri for file in files}
    around = set()
    for folder in folders:
        while "=" in last_name(folder):
            folder = parent(folder)
        around |= {folder, parent(folder)} if last_name(folder) == "data" else {folder}
    return sorted((folder for folder in around if "/" in folder), key=len)
