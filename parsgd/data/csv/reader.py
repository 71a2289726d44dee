"""Reads a delimited file into columns of raw cells, and reports every row that it skips."""

import io
from pathlib import Path

import pandas as pd

from parsgd.data.cells import MISSING, as_text, is_number
from parsgd.data.csv.outline import Expected, find_outline
from parsgd.data.csv.parsing import Body
from parsgd.data.files import decode, opened, refuse_binary
from parsgd.errors import DataError
from parsgd.support.machine import require_memory


def _read_lines(path: Path, notes: list[str]) -> list[str]:
    with opened(path) as stream:
        require_memory(12 * path.stat().st_size, f"reading {path}")
        text, encoding = decode(stream.read())
    refuse_binary(text, path)  # pandas would cut a cell off at a NUL
    if not text:
        raise DataError(f"{path} is empty")
    if not encoding.startswith("utf"):
        notes.append(
            f"{path.name} is not UTF-8, and is read as {encoding}; if its letters come out wrong, "
            "save it as UTF-8"
        )
    return io.StringIO(text, newline=None).readlines()


class CsvFile:
    """`frame` has the cells as pandas parses them, by column from 0 and by line from 1.

    With `every_row`, no row is skipped, because each is to get a prediction.
    """

    def __init__(
        self,
        path: Path,
        separator: str | None,
        header: bool | None,
        later: Expected | None,
        notes: list[str],
        every_row: bool,
    ) -> None:
        self.path, self._notes, lines = path, notes, _read_lines(path, notes)
        self.every_row = every_row
        outline = find_outline(lines, path, separator, header, later, notes, every_row)
        self.separator, self.has_header = outline.dialect.separator, outline.names is not None
        self._headings = outline.names or [""] * outline.width
        self._body = Body(lines, outline, path)
        self.frame = self._body.frame
        if not outline.dialect.quoted:
            notes.append(f"in {path.name}, quotes do not come in pairs, so they are read as text")
        if joined := self._body.joined:  # two stray quotes look the same, and would hide rows
            notes.append(
                f"in {path.name}, {len(joined):,} rows have a quoted cell of several lines, "
                f"from line {joined[0]} on"
            )
        if not every_row:
            self.skip(self._body.empty, "has no values")
        elif (empty := self.frame.isna().all(axis=1)).any():
            notes.append(
                f"in {path.name}, rows without values are not skipped: there are "
                f"{empty.sum():,}, from line {empty.idxmax()} on"
            )
        if self.has_header:
            self._skip_repeated_headers()
        if self.frame.empty:
            raise DataError(f"{path} is empty: it has no rows of data")

    def skip(self, lines: list[int], reason: str) -> None:
        if lines and self.every_row:
            raise DataError(
                f"{self.path}, line {lines[0]} {reason}; remove it, so that each row can have "
                "a prediction"
            )
        if lines:
            more = f", as are {len(lines) - 1:,} more like it" if len(lines) > 1 else ""
            self._notes.append(
                f"in {self.path.name}, line {lines[0]} {reason} and is skipped{more}"
            )
            self.frame = self.frame.drop(index=lines, errors="ignore")

    def as_typed(self, columns: list[int]) -> pd.DataFrame:
        """Return these columns as the file spells them: 007 is not 7, and NA is a word."""
        frame = self.frame[columns]
        lossy = [k for k in columns if frame[k].hasnans or not isinstance(frame[k].iloc[0], str)]
        again = self._body.as_typed(lossy).loc[frame.index] if lossy else {}
        return pd.DataFrame(
            {k: as_text((again if k in lossy else frame)[k], [""]) for k in columns}
        )

    def names(self, *, without_padding: bool) -> list[tuple[str, int]]:
        """Return (name, column) pairs. A column without a heading is named after its position.

        Padding is an unnamed column that is empty, or the row names that pandas and R write.
        """
        kept = [k for k in self.frame if not (without_padding and self._is_padding(k))]
        if self.has_header:
            return [(self._headings[k] or str(k + 1), k) for k in kept]
        return [(str(position), k) for position, k in enumerate(kept, 1)]

    def has_row_names(self) -> bool:
        return self.has_header and not self._headings[0] and self.frame[0].is_unique

    def _is_padding(self, k: int) -> bool:
        is_empty = not self._headings[k] and self.frame[k].isna().all()
        return is_empty or (k == 0 and self.has_row_names())

    def _skip_repeated_headers(self) -> None:
        """Concatenated files repeat the header. A row that could be data is never taken for one."""
        rows = self.frame
        for k, heading in enumerate(self._headings):
            if heading in MISSING:
                rows = rows[as_text(rows[k]).isna()]
            elif rows[k].dtype.kind in "fiu":
                rows = rows[rows[k] == pd.to_numeric(heading, errors="coerce")]
            else:
                rows = rows[as_text(rows[k]).isin([heading])]
            if rows.empty:
                return
        others = self.frame.drop(index=rows.index)
        if any(
            not (
                heading in MISSING or is_number(heading) or as_text(others[k]).isin([heading]).any()
            )
            for k, heading in enumerate(self._headings)
        ):
            self.skip(rows.index.tolist(), "repeats the header")
