"""Numbers the distinct values of a column of categories or ids."""

import functools
import re
from typing import Any

import numpy as np
import pandas as pd

from parsgd.data.renumbering import count, translate
from parsgd.data.spellings import spelling_key, tells_spellings_apart
from parsgd.errors import DataError
from parsgd.kernels.compiler import Array

_WHOLE_WITH_POINT = re.compile(r"(-?[0-9]+)\.0")


def _text(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def _level(word: str) -> str:
    """pandas saves the code 7 as 7.0 as soon as its column has a gap."""
    return (
        whole[1] if word.endswith(".0") and (whole := _WHOLE_WITH_POINT.fullmatch(word)) else word
    )


def _distinct_words(values: Any) -> tuple[Array, list[str]]:
    if isinstance(values, np.ndarray) and values.dtype.kind == "T":
        values = values.astype(object)
    try:
        codes, distinct = pd.factorize(values)
    except (TypeError, NotImplementedError):
        raise DataError(
            f"column {getattr(values, 'name', '')!r} holds lists or other nested values; "
            "give each value a column of its own, or leave the column out"
        ) from None
    return codes, [_text(value) for value in distinct.tolist()]


def _small_numbers(values: Any) -> tuple[Array, list[str]] | None:
    """Ids are mostly small whole numbers, for which a plain table is quicker than hashing."""
    if not isinstance(values.dtype, np.dtype) or values.dtype.kind not in "iu" or len(values) < 1e5:
        return None
    ids = np.ascontiguousarray(values)
    if not ids.dtype.isnative or ids.min() < 0 or (size := int(ids.max()) + 1) > 2 * ids.size:
        return None
    seen, numbers = count(ids, size)[1], np.empty(size, np.int32)
    numbers[seen] = np.arange(seen.size)
    return translate(numbers, ids, np.empty(ids.size, np.int32)), list(map(str, seen.tolist()))


def factorize(values: Any) -> tuple[Array, list[str]]:
    """Return each cell's index into the distinct values (-1 if missing), and those values as text.

    The values 7, 7.0, "7" and "7.0" count as the same.
    """
    if (found := _small_numbers(values)) is not None:
        return found
    codes, words = _distinct_words(values)
    merged, levels = pd.factorize(np.array([_level(word) or None for word in words], object))
    return np.append(merged, -1)[codes], levels.tolist()


class Levels(list[str]):
    """Levels that keep their hash tables, so that a later look-up costs only its own cells."""

    @functools.cached_property
    def exact(self) -> pd.Index:
        return pd.Index(self, dtype=object)

    @functools.cached_property
    def by_level(self) -> dict[Any, int]:
        return {_level(level): k for k, level in enumerate(self)}

    @functools.cached_property
    def is_strict(self) -> bool:
        return tells_spellings_apart(self)

    @functools.cached_property
    def by_spelling(self) -> dict[Any, int]:
        return {spelling_key(_level(level)): k for k, level in enumerate(self)}


def look_up(values: Any, levels: Levels, *, any_spelling: bool = False) -> Array:
    """Return each cell's index into `levels`, or -1 if it is missing or not among them."""
    codes, words = _distinct_words(values)
    found = levels.exact.get_indexer(words)
    if (unseen := np.flatnonzero(found < 0)).size:
        any_spelling = any_spelling and not levels.is_strict
        key = (lambda word: spelling_key(_level(word))) if any_spelling else _level
        places = levels.by_spelling if any_spelling else levels.by_level
        found[unseen] = [places.get(key(words[k]), -1) for k in unseen]
    return np.append(found, -1)[codes]
