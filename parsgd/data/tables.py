"""Splits a table from a file into features and target, and reads later files in the same way."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from parsgd.data import ratings
from parsgd.data.arrays import read_parquet
from parsgd.data.cells import MISSING, is_identifier
from parsgd.data.columns import is_left_out
from parsgd.data.csv.outline import Expected
from parsgd.data.csv.reader import CsvFile
from parsgd.data.csv.values import Kind, Wanted, read_values, with_all_digits
from parsgd.data.encoder import Encoder
from parsgd.data.names import ColumnTypes, are_positions, find_column, match_name, match_names
from parsgd.data.spellings import Spellings
from parsgd.errors import DataError
from parsgd.kernels.compiler import Array

_TARGET_NAMES = ("target", "label")

Names = list[tuple[str, int]]  # each column's name, and its number in the file


class _ParquetFile:
    """Gives a Parquet file the few attributes of `CsvFile` that matching its columns needs."""

    has_header = True

    def __init__(self, path: Path) -> None:
        self.path, self.frame = path, read_parquet(path)

    def names(self, *, without_padding: bool) -> Names:
        return [(name, k) for k, name in enumerate(self.frame.columns)]


class TableReader:
    """Reads the training table first, and records in `source` how it was read.

    With a fitted `encoder`, there is no training table to read, and targets are not needed.
    """

    def __init__(
        self, source: dict[str, Any], types: ColumnTypes, encoder: Encoder | None, notes: list[str]
    ) -> None:
        self.source, self.types, self._encoder, self._notes = source, types, encoder, notes
        self._features: list[str] = []
        self._optional: set[str] = set()  # features that a later file may lack
        self._kinds: dict[str, Kind] = {}
        self._words: dict[str, Sequence[str]] = {}  # see Wanted.words
        self._spellings: dict[str, Spellings] = {}
        self._numbered_classes = True
        self.labelled: Array | None = None  # which rows of the training table have a target
        if encoder is not None:
            self._recall(encoder)

    def read(self, path: Path, form: str) -> tuple[pd.DataFrame, Any]:
        """Return X and y. If the file has no target or none is needed, y is None."""
        is_first = not self._features
        file = _ParquetFile(path) if form == "parquet" else self._open_csv(path, is_first)
        places = self._choose_columns(file) if is_first else self._match_columns(file)
        if self._encoder is not None:
            places = {name: k for name, k in places.items() if name in self._features}
        if isinstance(file, CsvFile):
            frame = self._read_csv(file, places, is_first)
        else:
            frame = file.frame.iloc[:, list(places.values())].set_axis(list(places), axis=1)
        target = self.source["target"] if self._encoder is None else None
        unit = "line" if form == "csv" else "row"
        if target in frame:
            labelled = self._find_labelled(frame[target], path, unit)
            if not labelled.all():
                frame = frame[labelled]
                self.labelled = labelled if is_first else self.labelled
        self._check_cells(frame, f"{path}, {unit}")
        if is_first:
            self._learn_kinds(frame, path)
        X = frame[[name for name in self._features if name in frame]]
        return X, self._labels(frame[target]) if target in frame else None

    def read_cells(self, path: Path, form: str, name: str) -> pd.Series:
        """Return any column of the training table as it is typed, in rows without a target too."""
        file = _ParquetFile(path) if form == "parquet" else self._open_csv(path, is_first=True)
        columns = dict(file.names(without_padding=True))
        place = columns[find_column(name, list(columns), path)]
        if not isinstance(file, CsvFile):
            return file.frame.iloc[:, place]
        self._read_csv(file, self._choose_columns(file), is_first=True)  # this skips any totals
        return file.as_typed([place])[place]

    def _recall(self, encoder: Encoder) -> None:
        """Take from a fitted encoder what reading the training table would have settled."""
        if encoder.kind == "ratings":
            ids, source = ratings.headings_of(encoder.columns), self.source
            if "names" in source and not source["has_header"]:
                unused = (*source["ignore"], source["target"])
                ids = [name for name in source["names"] if name not in unused][:2]
            self._set_ids(ids)
            return
        for column in encoder.columns:
            name = column["name"]
            self._features.append(name)
            if is_left_out(column) or column.get("optional"):
                self._optional.add(name)
            if "levels" in column:
                self._kinds[name], self._words[name] = "text", column["levels"]
                self._spellings[name] = Spellings(column["levels"])
            else:
                self._kinds[name] = "coerced" if column.get("coerce") else "number"
        if encoder.kind == "table":
            self.source.setdefault("names", self._features)

    def _set_ids(self, names: list[str]) -> None:
        self._features = names
        for name in names:
            self._kinds[name], self._words[name] = "text", MISSING[1:]

    def _had_header(self) -> bool:
        names = self.source.get("names")
        return bool(self.source.get("has_header", names and not are_positions(names)))

    def _positional_layouts(self) -> list[list[str]]:
        """List the columns that a later file without names may have, the likeliest first."""
        names, target = self.source.get("names", self._features), self.source["target"]
        needed = [name for name in self._features if name not in self._optional]
        unlabelled = [name for name in names if name != target]
        if self.source["ratings"]:
            return [self._features, names, unlabelled]
        return [names, unlabelled, self._features, needed]

    def _open_csv(self, path: Path, is_first: bool) -> CsvFile:
        source, every_row = self.source, self._encoder is not None
        if is_first:
            separator = source.get("separator")
            return CsvFile(path, separator, source["header"], None, self._notes, every_row)
        needed = [name for name in self._features if name not in self._optional]
        widths = [len(names) for names in self._positional_layouts()]
        has_names = self._had_header() or (source["ratings"] and "names" not in source)
        headings = needed if has_names else []
        later = Expected(source.get("separator"), headings, widths, source["ratings"])
        return CsvFile(path, None, source["header"], later, self._notes, every_row)

    def _choose_columns(self, file: CsvFile | _ParquetFile) -> dict[str, int]:
        """Decide what each column of the training table is for, and return those to read."""
        source, path, columns = self.source, file.path, file.names(without_padding=True)
        names = [name for name, _ in columns]
        if len(set(names)) < len(names):
            raise DataError(f"{path} has two columns named {max(names, key=names.count)!r}")
        source |= {"names": names, "has_header": file.has_header}
        if isinstance(file, CsvFile):
            source |= {"separator": file.separator, "padded": len(names) < file.frame.shape[1]}
            if file.has_row_names():
                self._notes.append("the first column has no heading, and is taken as row names")
        if self._encoder is not None and len(names) == self._encoder.features:
            self._features = names  # the model was trained on a matrix, and this is one too
            return dict(columns)
        if source["ratings"]:
            self._choose_ratings(names, path)
        else:
            self._choose_features(names, path)
        return {name: k for name, k in columns if name in (*self._features, source["target"])}

    def _choose_features(self, names: list[str], path: Path) -> None:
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
            self._notes.append(
                f"the target is column {source['target']!r}; --target chooses another"
            )
        target = source["target"] = find_column(source["target"], names, path)
        self._features = [name for name in usable if name != target]
        if not self._features:
            raise DataError(f"{path} has no features: every column but the target is ignored")
        self.types = self.types.resolve(names, path)
        self._kinds |= dict.fromkeys(self.types.categorical, "text")
        self._kinds |= dict.fromkeys(self.types.numeric, "coerced")
        self._words[target] = ["-"]  # the classes may be + and -

    def _choose_ratings(self, names: list[str], path: Path) -> None:
        source = self.source
        ignored = [
            find_column(c, names, path) if str(c).lstrip("-").isdecimal() else match_name(c, names)
            for c in source["ignore"]
        ]
        free = [name for name in names if name not in ignored]
        if source["target"] is None:
            target = ratings.find_role("rating", free)
        else:
            target = find_column(source["target"], names, path)
        ids = ratings.find_ids([name for name in free if name != target])
        target = target or next((name for name in free if name not in ids), None)
        if len(ids) < 2 or target is None:
            raise DataError(f"{path} has {len(free)} columns; ratings need user, item and rating")
        source |= {"target": target, "ignore": [name for name in ignored if name is not None]}
        self._kinds[target] = "number"
        self._set_ids(ids)

    def _match_columns(self, file: CsvFile | _ParquetFile) -> dict[str, int]:
        """Find the training columns in a later file: by name if both have a header."""
        columns, target = file.names(without_padding=False), self.source["target"]
        names = [name for name, _ in columns]
        wanted = self._features if target is None else [*self._features, target]
        found = match_names(wanted, names) if file.has_header and self._had_header() else {}
        missing = [n for n in self._features if n not in found and n not in self._optional]
        if missing and self.source["ratings"]:
            return self._match_ratings(file)
        if missing and (not file.has_header or not self._had_header() or are_positions(names)):
            if places := self._match_positions(file):
                return places
            trained = len(self.source["names"])
            raise DataError(
                f"{file.path} has {len(names)} columns; the training data has {trained}"
            )
        if missing:
            raise DataError(
                f"{file.path} lacks the column {missing[0]!r} that the training data has"
            )
        if twice := [name for name in found.values() if names.count(name) > 1]:
            raise DataError(f"{file.path} has two columns named {twice[0]!r}")
        places = dict(columns)
        return {name: places[match] for name, match in found.items()}

    def _match_positions(self, file: CsvFile | _ParquetFile) -> dict[str, int]:
        # An empty column is a feature without values, unless the training file was padded too.
        padded = file.has_header or self.source.get("padded", True)
        wanted = (*self._features, self.source["target"])
        for without_padding in (padded, not padded):
            places = [k for _, k in file.names(without_padding=without_padding)]
            for names in self._positional_layouts():
                if len(names) == len(places) and set(names) >= set(self._features) - self._optional:
                    return {n: k for n, k in zip(names, places, strict=True) if n in wanted}
        return {}

    def _match_ratings(self, file: CsvFile | _ParquetFile) -> dict[str, int]:
        places = dict(file.names(without_padding=True))
        has_roles = any(ratings.find_role(side, list(places)) for side in ratings.SIDES)
        if not (has_roles or match_names(self._features, list(places) if file.has_header else [])):
            if found := self._match_positions(file):
                return found
        target, names = self.source["target"], list(places)
        rating = match_name(target, names) if file.has_header and target is not None else None
        rating = rating or ratings.find_role("rating", names)
        unused = set(self.source["ignore"]) if file.has_header else set()
        free = [name for name in names if name != rating and name not in unused]
        numbered = all(map(str.isdigit, self._features))
        ids = ratings.find_ids(free, ratings.SIDES if numbered else self._features)
        if len(ids) < 2:
            raise DataError(f"{file.path} lacks a column of users or of items")
        found = {name: places[match] for name, match in zip(self._features, ids, strict=True)}
        if rating := rating or next((name for name in free if name not in ids), None):
            found[target] = places[rating]
        return found

    def _read_csv(self, file: CsvFile, places: dict[str, int], is_first: bool) -> pd.DataFrame:
        source = self.source
        wanted = {
            name: Wanted(k, self._kinds.get(name, "auto"), self._words.get(name, ()))
            for name, k in places.items()
        }
        # Another separator means that another program saved the file, maybe with another mark.
        trained = source.get("found_decimal")
        if file.separator != source.get("separator") and (trained == "." or file.separator == ","):
            trained = trained if file.frame.shape[1] == 1 else None
        frame, mark = read_values(file, wanted, source["decimal"], trained, self._notes)
        if is_first:
            source["found_decimal"] = mark
        for name in frame if not source["ratings"] else ():
            if frame[name].dtype != "string":
                continue
            if is_first and name in self.types.categorical:
                self._spellings[name] = Spellings(frame[name].dropna().unique())
            spellings = self._spellings.setdefault(name, Spellings())
            frame[name] = spellings.unify(frame[name], self._notes)
        if (target := source["target"]) in frame and not source["ratings"]:
            frame[target] = with_all_digits(frame[target], file, places[target])
        return frame

    def _find_labelled(self, labels: pd.Series, path: Path, unit: str) -> Array:
        """Return which rows have a target. The others can be neither trained on nor scored."""
        empty = labels.isna()
        if labels.dtype == "string":
            empty |= labels.isin(["", "-"] if self._is_dash_a_gap(labels) else [""])
        if empty.all():
            raise DataError(f"{path}: the target {labels.name!r} has no value in any row")
        if empty.any():
            self._notes.append(
                f"in {path.name}, {empty.sum():,} of {empty.size:,} rows have no target "
                f"{labels.name!r} and are skipped, from {unit} {empty.idxmax()} on"
            )
        return ~empty.to_numpy()

    def _check_cells(self, frame: pd.DataFrame, where: str) -> None:
        for name, cells in frame.items():
            if cells.dtype.kind == "f" and (infinite := np.isinf(cells)).any():
                raise DataError(f"{where} {infinite.idxmax()}: column {name!r} is infinite")
            if self.source["ratings"] and (empty := cells.isna()).any():
                raise DataError(
                    f"{where} {empty.idxmax()}: column {name!r} is empty, NaN or not a number; "
                    "every row needs it"
                )

    def _is_dash_a_gap(self, labels: pd.Series) -> bool:
        """A dash is a class only beside a plus, and the training file decides that."""
        if "+" not in self._words.get(labels.name, ()) and labels.isin(["+"]).any():
            self._words[labels.name] = ["-", "+"]
        return "+" not in self._words.get(labels.name, ())

    def _learn_kinds(self, frame: pd.DataFrame, path: Path) -> None:
        """Record the type of each training column, so that a later file cannot have another."""
        for name, cells in frame.items():
            if name in self._kinds:
                continue
            is_text = pd.api.types.is_string_dtype(cells.dropna()) or cells.dtype == "category"
            self._kinds[name] = "text" if is_text else "number"
            if not is_text or not is_identifier(cells.nunique(), cells.count()):
                continue
            self._optional.add(name)
            if name == self.source["target"]:
                raise DataError(
                    f"{path}: the target {name!r} is text with nearly all values distinct, such as "
                    f"{str(cells.iloc[0])[:40]!r}; choose another with --target, save it as plain "
                    "numbers, or name it in --categorical if these are classes"
                )

    def _labels(self, cells: pd.Series) -> Any:
        if cells.name not in self.types.categorical:
            return cells.array if cells.dtype == "category" else cells.to_numpy()
        if cells.dtype == "string":
            # Class numbers stay numbers, unless that would change them, as it would 007.
            whole = cells.str.fullmatch(r"(0|-?[1-9][0-9]{0,14})(\.0)?").all()
            self._numbered_classes = self._numbered_classes and bool(whole)
            cells = cells.astype(float).astype(np.int64) if self._numbered_classes else cells
        return pd.Categorical(cells)
