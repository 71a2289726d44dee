"""Parses the rows of a delimited file with pandas, and checks that it loses or pads none."""

import csv
import io
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from parsgd.data.cells import MISSING
from parsgd.data.csv.outline import Outline
from parsgd.data.csv.raw_rows import Dialect, RawRow, bare_cells, split_into_rows
from parsgd.errors import DataError

# Before 3.1, pandas drops the last digits of a long number unless it is asked not to.
_IS_EXACT = tuple(map(int, pd.__version__.split(".")[:2])) >= (3, 1)
_ALL_DIGITS: dict[str, Any] = {} if _IS_EXACT else {"float_precision": "round_trip"}


class Body:
    """The rows below the header. Columns are numbered from 0, and rows by their line.

    Rows whose cells are all empty are kept, and `empty` lists them. `joined` lists the rows that
    have a line break in a cell.
    """

    def __init__(self, lines: list[str], outline: Outline, path: Path) -> None:
        first, below = outline.first_line, lines[outline.first_line :]
        self._dialect, self._width = outline.dialect, outline.width
        self.empty: list[int] = []
        self.joined: list[int] = []
        self._lines = np.array([n for n, line in enumerate(below, first + 1) if line.strip()], int)
        self._text = self._dialect.prepare("".join(line for line in below if line.strip())).encode()
        has_blank_rows = any(_is_row(line, outline) for line in below if not line.strip())
        if not self._text and not has_blank_rows:
            raise DataError(f"{path} is empty: it has no rows of data")
        trouble = None
        try:
            with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
                frame = self._parse(na_values=MISSING)
            is_whole = len(frame) == self._lines.size and frame.iloc[:, -1].notna().all()
            if is_whole and not has_blank_rows:
                self.frame = frame.set_axis(self._lines)
                return
        except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
            trouble = error
        # pandas pads a short row in silence, and cannot tell on which line it began.
        rows = split_into_rows(below, outline.dialect, first, keep_empty=True)
        rows = _without_blank_lines(rows, lines, outline)
        if not rows:
            raise DataError(f"{path} is empty: it has no rows of data")
        if "EOF inside string" in str(trouble):
            raise DataError(f"{path}, line {rows[-1].start + 1}: a quote is never closed")
        _check_rows(rows, lines, outline, path)
        self.empty = [start + 1 for start, _, cells in rows if not any(cells)]
        self.joined = [start + 1 for start, end, _ in rows if end - start > 1]
        clean = io.StringIO()
        csv.writer(clean).writerows(
            (cells + [""] * outline.width)[: outline.width] for *_, cells in rows
        )
        self._text, self._dialect = clean.getvalue().encode(), Dialect(",")
        self._lines = np.array([row.start + 1 for row in rows])
        self.frame = self._parse(na_values=MISSING).set_axis(self._lines)

    def as_typed(self, columns: list[int]) -> pd.DataFrame:
        """Parse some columns again, as text in which only an empty cell is missing."""
        return self._parse(usecols=columns, dtype="string", na_values=[""]).set_axis(self._lines)

    def _parse(self, **options: Any) -> pd.DataFrame:
        return pd.read_csv(
            io.BytesIO(self._text),
            sep=r"\s+" if self._dialect.separator == " " else self._dialect.delimiter,
            quoting=self._dialect.quoting,
            names=range(self._width),
            index_col=False,
            keep_default_na=False,
            skipinitialspace=True,
            low_memory=False,
            **_ALL_DIGITS,
            **options,
        )


def _is_row(line: str, outline: Outline) -> bool:
    """A blank line is a row in a table of one column, and so are bare tabs between columns."""
    has_cells = outline.dialect.separator == "\t" and "\t" in line
    return outline.width == 1 or has_cells or bool(line.strip())


def _without_blank_lines(rows: list[RawRow], lines: list[str], outline: Outline) -> list[RawRow]:
    kept = [row for row in rows if _is_row(lines[row.start], outline)]
    while outline.width == 1 and kept and not lines[kept[-1].start].strip():
        kept.pop()
    return kept


def _check_rows(rows: list[RawRow], lines: list[str], outline: Outline, path: Path) -> None:
    rows = [row for row in rows if any(row.cells)]
    # Rows may leave out columns at the end that are empty anyway.
    used = (k + 1 for *_, cells in rows[:50] for k, cell in enumerate(cells) if cell)
    least = min(max(used, default=0), outline.width)
    for row in rows:
        start, end, cells = row
        if end - start > 1 and bare_cells(row, lines, outline.dialect) is None:
            raise DataError(
                f"{path}, line {start + 1}: a quote opens here and closes on line {end}, "
                "which would make one cell of several rows; remove it, or put the cell in "
                'quotes and write the quote as ""'
            )
        if len(cells) < least or any(cells[outline.width :]):
            is_last = start == rows[-1].start
            hint = "; the file may be truncated, or end with a note" if is_last else ""
            if outline.dialect.separator == "\t":
                hint += "; if runs of tabs only line the columns up, say --separator space"
            raise DataError(
                f"{path}, line {start + 1} has {len(cells)} cells where others have "
                f"{outline.width}{hint}"
            )
