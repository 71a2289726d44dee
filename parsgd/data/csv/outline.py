"""Works out where the table is in a delimited file: its separator, title and header."""

import collections
import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path

from parsgd.data.cells import MISSING, is_number
from parsgd.data.csv.dialects import SEPARATORS, choose_separator, dialect_for
from parsgd.data.csv.raw_rows import Dialect, RawRow, bare_cells, first_rows
from parsgd.data.names import match_names, names_both_sides
from parsgd.errors import DataError


@dataclasses.dataclass(frozen=True)
class Expected:
    """What the training file says about a later file."""

    separator: str | None
    headings: Sequence[str]  # of the features; empty if the training file had no header
    widths: Sequence[int]  # the numbers of columns that can be matched by position
    are_ratings: bool = False

    def is_header(self, cells: list[str]) -> bool:
        if self.are_ratings and names_both_sides(cells):
            return True
        return 0 < len(self.headings) == len(match_names(self.headings, cells))


@dataclasses.dataclass(frozen=True)
class Outline:
    dialect: Dialect
    first_line: int  # the line on which the data starts, counting from 0
    width: int
    names: list[str] | None


def _columns(rows: list[RawRow], width: int) -> list[list[str]]:
    whole = [row.cells for row in rows if len(row.cells) >= width]
    return [[cells[k] for cells in whole if cells[k] not in MISSING] for k in range(width)]


def _mostly_numbers(cells: list[str]) -> bool:
    return sum(map(is_number, cells[:100])) > len(cells[:100]) / 2


def _header_above_numbers(first: list[str], numeric: list[bool], path: Path) -> bool | None:
    """Judge the first row by its cells above columns of numbers. Return None if there are none."""
    if len(first) > 2 and first == [str(k) for k in range(len(first))]:
        return True  # pandas numbers the columns of a table that has no names
    tops = [top for top, kind in zip(first, numeric, strict=False) if kind and top not in MISSING]
    words = [top for top in tops if not is_number(top)]
    if words and len(words) < len(tops) / 2 and first[:3] not in (list("012"), list("123")):
        raise DataError(
            f"{path}: the first row has numbers and also {words[0]!r}, so it may be a header "
            "or a row with a bad cell; correct it, or say --header or --no-header"
        )
    return bool(words) if tops else None


def _refuse_years(first: list[str], columns: list[list[str]], path: Path) -> None:
    """Years above columns that hold none are more likely headings, as in country,2019,2020."""

    def is_year(cell: str) -> bool:
        return len(cell) == 4 and cell.isdecimal() and "1800" <= cell <= "2100"

    pairs = [(top, cells) for top, cells in zip(first, columns, strict=False) if is_number(top)]
    if len(pairs) < 2 or not all(is_year(top) and cells for top, cells in pairs):
        return
    if any(sum(map(is_year, cells)) < len(cells) / 2 for _, cells in pairs):
        raise DataError(
            f"{path}: the first row has years such as {pairs[0][0]}, so it may be a header or "
            "data; say --header or --no-header"
        )


def _header_with_numbers(row: RawRow, columns: list[list[str]], path: Path) -> bool:
    """Judge a first row that has numbers, and not the headings that the training file had."""
    if len(row.cells) < 3 or row.cells != [str(k) for k in range(len(row.cells))]:
        return False
    # pandas numbers the columns of a table that has no names, and writes no float as 0 or 1.
    if any(len(cells) > 1 and not any(map(str.isdigit, cells)) for cells in columns):
        return True
    raise DataError(
        f"{path}, line {row.start + 1} may be data, or may number the columns; "
        "start the file with the names of its columns"
    )


def _header_above_words(first: list[str], columns: list[list[str]]) -> bool:
    """A row of data would repeat the categories below it, and a header mostly does not."""
    if not any(columns):
        return not any(map(is_number, first))
    pairs = list(zip(first, columns, strict=False))
    recurs = [top in cells for top, cells in pairs if 0 < len(set(cells)) <= len(cells) / 2]
    if not recurs:
        return not any(top in cells for top, cells in pairs)
    return sum(recurs) <= len(recurs) / 2


