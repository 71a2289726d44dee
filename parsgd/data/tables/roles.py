"""What each column of a table's file is for. The training file settles that for all later ones."""

import abc
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import pandas as pd

from parsgd.data.column_types import Kind
from parsgd.data.csv.outline import Expected
from parsgd.data.csv.reader import CsvFile
from parsgd.data.csv.values import with_all_digits
from parsgd.data.files import Source
from parsgd.data.names import ColumnTypes, KnownColumns, are_positions, find_column, match_names
from parsgd.data.spellings import Spellings
from parsgd.errors import DataError

_TARGET_NAMES = ("target", "label")
_UNSTATED = ColumnTypes()


class TableFile(Protocol):
    path: Path
    has_header: bool

    def names(self, *, without_padding: bool) -> list[tuple[str, int]]:
        """Each column's name, and its number in the file."""


class Roles(abc.ABC):
    """It records its choices in `source`, which is stored with a model."""

    def __init__(self, source: Source, types: ColumnTypes = _UNSTATED) -> None:
        self.source, self.types = source, types
        self.features: list[str] = []  # empty until the training table is read
        self.optional: set[str] = set()  # features that a later file may lack
        self.kinds: dict[str, Kind] = {}
        self.words: dict[str, Sequence[str]] = {}  # see Wanted.words

    @abc.abstractmethod
    def choose(self, names: list[str], path: Path, notes: list[str]) -> None:
        """Decide which columns of the training table are the features and the target."""

    @abc.abstractmethod
    def orders(self) -> list[list[str]]:
        """The columns that a later file without names may have, the likeliest first."""

    def match(self, file: TableFile) -> dict[str, int]:
        """Find the training columns in a later file: by name if both have a header."""
        names, by_name = self._headings_of(file), file.has_header and self._had_header()
        positions = self._positions(file) if not by_name or are_positions(names) else []
        return self._known().find(str(file.path), names, by_name, positions)

    def expected(self) -> Expected:
        """What helps to find the table in a later CSV file."""
        headings = self._known().needed if self._had_header() else []
        widths = [len(names) for names in self.orders()]
        return Expected(self.source.get("separator"), headings, widths)

    @abc.abstractmethod
    def tidy(
        self,
        frame: pd.DataFrame,
        file: CsvFile,
        places: dict[str, int],
        is_first: bool,
        notes: list[str],
    ) -> None:
        """Mend, in place, the values that were read from these columns of a CSV file."""

    @abc.abstractmethod
    def check_gaps(self, cells: pd.Series, where: str) -> None:
        """Refuse the empty cells of a column, if it cannot have any."""

    def _known(self) -> KnownColumns:
        target = [] if self.source["target"] is None else [self.source["target"]]
        return KnownColumns([*self.features, *target], {*self.optional, *target}, self.orders())

    def _had_header(self) -> bool:
        names = self.source.get("names")
        return bool(self.source.get("has_header", names and not are_positions(names)))

    def _trained_orders(self) -> list[list[str]]:
        """All the columns of the training table, with the target and without."""
        names = self.source.get("names", self.features)
        return [names, [name for name in names if name != self.source["target"]]]

    def _headings_of(self, file: TableFile) -> list[str]:
        return [name for name, _ in file.names(without_padding=False)]

    def _positions(self, file: TableFile) -> list[list[int]]:
        # An empty column is a feature without values, unless the training file was padded too.
        padded = file.has_header or self.source.get("padded", True)
        return [[k for _, k in file.names(without_padding=x)] for x in (padded, not padded)]


class FeatureRoles(Roles):
    """One column is the target, and each other one that is not ignored is a feature."""

    def __init__(self, source: Source, types: ColumnTypes = _UNSTATED) -> None:
        super().__init__(source, types)
        self._spellings: dict[str, Spellings] = {}

    def expect_words(self, name: str, words: Sequence[str]) -> None:
        self.kinds[name], self.words[name], self._spellings[name] = "text", words, Spellings(words)

    def choose(self, names: list[str], path: Path, notes: list[str]) -> None:
        source = self.source
        if len(names) < 2:
            raise DataError(
                f"{path} has one column; a table needs a target and at least one feature. "
                "If it has more, say what separates them with --separator"
            )
        source["ignore"] = [find_column(column, names, path) for column in source["ignore"]]
        usable = [name for name in names if name not in source["ignore"]]
        if source["target"] is None:
            named = match_names(_TARGET_NAMES, usable)
            source["target"] = next(iter(named.values()), (usable or names)[-1])
            notes.append(f"the target is column {source['target']!r}; --target chooses another")
        target = source["target"] = find_column(source["target"], names, path)
        self.features = [name for name in usable if name != target]
        if not self.features:
            raise DataError(f"{path} has no features: every column but the target is ignored")
        self.types = self.types.resolve(names, path)
        self.kinds |= dict.fromkeys(self.types.categorical, "text")
        self.kinds |= dict.fromkeys(self.types.numeric, "coerced")
        self.words[target] = ["-"]  # the classes may be + and -

    def orders(self) -> list[list[str]]:
        needed = [name for name in self.features if name not in self.optional]
        return [*self._trained_orders(), self.features, needed]

    def tidy(
        self,
        frame: pd.DataFrame,
        file: CsvFile,
        places: dict[str, int],
        is_first: bool,
        notes: list[str],
    ) -> None:
        for name in frame:
            if frame[name].dtype != "string":
                continue
            if is_first and name in self.types.categorical:  # these keep all their spellings
                self._spellings[name] = Spellings(frame[name].dropna().unique())
            spellings = self._spellings.setdefault(name, Spellings())
            frame[name] = spellings.unify(frame[name], notes)
        if (target := self.source["target"]) in frame:
            frame[target] = with_all_digits(frame[target], file, places[target])

    def check_gaps(self, cells: pd.Series, where: str) -> None:
        """The encoder fills them in."""


class MatrixRoles(FeatureRoles):
    """For a model that was trained on a matrix, and so knows only how many features there are."""

    def __init__(self, source: Source, width: int) -> None:
        super().__init__(source)
        self._width = width

    def choose(self, names: list[str], path: Path, notes: list[str]) -> None:
        if len(names) == self._width:
            self.features = names
        else:
            super().choose(names, path, notes)
