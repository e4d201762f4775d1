"""The one way in which a value of any table becomes an id. These functions return SQL."""

from prefspark.config.schema import WHOLE_WITH_POINT
from prefspark.spark.failures import refuse_sql
from prefspark.tables import values
from prefspark.tables.columns import Input, quoted

# The size from which a type no longer holds every whole number.
EXACT_BELOW = {"float": 2**24, "double": 2**53}
SCIENTIFIC = "'^-?[0-9](([.,][0-9]+)?[Ee][+][0-9]{2,3}|[.][0-9]+E([7-9]|[1-9][0-9]))$'"
ADVICE = {
    "garbled id": 'Set {key}.encoding, for example to "windows-1252".',
    "rounded id": "A spreadsheet or a column of floats has cut its digits. Export the ids again, "
    "as text.",
}


def read(table: Input, column: str) -> str:
    """The id, in the column's own type. A whole number that was saved as 101.0 is 101 again."""
    kind = table.type_of(column)
    if kind in EXACT_BELOW and column in map(quoted, table.whole_numbers):
        return in_type(f"nanvl({column}, NULL)", kind, "bigint", table.label)
    return respelled(column) if kind == "string" and not table.source.exact_ids else column


def respelled(text: str) -> str:
    return (
        f"CASE WHEN NOT {_may_be_a_float(text)} THEN {text} "
        f"WHEN {text} RLIKE '{WHOLE_WITH_POINT}' THEN substring_index({text}, '.', 1) "
        f"WHEN {text} RLIKE {SCIENTIFIC} AND {_has_every_digit(text)} "
        f"THEN {as_text(f'double({text})', 'double')} ELSE {text} END"
    )


def is_missing(table: Input, column: str) -> str:
    marks = ", ".join(map(values.literal, table.source.null_ids))
    is_marked = f" OR {column} IN ({marks})" if marks and table.type_of(column) == "string" else ""
    return f"({values.is_blank(table, column)}{is_marked})"


def damage(table: Input, *columns: str) -> list[tuple[str, str]]:
    """Each condition under which different ids may look the same, with its name in ADVICE."""
    tests = {"garbled id": values.is_garbled, "rounded id": _is_rounded}
    return [
        (" OR ".join(test(table, column) for column in columns), name)
        for name, test in tests.items()
    ]


def as_text(column: str, kind: str) -> str:
    """The spelling by which ids of different types are compared."""
    if kind in EXACT_BELOW:  # pandas makes these of whole numbers with a gap.
        whole = f"try_cast({column} AS bigint)"
        return f"if({column} = {whole}, string({whole}), string({column}))"
    if kind.startswith("decimal"):
        return f"regexp_replace(string({column}), '[.]0+$', '')"
    return f"string({column})"


def in_type(column: str, given: str, wanted: str, label: str | None) -> str:
    """The id in another type. If it cannot be one, the job stops; without a label, it is null."""
    if given == wanted:
        return column
    text = as_text(column, given)
    converted = f"try_cast({text} AS {wanted})"
    if wanted.startswith("decimal"):  # The cast would round.
        converted = f"if(double({converted}) = try_cast({text} AS double), {converted}, NULL)"
    if label is None:
        return converted
    said = (
        f"{values.literal(f'{label} has the id ')}, {text}, "
        f"{values.literal(f', but the ids that it must match are of type {wanted}.')}"
    )
    return f"if({column} IS NULL, NULL, coalesce({converted}, {refuse_sql(said)}))"


def _is_rounded(table: Input, column: str) -> str:
    kind = table.type_of(column)
    if table.source.exact_ids or kind not in ("string", *EXACT_BELOW):
        return "false"
    if kind in EXACT_BELOW:
        return f"(abs({column}) >= {EXACT_BELOW[kind]} AND NOT isnan({column}))"
    return (
        f"({_may_be_a_float(column)} AND {column} RLIKE {SCIENTIFIC} "
        f"AND NOT {_has_every_digit(column)})"
    )


def _may_be_a_float(text: str) -> str:
    """Far quicker than a pattern, and false for most ids."""
    return f"(contains({text}, '.') OR contains({text}, '+'))"


def _has_every_digit(text: str) -> str:
    """Java's 1.2345678E7, R's 1e+05 and NumPy's 1.010e+02 do. A spreadsheet's 9.78E+12 does not."""
    decimals = f"length(regexp_extract({text}, '[.]([0-9]+)'))"
    exponent = f"int(regexp_extract({text}, '([0-9]+)$'))"
    return (
        f"coalesce(abs(try_cast({text} AS double)) < {EXACT_BELOW['double']} AND ("
        f"NOT contains({text}, '+') OR {text} RLIKE '^[0-9]e[+]0' OR {decimals} >= {exponent}), "
        "false)"
    )
