"""Decides whether a column holds numbers or words, for tables in files and in memory alike."""

from typing import Literal

import numpy as np
import pandas as pd

from parsgd.data.cells import (
    as_text,
    matches,
    parse_numbers,
    parse_truths,
    without_unit_signs,
)
from parsgd.errors import DataError
from parsgd.kernels.compiler import Array

# "auto" lets the cells decide. In a "coerced" column, a cell that is not a number counts as empty.
Kind = Literal["auto", "number", "coerced", "text"]

_CODE = r"0[0-9][0-9.]*"  # nobody writes a quantity with leading zeros


class ParsedColumn:
    """A column's text, with NA for its gaps, and the numbers that were found in that.

    In a message, `place` and a cell's index say where it is, as in "a.csv, line 3".
    """

    def __init__(self, text: pd.Series, numbers: pd.Series, place: str) -> None:
        self.text, self.numbers, self._place = text, numbers, place
        self.is_word = numbers.isna() & text.notna()

    def holds_numbers(self, filled: int, remedy: str) -> bool:
        """Whether it has no words. If most `filled` cells are numbers, a word is a mistake."""
        if not self.is_word.any():
            return True
        if self.numbers.count() >= filled / 2:
            where, word = self.first(self.is_word)
            raise DataError(
                f"{where} holds numbers, but this cell is {word}; correct it, or name the column "
                f"in {remedy} to read such cells as numbers or as empty"
            )
        return False

    def truths(self) -> pd.Series | None:
        """The cells as booleans, if they all say true or false."""
        words = self.text[self.is_word]
        if words.empty or parse_truths(words[:1]) is None:  # which is quick on a long column
            return None
        return parse_truths(self.text)

    def as_numbers(self, coerce: bool, notes: list[str]) -> pd.Series:
        """The numbers or truths. With `coerce`, a word counts as empty."""
        if not self.is_word.any():
            return self.numbers
        if (truths := self.truths()) is not None:
            return truths
        where, word = self.first(self.is_word)
        if not coerce:
            raise DataError(f"{where} needs numbers, not {word}")
        notes.append(
            f"{self.is_word.sum():,} cells in {self.text.name!r} are not numbers, such as {word}, "
            "and count as empty"
        )
        return self.numbers

    def first(self, chosen: pd.Series) -> tuple[str, str]:
        """Where the first of the chosen cells is, and what it says."""
        cells = self.text[chosen]
        return f"{self._place} {cells.index[0]}: column {cells.name!r}", repr(cells.iloc[0][:40])


def holds_quantities(cells: pd.Series) -> bool:
    """Whether a column in memory is one of numbers, and not of categories."""
    if cells.dtype.kind in "fiub" or isinstance(cells.dtype, pd.CategoricalDtype):
        return cells.dtype.kind in "fiub"
    if cells.dtype.kind in "mMc":
        raise DataError(
            f"column {cells.name!r} holds {cells.dtype}; convert it to numbers or drop it"
        )
    parsed = _parse(cells, "X")
    if matches(parsed.text[parsed.numbers.notna()], _CODE).any():
        return False
    return parsed.holds_numbers(cells.count(), "categorical=, or in numeric=")


def numbers_in(cells: pd.Series, table: str, coerce: bool, notes: list[str]) -> Array:
    """A column in memory as numbers, with NaN for its gaps."""
    if cells.dtype.kind in "mMc":
        raise DataError(f"{table}: column {cells.name!r} must hold numbers, not {cells.dtype}")
    if cells.dtype.kind not in "fiub":
        parsed = _parse(cells, table)
        if coerce and parsed.is_word.any():
            parsed = _with_formatted_numbers(parsed, table)
        cells = parsed.as_numbers(coerce, notes)
    return cells.to_numpy(np.float64, na_value=np.nan)


def _parse(cells: pd.Series, table: str) -> ParsedColumn:
    text, objects = as_text(cells), cells.astype(object)
    found = pd.to_numeric(objects.where(text.notna(), np.nan), errors="coerce")
    # pandas finds the numbers, but it drops the last digits of those that are text.
    return ParsedColumn(text, objects.where(found.notna(), np.nan).astype(float), f"{table}, row")


def _with_formatted_numbers(parsed: ParsedColumn, table: str) -> ParsedColumn:
    """Also read the cells that have thousands marks, or the sign of a unit."""
    plain = without_unit_signs(parsed.text)
    numbers = parsed.numbers.where(~parsed.is_word, parse_numbers(plain).to_numpy())
    parsed = ParsedColumn(parsed.text, numbers, f"{table}, row")
    if (has_comma := parsed.is_word & parse_numbers(plain, ",").notna()).any():  # these are no gaps
        where, word = parsed.first(has_comma)
        raise DataError(f"{where} needs numbers with decimal points, not {word}")
    return parsed
