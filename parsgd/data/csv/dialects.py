"""Chooses the separator of a delimited file, and whether its quotation marks enclose cells."""

import collections
import itertools
import re
from typing import Any

from parsgd.data.cells import is_number
from parsgd.data.csv.raw_rows import Dialect, RawRow, bare_cells, first_rows

SEPARATORS = ("\t", ";", "|", "::", ",", " ")  # in order of preference


def _has_unescaped_quotes(lines: list[str]) -> bool:
    """Return whether a quotation mark in a tab-separated file would join lines that are whole rows.

    Many programs write text between tabs as it is, even if it starts with a quotation mark.
    """
    opens = re.compile(r'(?:^|\t) *"(?:[^"]|"")*+$')
    first = next((n for n, line in enumerate(lines) if '"' in line and opens.search(line)), None)
    if first is None:
        return False
    tabs = {line.count("\t") for line in lines[first:] if line.strip()}
    if len(tabs) > 1 or tabs == {0}:
        return False
    # Rows that are each broken inside a quoted cell also give lines of one width, but too narrow.
    return min(len(row.cells) for row in first_rows(lines, Dialect("\t"), first)) <= min(tabs) + 1


def dialect_for(separator: str, lines: list[str]) -> Dialect:
    return Dialect(separator, quoted=not (separator == "\t" and _has_unescaped_quotes(lines)))


def _is_badly_cut(row: RawRow, lines: list[str], dialect: Dialect) -> bool:
    """Return whether a cell has half a pair of quotes, or the remains of another separator.

    A cell that is properly quoted may hold anything.
    """
    bare = bare_cells(row, lines, dialect)
    return bare is None or any(
        "\t" in cell or cell.count('"') % 2 == 1 or cell.endswith((",", ";", "|")) for cell in bare
    )


def _evidence(lines: list[str], separator: str) -> tuple[float, tuple[Any, ...]]:
    """Return the share of rows that have the commonest width, and a rank that settles near ties.

    A wrong separator can give every row the same width too. It may be a decimal comma, or the bar
    in "Action|War". The right one splits the header like the rows below it, cuts through no
    quoted cell, and yields more numbers.
    """
    dialect = dialect_for(separator, lines)
    raw = first_rows(lines, dialect)
    rows = [row.cells for row in raw]
    widths = collections.Counter(len(row) for row in rows if len(row) > 1)
    if not widths or not any(separator in line for line in lines[: raw[-1].end]):
        return 0, ()
    [(width, count)] = widths.most_common(1)
    regular = [row for row in rows if len(row) == width]
    damaged = sum(_is_badly_cut(row, lines, dialect) for row in raw if len(row.cells) == width)
    digits = [re.search(r"\d", "".join(row)) is not None for row in rows[:20]]
    has_header = any(
        len(rows[k]) == len(rows[k + 1]) == width and below and not above
        for k, (above, below) in enumerate(itertools.pairwise(digits))
    )
    last_rows = regular[-20:]
    numbers = round(sum(is_number(cell) for row in last_rows for cell in row) / len(last_rows))
    share = count / len(rows)
    return share, (has_header, damaged <= count / 2, numbers, numbers == width, share)


def choose_separator(lines: list[str]) -> str:
    found = {mark: _evidence(lines, mark) for mark in SEPARATORS}
    least = max(0.4, 0.7 * max((share for share, _ in found.values()), default=0))
    ranks = {mark: rank for mark, (share, rank) in found.items() if share >= least}
    return max(ranks, key=ranks.__getitem__, default=",")
