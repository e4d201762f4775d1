"""An input table, and finding the column that plays each role."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

from pyspark.sql import DataFrame
from pyspark.sql.types import StructType

from prefspark.config.schema import Config, Source
from prefspark.errors import Faults, InputError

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
# The columns that each input must have, and those that it must have once the config names them.
ROLES = {
    "ratings": ("user", "item", "rating"),
    "evaluate.test": ("user", "item", "rating"),
    "evaluate.lists": ("user", "item", "rank"),
    "items": ("item", "title"),
    "experts": ("expert", "item", "position"),
    "consensus.reference": ("judge", "item", "position"),
    "recommend.users": ("user",),
    "recommend.allow_items": ("item",),
    "recommend.deny_items": ("item",),
    "recommend.exclude": ("user", "item"),
}
OPTIONAL_ROLES = ("timestamp", "topic", "expert_rank")


@dataclass(frozen=True)
class Wanted:
    """An input before it is read. `key` is its section of the config."""

    key: str
    source: Source
    roles: tuple[str, ...]

    @classmethod
    def of(cls, key: str, source: Source, config: Config) -> Self:
        roles = [*ROLES[".".join(key.split(".")[:2])]]
        roles += [role for role in OPTIONAL_ROLES if getattr(source, role, None)]
        if config.ratings.implicit and "rating" in roles:
            roles.remove("rating")
        is_timed = config.ratings.since or config.ratings.until
        if key == "ratings" and is_timed and "timestamp" not in roles:
            roles.append("timestamp")
        return cls(key, source, tuple(roles))

    @property
    def label(self) -> str:
        return f"{self.key} ({self.source.place})" if self.source.place else self.key

    def given(self, frame: DataFrame, **facts: Any) -> "Input":
        """The frame as this input. Every column that it lacks is named at once."""
        table = Input(self.key, self.source, self.roles, frame, **facts)
        names = [*table.columns, *table.unreadable]
        self.require(names, self.source.place, table.is_text)
        faults = Faults()
        for role in self.roles:
            with faults.gathering():
                table.need(role)
        faults.raise_if_any()
        return table

    def names_for(self, role: str, names: Iterable[str]) -> list[str]:
        """The names that fit the role best, whatever their case and punctuation."""
        chosen = getattr(self.source, role, None)
        if chosen == "":
            return []
        default, *others = [chosen] if chosen else COLUMN_NAMES.get(role, (role,))
        names, usual = list(names), set(map(plain, (default, *others)))
        return (
            [name for name in names if name == default]
            or [name for name in names if plain(name) == plain(default) != ""]
            or [name for name in names if plain(name) in usual - {""}]
            # A field inside another, such as properties.rating, is taken only for want of a column.
            or [n for n in names if role in self.roles and plain(n.rpartition(".")[2]) in usual]
        )

    def found_in(self, names: list[str]) -> int:
        return sum(bool(self.names_for(role, names)) for role in self.roles)

    def require(self, names: list[str], place: str | None, is_text: bool) -> None:
        if missing := [role for role in self.roles if not self.names_for(role, names)]:
            raise self._missing(missing, names, place, is_text)

    def _missing(
        self, roles: list[str], names: list[str], place: str | None, is_text: bool
    ) -> InputError:
        lacking = [getattr(self.source, r, None) or COLUMN_NAMES.get(r, (r,))[0] for r in roles]
        found = [name[:60] for name in names if name != MALFORMED and name.strip("_")]
        keys = [f"{self.key}.{role}" for role in roles if hasattr(self.source, role)]
        fixes = [f"{' and '.join(keys)} to the right name{'s' * (len(keys) > 1)}"] if keys else []
        if "rating" in roles:
            fixes.append("ratings.implicit = true for clicks")
        if is_text and "\ufffd" in "".join(found):
            fixes.append(f"{self.key}.encoding, since the names are garbled")
        if is_text and len(found) == 1 < len(self.roles):
            fixes.append(f"{self.key}.separator if the columns ran together")
        if is_text and not self.found_in(names):
            fixes.append(f"{self.key}.columns if there is no header")
        return InputError(
            f"{self.key}{f' ({place})' if place else ''} has no column "
            f"{', and no '.join(map(repr, lacking))}. Columns found: {found}."
            + (f" Set {', or '.join(fixes)}." if fixes else "")
        )


@dataclass(frozen=True)
class Input(Wanted):
    """A table as it was read."""

    frame: DataFrame
    is_text: bool = False
    estimated_rows: int | None = None  # If reading the files gave it for nothing.
    unreadable: Mapping[str, str] = field(default_factory=dict)  # Columns left out, and why.
    whole_numbers: frozenset[str] = frozenset()  # Columns that some of the files hold as such.

    @cached_property
    def columns(self) -> dict[str, tuple[str, str]]:
        """The SQL and the type of each column, and of each field inside one, by dotted name."""
        return dict(_columns(self.frame.schema))

    def find(self, role: str) -> str | None:
        """SQL for the column that plays this role."""
        values = [
            name for name, (_, kind) in self.columns.items() if not kind.startswith(NOT_PLAIN)
        ]
        matches = self.names_for(role, [*values, *self.unreadable])
        if len(matches) > 1:
            names = " and ".join(repr(name.rstrip("_")) for name in matches)
            raise InputError(
                f"In {self.label}, {names} could each be the {role} column. Keep one, or set "
                f"{self.key}.{role}."
            )
        if matches and matches[0] in self.unreadable:
            raise InputError(f"In {self.label}, {self.unreadable[matches[0]]}")
        if not matches and (nested := self.names_for(role, self.columns)):
            raise InputError(f"In {self.label}, column {nested[0]!r} must hold plain values.")
        if not matches and getattr(self.source, role, None):
            raise self._missing([role], list(self.columns), self.source.place, self.is_text)
        return self.columns[matches[0]][0] if matches else None

    def need(self, role: str) -> str:
        if column := self.find(role):
            return column
        raise self._missing([role], list(self.columns), self.source.place, self.is_text)

    def type_of(self, column: str) -> str:
        return dict(self.columns.values())[column]

    @property
    def is_malformed(self) -> str:
        """SQL that is true for a line with the wrong number of fields, or broken JSON."""
        return f"{MALFORMED} IS NOT NULL" if MALFORMED in self.columns else "false"

    def line(self, columns: Iterable[str]) -> str:
        """SQL for a row as text, to quote in a message."""
        line = f"array_join(array({', '.join(f'string({each})' for each in columns)}), ', ', '')"
        if MALFORMED in self.columns:
            line = f"coalesce({MALFORMED}, {line})"
        return f"make_valid_utf8({line})"


def quoted(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()


def _columns(schema: StructType, *path: str) -> Iterator[tuple[str, tuple[str, str]]]:
    for column in schema:
        own = (*path, column.name)
        yield ".".join(own), (".".join(map(quoted, own)), column.dataType.simpleString())
        if isinstance(column.dataType, StructType):
            yield from _columns(column.dataType, *own)
