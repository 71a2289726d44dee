"""Splits a table's file into features and a target."""

from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from parsgd.data.arrays import read_parquet
from parsgd.data.cells import is_identifier
from parsgd.data.csv.reader import CsvFile
from parsgd.data.csv.values import Wanted, read_values
from parsgd.data.names import find_column
from parsgd.data.tables.roles import Roles
from parsgd.errors import DataError
from parsgd.kernels.compiler import Array


class _ParquetFile:
    has_header = True

    def __init__(self, path: Path) -> None:
        self.path, self.frame = path, read_parquet(path)

    def names(self, *, without_padding: bool) -> list[tuple[str, int]]:
        return [(name, k) for k, name in enumerate(self.frame.columns)]


class TableReader:
    """Reads the training table first, unless the `roles` come from a fitted model.

    With `predicts`, targets are not read, and no row is skipped.
    """

    def __init__(self, roles: Roles, predicts: bool, notes: list[str]) -> None:
        self.roles, self._predicts, self._notes = roles, predicts, notes
        self._numbered_classes = True
        self.labelled: Array | None = None  # which rows of the training table have a target

    def read(self, path: Path, form: str) -> tuple[pd.DataFrame, ArrayLike | None]:
        """Return X and y. If the file has no target or none is needed, y is None."""
        roles, is_first = self.roles, not self.roles.features
        file = self._open(path, form, is_first)
        places = self._choose_columns(file) if is_first else roles.match(file)
        if self._predicts:
            places = {name: k for name, k in places.items() if name in roles.features}
        if isinstance(file, CsvFile):
            frame = self._read_csv(file, places, is_first)
        else:
            frame = file.frame.iloc[:, list(places.values())].set_axis(list(places), axis=1)
        target = None if self._predicts else roles.source["target"]
        unit = "line" if form == "csv" else "row"
        if target in frame:
            labelled = self._find_labelled(frame[target], path, unit)
            if not labelled.all():
                frame = frame[labelled]
                self.labelled = labelled if is_first else self.labelled
        self._check_cells(frame, f"{path}, {unit}")
        if is_first:
            self._learn_kinds(frame, path)
        X = frame[[name for name in roles.features if name in frame]]
        return X, self._labels(frame[target]) if target in frame else None

    def read_cells(self, path: Path, form: str, name: str) -> pd.Series:
        """Return any column of the training table as it is typed, in rows without a target too."""
        file = self._open(path, form, is_first=True)
        columns = dict(file.names(without_padding=True))
        place = columns[find_column(name, list(columns), path)]
        if not isinstance(file, CsvFile):
            return file.frame.iloc[:, place]
        self._read_csv(file, self._choose_columns(file), is_first=True)  # this skips any totals
        return file.as_typed([place])[place]

    def _open(self, path: Path, form: str, is_first: bool) -> CsvFile | _ParquetFile:
        if form == "parquet":
            return _ParquetFile(path)
        source = self.roles.source
        separator = source.get("separator") if is_first else None
        later = None if is_first else self.roles.expected()
        return CsvFile(path, separator, source["header"], later, self._notes, self._predicts)

    def _choose_columns(self, file: CsvFile | _ParquetFile) -> dict[str, int]:
        """Record how the training table is written, and return the columns to read."""
        source, path, columns = self.roles.source, file.path, file.names(without_padding=True)
        names = [name for name, _ in columns]
        if len(set(names)) < len(names):
            raise DataError(f"{path} has two columns named {max(names, key=names.count)!r}")
        source |= {"names": names, "has_header": file.has_header}
        if isinstance(file, CsvFile):
            source |= {"separator": file.separator, "padded": len(names) < file.frame.shape[1]}
            if file.has_row_names():
                self._notes.append("the first column has no heading, and is taken as row names")
        self.roles.choose(names, path, self._notes)
        used = {*self.roles.features, source["target"]}
        return {name: k for name, k in columns if name in used}

    def _read_csv(self, file: CsvFile, places: dict[str, int], is_first: bool) -> pd.DataFrame:
        roles, source = self.roles, self.roles.source
        wanted = {
            name: Wanted(k, roles.kinds.get(name, "auto"), roles.words.get(name, ()))
            for name, k in places.items()
        }
        # Another separator means that another program saved the file, maybe with another mark.
        trained = source.get("found_decimal")
        if file.separator != source.get("separator") and (trained == "." or file.separator == ","):
            trained = trained if file.frame.shape[1] == 1 else None
        frame, mark = read_values(file, wanted, source["decimal"], trained, self._notes)
        if is_first:
            source["found_decimal"] = mark
        roles.tidy(frame, file, places, is_first, self._notes)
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
            self.roles.check_gaps(cells, where)

    def _is_dash_a_gap(self, labels: pd.Series) -> bool:
        """A dash is a class only beside a plus, and the training file decides that."""
        if "+" not in self.roles.words.get(labels.name, ()) and labels.isin(["+"]).any():
            self.roles.words[labels.name] = ["-", "+"]
        return "+" not in self.roles.words.get(labels.name, ())

    def _learn_kinds(self, frame: pd.DataFrame, path: Path) -> None:
        """Record the type of each training column, so that a later file cannot have another."""
        for name, cells in frame.items():
            if name in self.roles.kinds:
                continue
            is_text = pd.api.types.is_string_dtype(cells.dropna()) or cells.dtype == "category"
            self.roles.kinds[name] = "text" if is_text else "number"
            if not is_text or not is_identifier(cells.nunique(), cells.count()):
                continue
            self.roles.optional.add(name)
            if name == self.roles.source["target"]:
                raise DataError(
                    f"{path}: the target {name!r} is text with nearly all values distinct, such as "
                    f"{str(cells.iloc[0])[:40]!r}; choose another with --target, save it as plain "
                    "numbers, or name it in --categorical if these are classes"
                )

    def _labels(self, cells: pd.Series) -> ArrayLike:
        if cells.name not in self.roles.types.categorical:
            return cells.array if cells.dtype == "category" else cells.to_numpy()
        if cells.dtype == "string":
            # Class numbers stay numbers, unless that would change them, as it would 007.
            whole = cells.str.fullmatch(r"(0|-?[1-9][0-9]{0,14})(\.0)?").all()
            self._numbered_classes = self._numbered_classes and bool(whole)
            cells = cells.astype(float).astype(np.int64) if self._numbered_classes else cells
        return pd.Categorical(cells)
