"""Splits the lines of a delimited file into rows, and remembers where each row was."""

import csv
import re
from collections.abc import Iterable
from typing import NamedTuple

_LONGEST_CELL = 2**31 - 1
_UNIT_SEPARATOR = "\x1f"
_SAMPLE_ROWS = 300


class Dialect(NamedTuple):
    separator: str  # " " stands for any run of blanks
    quoted: bool = True  # if False, a quotation mark is an ordinary character

    @property
    def delimiter(self) -> str:
        """The parsers take one ASCII character, so this stands in for any other separator."""
        is_simple = len(self.separator) == 1 and self.separator.isascii()
        return self.separator if is_simple else _UNIT_SEPARATOR

    @property
    def quoting(self) -> int:
        return csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE

    def prepare(self, text: str) -> str:
        """Return the text with `delimiter` between its cells."""
        return text.replace(self.separator, self.delimiter)


class RawRow(NamedTuple):
    start: int  # the row is lines[start:end]
    end: int
    cells: list[str]


def split_into_rows(
    lines: Iterable[str],
    dialect: Dialect,
    first: int = 0,
    *,
    keep_empty: bool = False,
    most: int | None = None,
) -> list[RawRow]:
    """Return the rows that hold a value, or all. `first` is the number of the first line."""
    if dialect.separator == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    reader = csv.reader(
        map(dialect.prepare, lines),
        delimiter=dialect.delimiter,
        quoting=dialect.quoting,  # type: ignore[arg-type]
        skipinitialspace=True,
    )
    found, start = [], 0
    limit = csv.field_size_limit(_LONGEST_CELL)  # the limit belongs to the whole process
    try:
        for cells in reader:
            cells = [cell.strip() for cell in cells]
            if keep_empty or any(cells):
                found.append(RawRow(first + start, first + reader.line_num, cells))
            if len(found) == most:
                break
            start = reader.line_num
    finally:
        csv.field_size_limit(limit)
    return found


def first_rows(lines: list[str], dialect: Dialect, first: int = 0) -> list[RawRow]:
    """Enough whole rows to judge a file by, however many lines each has."""
    return split_into_rows(lines[first:], dialect, first, most=_SAMPLE_ROWS)


def bare_cells(row: RawRow, lines: list[str], dialect: Dialect) -> list[str] | None:
    """Return the cells that are not in quotes, or None if a cell opens a quote but ends without."""
    text = "".join(lines[row.start : row.end])
    if not dialect.quoted or '"' not in text:
        return row.cells
    ends = " \t" if dialect.separator == " " else re.escape(dialect.delimiter)
    quoted = rf'(?<![^{ends}]) *"(?:[^"]|"")*+" *?(?![^{ends}\n])'
    cells = re.split(f"[{ends}]", re.sub(quoted, " ", dialect.prepare(text)))
    cells = [cell.strip() for cell in cells]
    return None if any(cell.startswith('"') for cell in cells) else cells
