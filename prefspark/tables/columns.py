"""An input table, and finding the column that plays each role."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from pyspark.sql import DataFrame

from prefspark.config.schema import Source
from prefspark.errors import InputError

MALFORMED = "_malformed_line"
NOT_PLAIN = ("array", "map", "struct", "variant")
# For each key that names a column: its default name, then others that need no setting.
COLUMN_NAMES = {
    "user": ("user_id", "user", "customer_id"),
    "item": ("item_id", "item", "movie_id", "isbn", "book_id", "product_id"),
    "rating": ("rating", "book_rating"),
    "title": ("title", "book_title", "name"),
    "rank": ("rank", "position"),
}


@dataclass(frozen=True)
class Input:
    """A table as it was read. `key` is its section of the config, for messages."""

    frame: DataFrame
    key: str
    source: Source
    is_text: bool = False

    @property
    def label(self) -> str:
        return f"{self.key} ({self.source.place})" if self.source.place else self.key

    def find(self, role: str) -> str | None:
        """SQL for the column that plays this role, whatever its case and punctuation."""
        chosen = getattr(self.source, role, None)
        if chosen == "":
            return None
        default, *others = [chosen] if chosen else COLUMN_NAMES.get(role, (role,))
        columns = self.frame.columns
        matches = (
            [name for name in columns if name == default]
            or [name for name in columns if _plain(name) == _plain(default)]
            or [name for name in columns if _plain(name) in map(_plain, others)]
        )
        if len(matches) > 1:
            raise InputError(
                f"In {self.label}, {' and '.join(map(repr, matches))} could each be the {role} "
                f"column. Keep one, or set {self.key}.{role}."
            )
        if not matches and chosen:
            raise self._missing(role, default)
        if matches and self.frame.schema[matches[0]].dataType.typeName() in NOT_PLAIN:
            raise InputError(f"In {self.label}, column {matches[0]!r} must hold plain values.")
        return quoted(matches[0]) if matches else None

    def need(self, role: str) -> str:
        if column := self.find(role):
            return column
        raise self._missing(role, COLUMN_NAMES.get(role, (role,))[0])

    def type_of(self, column: str) -> str:
        types = {quoted(name): kind for name, kind in self.frame.dtypes}
        return types[column]

    @property
    def is_malformed(self) -> str:
        """SQL that is true for a line with the wrong number of fields, or broken JSON."""
        return f"{MALFORMED} IS NOT NULL" if MALFORMED in self.frame.columns else "false"

    def line(self, columns: Iterable[str]) -> str:
        """SQL for a row as text, to quote in a message."""
        line = f"array_join(array({', '.join(f'string({each})' for each in columns)}), ', ', '')"
        if MALFORMED in self.frame.columns:
            line = f"coalesce({MALFORMED}, {line})"
        return f"make_valid_utf8({line})"

    def _missing(self, role: str, name: str) -> InputError:
        found = [column[:60] for column in self.frame.columns if column != MALFORMED]
        fixes = [f"{self.key}.{role} to its name"] if hasattr(self.source, role) else []
        if role == "rating":
            fixes.append("ratings.implicit = true for clicks")
        if self.is_text:
            fixes += [
                f"{self.key}.separator if the columns ran together",
                f"{self.key}.columns if there is no header",
                f"{self.key}.encoding if the names are garbled",
            ]
        advice = f" Set {', or '.join(fixes)}." if fixes else ""
        if self.is_text:
            advice += " The header must be the first line: remove any title above it."
        return InputError(f"{self.label} has no column {name!r}. Columns found: {found}.{advice}")


def quoted(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()
