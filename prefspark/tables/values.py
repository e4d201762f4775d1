"""SQL for reading text and numbers out of a column of any type."""

from prefspark.tables.columns import Input

NEVER_NUMBERS = ("date", "timestamp_ntz", "binary")  # Spark refuses even to try the cast.


def literal(text: str) -> str:
    """The text as a SQL string. In hexadecimal, nothing in it can be taken for SQL."""
    return f"string(X'{text.encode().hex()}')"


def is_blank(table: Input, column: str) -> str:
    kind = table.type_of(column)
    if kind == "string":
        return f"({column} IS NULL OR trim({column}) = '')"
    if kind in ("float", "double"):
        return f"({column} IS NULL OR isnan({column}))"
    return f"{column} IS NULL"


def is_garbled(table: Input, column: str) -> str:
    """Bytes that the encoding cannot explain would make different ids look the same."""
    is_text = table.is_text and table.type_of(column) == "string"
    return f"(contains({column}, '\ufffd') OR NOT is_valid_utf8({column}))" if is_text else "false"


def number(table: Input, column: str) -> str:
    """A finite double, or null."""
    return finite(as_double(table, column))


def finite(double: str) -> str:
    return f"if(abs({double}) < 1e30d, {double}, NULL)"


def as_double(table: Input, column: str) -> str:
    """A comma is a decimal point unless the source says otherwise."""
    if table.type_of(column) == "string":
        mark = table.source.decimal
        column = _with_mark(column, mark) if mark else f"replace({column}, ',', '.')"
    elif table.type_of(column) in NEVER_NUMBERS:
        column = f"string({column})"
    return f"try_cast({column} AS double)"


def _with_mark(column: str, mark: str) -> str:
    other = "," if mark == "." else "."
    grouped = f"{column} RLIKE '^[-+]?[0-9]{{1,3}}([{other}][0-9]{{3}})+([{mark}][0-9]*)?$'"
    return f"replace(if({grouped}, replace({column}, '{other}', ''), {column}), '{mark}', '.')"


def is_ambiguous_number(table: Input, column: str) -> str:
    """1,234 is either a thousand and more or a little over one."""
    if table.type_of(column) != "string" or table.source.decimal:
        return "false"
    return f"(contains({column}, ',') AND {column} RLIKE '^[-+]?[1-9][0-9]{{0,2}},[0-9]{{3}}$')"
