"""The small inputs that refer to the ratings' ids: rules, titles and other systems' lists."""

from pyspark.sql import DataFrame

from prefspark.spark.failures import refuse_sql
from prefspark.tables import values
from prefspark.tables.columns import Input

WHOLE_NUMBERS = ("tinyint", "smallint", "int", "bigint", "decimal")


def with_ids(table: Input, id_types: dict[str, str], *others: str) -> DataFrame:
    """The id columns of each side in `id_types`, in the ratings' types, and then `others` (SQL).

    Rows without an id are skipped. One that cannot be read stops the job: a deny list that was
    quietly cut short would do harm.
    """
    columns = {side: table.need(side) for side in id_types}
    garbled = " OR ".join(values.is_garbled(table, column) for column in columns.values())
    said = values.literal(
        f"{table.label} has a line that cannot be read. Check {table.key}.separator and "
        f"{table.key}.encoding."
    )
    is_blank = " OR ".join(values.is_blank(table, column) for column in columns.values())
    rows = table.frame.where(
        f"if({table.is_malformed} OR {garbled}, {refuse_sql(said)}, NOT ({is_blank}))"
    )
    ids = (
        f"{as_id(column, table.type_of(column), id_types[side], table.label)} AS {side}_id"
        for side, column in columns.items()
    )
    return rows.selectExpr(*ids, *others)


def as_id(column: str, given: str, wanted: str, label: str) -> str:
    """SQL for the id in the type that the ratings use."""
    if given == wanted:
        return column
    text = f"string({column})"
    if given in ("float", "double"):  # pandas makes these of whole numbers with a gap.
        text = f"if({column} = floor({column}), string(floor({column})), {text})"
    elif given == "string" and wanted.startswith(WHOLE_NUMBERS):
        text = f"regexp_replace({column}, '[.]0+$', '')"
    said = (
        f"{values.literal(f'{label} has the id ')}, {text}, "
        f"{values.literal(f', but ids in the ratings are of type {wanted}.')}"
    )
    return f"coalesce(try_cast({text} AS {wanted}), {refuse_sql(said)})"
