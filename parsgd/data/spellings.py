"""Merges the different spellings of a word into one category."""

import unicodedata
from collections.abc import Collection
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd


def _folded(word: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", word).casefold().split()).removesuffix(".")


def _is_code(folded: str) -> bool:
    """In a short code, such as the genotype Aa, letter case carries meaning."""
    return len(folded) <= 2 and folded != "no"


def spelling_key(word: str) -> str:
    """Words with the same key are one category."""
    return word if _is_code(folded := _folded(word)) else folded


def tells_spellings_apart(levels: Collection[str]) -> bool:
    """Whether some categories differ only in spelling. Then no other spelling is one of them."""
    return len(set(map(spelling_key, levels))) < len(levels)


def respelt(old: list[str], new: list[str]) -> list[str]:
    """The old words, each in the new data's spelling if that differs only in case or the like."""
    only_new = {spelling_key(word): word for word in set(new) - set(old)}
    kept = set(new)
    return [word if word in kept else only_new.pop(spelling_key(word), word) for word in old]


class Spellings:
    """Remembers the spellings in one column, so that later files use the training file's."""

    def __init__(self, levels: Collection[str] = ()) -> None:
        self._exact, self._is_strict = set(levels), tells_spellings_apart(levels)
        self._canonical = {_folded(word): word for word in levels}

    def unify(self, cells: "pd.Series", notes: list[str]) -> "pd.Series":
        """Replace words that differ in case, blanks or a full stop by the commonest of them."""
        if self._is_strict:
            return cells
        changes, apart = {}, None
        for word in cells.value_counts().index:
            canonical = self._canonical.setdefault(key := _folded(word), word)
            if canonical == word or word in self._exact:
                continue
            if _is_code(key):
                apart = word, canonical
            else:
                changes[word] = canonical
        if apart:
            notes.append("in {!r}, {!r} and {!r} are kept apart".format(cells.name, *apart))
        if not changes:
            return cells
        word = next(iter(changes))
        more = f", and {len(changes) - 1:,} more likewise" if len(changes) > 1 else ""
        notes.append(f"in {cells.name!r}, {word!r} is taken as {changes[word]!r}{more}")
        return cells.map(changes).fillna(cells).astype(cells.dtype)
