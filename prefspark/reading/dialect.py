"""How a text file is laid out: where its header is, what divides fields, and where records end."""

import csv
import itertools
import re
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, Self

from prefspark.errors import InputError

DOUBLED, BACKSLASH = '"', "\\"  # The two ways to escape a quote inside quotes.
ESCAPED_QUOTE = r'(?<!\\)(?:\\\\)*\\"'  # After an odd number of backslashes.


@dataclass(frozen=True)
class Dialect:
    separator: str
    quote: str = '"'
    escape: str = DOUBLED

    @property
    def open_quote(self) -> str:
        """A pattern, for Python and for Java, of a line that ends inside a quoted field."""
        between = re.escape(self.separator)
        field = f'(?: *"{self._quoted_text}"|(?! *"))(?:(?!{between}).)*+'
        return rf'(?s)^(?:{field}{between})*+ *"{self._quoted_text}\\?\n?$'

    def fields(self, record: str) -> list[str]:
        one_letter = record.replace(self.separator, "\x1f")  # All that Python's reader takes.
        quoting: Any = csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE
        (found,) = csv.reader(
            [one_letter], delimiter="\x1f", skipinitialspace=True, quoting=quoting
        )
        return [field.replace("\x1f", self.separator).strip() for field in found]

    def records(self, lines: Iterable[str], first_number: int = 1) -> Iterator[str]:
        """The lines, where those that a quoted field spans are joined."""
        numbered = enumerate(lines, first_number)
        for number, line in numbered:
            if self._is_left_open(line):
                line = "".join(self._until_closed(number, line, numbered))
            yield line.removesuffix("\n")

    def with_escape_of(self, header: str, lines: Iterable[str]) -> Self:
        r"""The two ways of escaping agree up to the first \", so that record is the sample."""
        rest, opening = iter(lines), ""
        for line in rest:
            if '\\"' in line and re.search(ESCAPED_QUOTE, line):
                whole = itertools.chain([opening + line], rest)
                records = replace(self, escape=BACKSLASH).records(whole)
                try:
                    record = next(records)
                except InputError:
                    return self
                # Plain rows come last, so that a quote which is left open shows.
                found = sniffed((header, record, header, header), self.separator)
                return replace(self, escape=found.escape)
            if '"' in line:
                is_open = self._is_left_open('"' + line if opening else line)
                opening = (opening or line) if is_open else ""
        return self

    def _until_closed(
        self, number: int, opening: str, numbered: Iterator[tuple[int, str]]
    ) -> Iterator[str]:
        """A quote that closes in the middle of a later field belongs to another row."""
        closes_well = re.compile(f'{self._quoted_text}" *(?:{re.escape(self.separator)}|$)', re.S)
        yield opening
        for _, line in numbered:
            yield line
            if '"' in line and not self._is_left_open('"' + line):
                if closes_well.match(line):
                    return
                break
        raise InputError(f"line {number} has a quote that never closes: {opening.strip()[:200]!r}")

    def _is_left_open(self, line: str) -> bool:
        return bool(self.quote and '"' in line and self._open_quote.match(line))

    @cached_property
    def _open_quote(self) -> re.Pattern[str]:
        return re.compile(self.open_quote)

    @property
    def _quoted_text(self) -> str:
        return r'[^"]*+(?:""[^"]*+)*+' if self.escape == DOUBLED else r'[^"\\]*+(?:\\.[^"\\]*+)*+'


@lru_cache(maxsize=16)
def sniffed(lines: tuple[str, ...], separator: str | None = None) -> Dialect:
    """The dialect that DuckDB finds in some lines."""
    import duckdb  # Slow to import, and needed only for text.

    known = ", delim = ?" if separator else ""
    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as sample, duckdb.connect() as database:
        sample.writelines(line.removesuffix("\n") + "\n" for line in lines if line)
        sample.flush()
        try:
            ((found, escape),) = database.execute(
                "SELECT Delimiter, Escape FROM sniff_csv(?, all_varchar = true, skip = 0, "
                f"""header = true, comment = '', quote = '"'{known})""",
                [sample.name, *filter(None, [separator])],
            ).fetchall()
        except duckdb.Error:  # No dialect fits. Reading with the usual one names the faulty line.
            return Dialect(separator or ",")
    return Dialect(separator or found, escape=BACKSLASH if escape == BACKSLASH else DOUBLED)
