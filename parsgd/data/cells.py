"""Interprets the text in a table's cells as numbers, truth values or missing values."""

import re
from collections.abc import Collection

import numpy as np
import pandas as pd

from parsgd.errors import DataError

MISSING = ("", "NA", "N/A", "n/a", "na", "#N/A", "NaN", "nan", "NAN", "NULL", "null", "?", "-")
UNIT_SIGNS = "[$€£¥%]"

_GROUP_MARKS = {".": "[,'’ \u00a0\u202f]", ",": "[.'’ \u00a0\u202f]"}
_FEWEST_IDENTIFIERS = 20


def number_pattern(decimal: str) -> str:
    """Return a regular expression for numbers with this decimal mark, thousands marks allowed."""
    whole = f"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:{_GROUP_MARKS[decimal]}[0-9]{{3}})+)"
    digits = f"(?:{whole}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)"
    return f"[-+−]?(?:{digits}(?:[eE][-+]?[0-9]+)?|(?i:inf(?:inity)?))"


ANY_NUMBER = f"(?:{number_pattern('.')}|{number_pattern(',')})"
_ANY_NUMBER = re.compile(ANY_NUMBER)


def is_number(cell: str) -> bool:
    return _ANY_NUMBER.fullmatch(cell) is not None


def matches(text: pd.Series, pattern: str) -> pd.Series:
    return text.str.fullmatch(pattern).fillna(False).astype(bool)


def as_text(cells: pd.Series, missing: Collection[str] = MISSING) -> pd.Series:
    """Return the cells as text without surrounding blanks. Those in `missing` become NA."""
    text = cells.astype("string").str.strip()
    return text.mask(text.isin(list(missing)))


def parse_numbers(text: pd.Series, decimal: str = ".") -> pd.Series:
    """Return the numbers in the cells, with NaN for a cell that holds none."""
    plain = text.where(matches(text, number_pattern(decimal)))
    plain = plain.str.replace(_GROUP_MARKS[decimal], "", regex=True)
    plain = plain.str.replace(",", ".", regex=False).str.replace("−", "-", regex=False)
    values = plain.to_numpy(object, na_value=np.nan).astype(np.float64)
    return pd.Series(values, text.index, name=text.name)


def parse_truths(text: pd.Series) -> pd.Series | None:
    """Return booleans, with NA for the gaps. Return None if there are other words."""
    lowered = text.str.lower()
    true, false, empty = lowered.isin(["true"]), lowered.isin(["false"]), text.isna()
    if empty.all() or not (true | false | empty).all():
        return None
    return true.astype("boolean").mask(empty)


def without_unit_signs(text: pd.Series) -> pd.Series:
    """Remove the currency or percent sign. Different signs would not be comparable numbers."""
    signs = text.str.extract(f"({UNIT_SIGNS})")[0].dropna().unique()
    if len(signs) > 1:
        raise DataError(f"column {text.name!r} mixes the units {signs[0]} and {signs[1]}")
    plain = text.str.replace(rf"\s*{UNIT_SIGNS}\s*", "", regex=True)
    return plain.str.replace(r"^\((.*)\)$", r"-\1", regex=True)  # accountants write -5 as (5)


def is_identifier(distinct: int, cells: int) -> bool:
    """Return whether a text column has so few repeats that a model can learn nothing from it."""
    return cells >= _FEWEST_IDENTIFIERS and distinct >= 0.9 * cells
