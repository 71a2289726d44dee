"""Turns the raw cells of a delimited file into columns of numbers or of text."""

import re
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pandas as pd

from parsgd.data import cells
from parsgd.data.column_types import Kind, ParsedColumn
from parsgd.data.csv.decimals import choose_marks
from parsgd.data.csv.reader import CsvFile
from parsgd.data.labels import LARGEST_EXACT
from parsgd.errors import DataError

_TOTAL = re.compile(r"(grand )?(totals?|sum):?", re.I)
_WITH_UNIT = r"\(?[-+]?[$€£¥]\s?[-\d.,]+\)?|[-+]?[\d.,]+\s?[%$€£¥]"


class Wanted(NamedTuple):
    column: int
    kind: Kind
    words: Collection[str] = ()  # marks such as NA that are values in this column, not gaps


def read_values(
    file: CsvFile,
    wanted: dict[str, Wanted],
    decimal: str | None,
    trained_decimal: str | None,
    notes: list[str],
) -> tuple[pd.DataFrame, str | None]:
    """Return the wanted columns, and the file's decimal mark if it shows one.

    The other columns are not looked at, so nothing in them can cause an error.
    """
    raw = {
        name: file.frame[w.column].rename(name) for name, w in wanted.items() if w.kind != "text"
    }
    text = {name: cells.as_text(x) for name, x in raw.items() if x.dtype.kind not in "fiub"}
    floats = [name for name, column in raw.items() if column.dtype.kind == "f"]
    has_commas = any(cells.matches(x, r"[^A-Za-z]*[,.][0-9].*").any() for x in text.values())
    if floats and (has_commas or "," in (decimal, trained_decimal)):
        # pandas has read 1.234 as a fraction, but the point may mark thousands.
        typed = file.as_typed([wanted[name].column for name in floats])
        text |= {name: cells.as_text(typed[wanted[name].column]).rename(name) for name in floats}
    plain = {
        name: cells.without_unit_signs(column) if wanted[name].kind == "coerced" else column
        for name, column in text.items()
    }
    marks, mark = choose_marks(plain, decimal, trained_decimal, file.separator, file.path)
    if mark is None and any((raw[name] % 1 > 0).any() for name in floats if name not in text):
        mark = "."
    values = raw | {name: cells.parse_numbers(plain[name], marks[name]) for name in plain}

    if not file.every_row and _ends_with_totals(file, list(values.values())):
        file.skip([file.frame.index[-1]], "holds the totals of the rows above")
        values, text = ({n: x.iloc[:-1] for n, x in found.items()} for found in (values, text))
    words = [name for name in wanted if name not in values]
    for name, column in text.items():
        parsed, kind = ParsedColumn(column, values[name], f"{file.path}, line"), wanted[name].kind
        if kind == "auto" and _holds_words(parsed):
            words.append(name)
        else:
            values[name] = parsed.as_numbers(kind == "coerced", notes)
    typed = file.as_typed([wanted[name].column for name in words])
    for name in words:
        gaps = [gap for gap in cells.MISSING if gap not in wanted[name].words]
        values[name] = cells.as_text(typed[wanted[name].column], gaps)
    return pd.DataFrame({name: values[name] for name in wanted}), mark


def with_all_digits(numbers: pd.Series, file: CsvFile, column: int) -> pd.Series:
    """Read whole numbers again if they are too long for floats, since they may name classes."""
    if numbers.dtype.kind != "f" or not LARGEST_EXACT <= numbers.abs().max() < np.inf:
        return numbers
    typed = file.as_typed([column])[column][numbers.notna()].str.removesuffix(".0")
    if not cells.matches(typed, r"[-+]?[0-9]+").all():
        return numbers
    return pd.Series(list(map(int, typed)), typed.index, object).reindex(numbers.index)


def _ends_with_totals(file: CsvFile, columns: list[pd.Series]) -> bool:
    """Return whether the last row holds sums. Without a word such as Total, all must add up."""
    adds_up = []
    for column in columns:
        values = column.to_numpy(np.float64)
        above = values[:-1][np.isfinite(values[:-1])]
        if np.isfinite(values[-1]) and np.count_nonzero(above) > 1:
            adds_up.append(values[-1] != 0 and np.isclose(above.sum(), values[-1], rtol=1e-4))
    if any(_TOTAL.fullmatch(str(cell).strip()) for cell in file.frame.iloc[-1]):
        return any(adds_up)
    return len(file.frame) > 10 and len(adds_up) > 1 and all(adds_up)


def _holds_words(column: ParsedColumn) -> bool:
    filled, remedy = column.text.count(), "--categorical, in --ignore, or in --numeric"
    if column.holds_numbers(filled, remedy) or column.truths() is not None:
        return False
    if (has_unit := cells.matches(column.text, _WITH_UNIT)).sum() > filled / 2:
        where, cell = column.first(has_unit)
        raise DataError(
            f"{where} has a sign of its unit in {cell}; "
            "save the column as plain numbers, or name it in --numeric to drop the sign"
        )
    return True