def _name_row_names(rows: list[RawRow], width: int, lines: list[str], blanks: bool) -> None:
    """R writes no heading for its row names, so its header is one cell short. Add that cell."""
    top = next(k for k, row in enumerate(rows) if len(row.cells) == width)
    if top == 0 or width < 3:
        return
    start, _, cells = rows[top - 1]
    if len(cells) != width - 1 or not all(cells) or any(map(is_number, cells)):
        return
    if blanks and not lines[start].startswith('"'):  # it is a title of as many words
        return
    below = rows[top:]
    starts_with_data = any(map(is_number, below[0].cells)) == any(map(is_number, below[-1].cells))
    if starts_with_data and (width > 3 or len({row.cells[0] for row in below}) == len(below)):
        cells.insert(0, "")


def _count_title_rows(rows: list[RawRow], width: int, blanks: bool, later: Expected | None) -> int:
    """Count the rows above the table. `blanks` says that blanks separate the cells."""
    filled = max(sum(map(bool, row.cells)) for row in rows[len(rows) // 3 :])

    def is_header(row: RawRow) -> bool:
        return later is not None and later.is_header(row.cells)

    def is_title(cells: list[str]) -> bool:
        present = [cell for cell in cells if cell]
        if all(map(is_number, present)):
            return False
        too_few = len(present) <= max(1, min(2, filled // 3)) < filled
        return too_few or not min(filled, width) <= len(cells) <= width + (not cells[-1])

    count = 0
    while count < len(rows) - 1 and not is_header(rows[count]) and is_title(rows[count].cells):
        count += 1
    # A title can have as many words as the table has columns. Then the real header follows it.
    while blanks and count < len(rows) - 2 and any(map(is_number, rows[-1].cells)):
        top, below = rows[count], rows[count + 1]
        if is_header(top) or is_number(top.cells[0]) or any(map(is_number, below.cells)):
            break
        count += 1
    return count


def _choose_dialect(lines: list[str], separator: str | None, later: Expected | None) -> Dialect:
    """Keep the training file's separator if it gives the expected columns."""
    if not (later and later.separator):
        return dialect_for(separator or choose_separator(lines), lines)
    trained, found = (
        dialect_for(mark, lines) for mark in (later.separator, choose_separator(lines))
    )
    for dialect in (trained, found):
        if any(later.is_header(row.cells) for row in first_rows(lines, dialect)):
            return dialect
    if later.separator in SEPARATORS and 1 not in later.widths:
        # Both may fit, as "," and ";" do with decimal commas. Detection has weighed that.
        last = first_rows(lines, found)[-1:]
        if last and len(last[0].cells) in later.widths:
            return found
    rows = [row.cells for row in first_rows(lines, trained)]
    fitting = [cells for cells in rows if len(cells) in later.widths]
    # A separator that is absent gives one column, so that column must hold single values.
    fitting = [cells for cells in fitting if len(cells) > 1 or _is_one_value(cells[0])]
    return trained if len(fitting) > len(rows) / 2 else found


def _is_one_value(cell: str) -> bool:
    return is_number(cell) or not re.search(r"[\t;|,]|\d +[-+]?\d", cell)


def find_outline(
    lines: list[str],
    path: Path,
    separator: str | None,
    header: bool | None,
    later: Expected | None,
    notes: list[str],
    every_row: bool,
) -> Outline:
    """Work out the outline from the first lines. `later` is None for the training file.

    With `every_row`, all that is not a header, or above one, is data.
    """
    hint = re.fullmatch(r'"?sep=(.)"?\s*', lines[0], re.I)  # Excel's way to name the separator
    skipped = int(bool(hint))
    if hint:
        dialect = dialect_for(separator or hint[1], lines)
    else:
        dialect = _choose_dialect(lines, separator, later)
    rows = first_rows(lines, dialect, skipped)
    if not rows:
        raise DataError(f"{path} is empty: it has no rows")
    # A quote that is never closed makes one row of all the lines after it.
    usual = rows[:-1] if len(rows) > 1 and bare_cells(rows[-1], lines, dialect) is None else rows
    widths = collections.Counter(len(row.cells) for row in usual[len(usual) // 3 :])
    width = max(widths, key=lambda count: (widths[count], count))

    blanks = dialect.separator == " "
    _name_row_names(rows, width, lines, blanks)
    top = _count_title_rows(rows, width, blanks, later)
    first, columns = rows[top].cells, _columns(rows[top + 1 :], width)
    numeric = [_mostly_numbers(cells) for cells in columns]
    if header is None and later and later.is_header(first):
        header = True
    if header is None and every_row and any(map(is_number, first)):
        header = _header_with_numbers(rows[top], columns, path)
        if header:
            notes.append(f"in {path.name}, line {rows[top].start + 1} only numbers the columns")
    if header is None:
        header = _header_above_numbers(first, numeric, path)
        if not header and not later:
            _refuse_years(first, columns, path)
        if header and every_row:
            notes.append(f"in {path.name}, line {rows[top].start + 1} is taken as the header")
        elif header and all(map(is_number, first)):
            notes.append(_header_note(path, rows[top]))
    if header is None and later:
        header = bool(match_names(later.headings, first)) and _header_above_words(first, columns)
    if header is None and (header := _header_above_words(first, columns)):
        if not names_both_sides(first):
            notes.append(_header_note(path, rows[top]))

    if every_row and not header:
        return Outline(dialect, skipped, width, None)
    # Without a header below it, a row of full width with many gaps may well be data.
    while not header and top and len(rows[top - 1].cells) == width:
        if not _fits(rows[top - 1].cells, numeric, columns):
            break
        top -= 1
    last = top  # the last row of the header
    if header and len(rows) > top + 3 and _continues_header(rows[top + 1].cells, numeric):
        second = rows[top + 1].cells
        names_groups = _are_headings(second) and not _are_headings(first)
        if names_groups and not (every_row and later and later.is_header(first)):
            top, last, first = top + 1, top + 1, second
        elif every_row:
            raise DataError(
                f"{path}, line {rows[top + 1].start + 1} has no number where numbers belong, so it "
                "may be a row of units; remove it, or leave its cells empty to have it answered"
            )
        else:
            last, line = top + 1, rows[top + 1].start + 1
            notes.append(f"in {path.name}, line {line} is skipped as a row of units")
    if top:
        span = f"lines 1 to {rows[top - 1].end} are" if rows[top - 1].end > 1 else "line 1 is"
        notes.append(f"in {path.name}, {span} above the table, and skipped as a title")
    if header:
        return Outline(dialect, rows[last].end, width, (first + [""] * width)[:width])
    return Outline(dialect, rows[top].start, width, None)


def _continues_header(cells: list[str], numeric: list[bool]) -> bool:
    """Return whether a row cannot be data, because it has no number where numbers belong."""
    if len(cells) < len(numeric) or any(re.match(r"[-+]?\d", cell) for cell in cells):
        return False
    if any(cell in MISSING and cell not in ("", "-") for cell in cells):
        return False
    units = [cell for cell, kind in zip(cells, numeric, strict=False) if kind]
    words = [cell for cell in cells if cell not in MISSING]
    # A word in a text column, beside gaps or a single bad cell, is more likely a row of data.
    count = sum(unit not in MISSING for unit in units)
    return any(units) and (count > 1 or count == len(words))


def _are_headings(cells: list[str]) -> bool:
    return len(set(cells) - set(MISSING)) == len(cells)


def _fits(cells: list[str], numeric: list[bool], columns: list[list[str]]) -> bool:
    """Return whether a row could be data, because its cells are like those below them."""
    present = [k for k, cell in enumerate(cells) if cell not in MISSING]
    if any(numeric[k] and not is_number(cells[k]) for k in present):
        return False
    return any(numeric[k] for k in present) or all(cells[k] in columns[k] for k in present)


def _header_note(path: Path, row: RawRow) -> str:
    return f"in {path.name}, line {row.start + 1} is taken as the header; --no-header makes it data"
