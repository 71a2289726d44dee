"""The encoder of a table, whose columns have names and hold numbers or categories."""

import dataclasses
from collections.abc import Iterator
from typing import Self

import numpy as np
import pandas as pd
import scipy.sparse as sp
from numpy.typing import ArrayLike

from parsgd.data.clients import fragile_columns
from parsgd.data.column_types import holds_quantities
from parsgd.data.encoders.base import BY_POSITION, Encoder, Match
from parsgd.data.encoders.columns import CategoryColumn, Column, NumberColumn
from parsgd.data.encoders.fitting import Fitting
from parsgd.data.files import Source
from parsgd.data.frames import to_pandas
from parsgd.data.matrix import Matrix, as_matrix
from parsgd.data.names import ColumnTypes, KnownColumns, are_positions, match_names
from parsgd.data.spellings import respelt
from parsgd.data.tables.roles import FeatureRoles, Roles
from parsgd.errors import DataError, OptionError
from parsgd.kernels.compiler import Array
from parsgd.support.machine import require_memory

_MOST_DENSE_LEVELS = 64


class TableEncoder(Encoder):
    kind = "table"

    @classmethod
    def checked(cls, X: ArrayLike, types: ColumnTypes, standardize: bool) -> pd.DataFrame:
        """An array is a table too, if the user has given its columns types."""
        if isinstance(X, pd.DataFrame):
            return X
        if sp.issparse(X):
            raise OptionError("categorical and numeric apply to tables, not to a sparse matrix")
        return pd.DataFrame(X if np.ndim(X) == 2 else as_matrix(X))

    @classmethod
    def fit(cls, X: pd.DataFrame, how: Fitting) -> tuple[Self, Matrix]:
        columns = list(_fit_columns(X, how))
        if not any(column.width for column in columns):
            raise DataError(
                f"there are no features: every column, such as {columns[0].name!r}, is empty or is "
                "text with nearly all values distinct; --categorical or --numeric keeps such a "
                "column"
            )
        encoder = cls(sum(column.width for column in columns), source=how.source, columns=columns)
        matrix = encoder._encode(X, "X", any_spelling=False)
        encoder.sparse = sp.issparse(matrix)
        if how.standardize:
            how.notes.append("numeric features are centred and scaled to variance 1")
        return encoder, matrix

    def transform(self, X: ArrayLike, name: str = "X") -> Matrix:
        return self.in_trained_form(self._encode(to_pandas(X, name), name, self._is_csv))

    @property
    def _is_csv(self) -> bool:
        return self.source.get("format") == "csv"

    @property
    def _names(self) -> list[str]:
        return [column.name for column in self.columns]

    def _encode(self, X: ArrayLike, name: str, any_spelling: bool) -> Matrix:
        columns = [column for column in self.columns if column.width]
        selected = self._select(X, columns, name)
        shape = len(selected[0]), len(columns)
        require_memory(40 * shape[0] * shape[1], f"the features of {name}")
        values, places, width = np.empty(shape), np.empty(shape, np.int32), 0
        for k, (cells, column) in enumerate(zip(selected, columns, strict=True)):
            values[:, k], within = column.encode(cells, name, any_spelling)
            places[:, k] = width + within
            width += column.width
        if width == len(columns):
            return values
        held = values != 0
        starts = np.concatenate([[0], np.cumsum(held.sum(1))])
        matrix = sp.csr_array((values[held], places[held], starts), (shape[0], width))
        return matrix if width > len(columns) + _MOST_DENSE_LEVELS else matrix.toarray()

    def _select(self, X: ArrayLike, columns: list[Column], name: str) -> list[pd.Series]:
        """The cells of these columns. An optional one that X lacks is empty."""
        is_frame = isinstance(X, pd.DataFrame)
        if not is_frame and (sp.issparse(X) or np.ndim(X) == 0):
            raise DataError(f"{name} must be a table, as the training data was")
        frame: pd.DataFrame = X if is_frame else pd.DataFrame(X)
        if frame.shape[0] == 0:
            raise DataError(f"{name} is empty: it has no rows")
        wanted, headings = [column.name for column in columns], list(map(str, frame.columns))
        optional = {column.name for column in columns if column.optional}
        trained_on = [each for each in self._names if each not in optional]
        known = KnownColumns(wanted, optional, [self._names, trained_on, wanted])
        # pandas numbers columns that have no names, and those may have been the names in training.
        numbered = isinstance(frame.columns, pd.RangeIndex)
        by_name = not numbered or (is_frame and set(wanted) <= set(headings))
        by_position = numbered or all(map(str.isdigit, wanted))
        positions = [range(len(headings))] if by_position else []
        places = known.find(name, headings, by_name, positions)
        return [
            frame.iloc[:, places[each]] if each in places else pd.Series(np.nan, frame.index)
            for each in wanted
        ]

    def feature_names(self) -> list[str]:
        return [name for column in self.columns for name in column.feature_names()]

    @property
    def changes_values(self) -> bool:
        return any(isinstance(c, CategoryColumn) or c.scale != 1 for c in self.columns)

    def client_columns(self, X: pd.DataFrame) -> dict[str, Array]:
        return {} if self.source else fragile_columns(X)  # a file can be read again

    def source_of_later_files(self) -> Source:
        return {"format": "csv", "names": self._names} | super().source_of_later_files()

    def roles(self, source: Source) -> Roles:
        roles = FeatureRoles(source)
        for column in self.columns:
            roles.features.append(column.name)
            if column.optional or not column.width:
                roles.optional.add(column.name)
            if isinstance(column, CategoryColumn):
                roles.expect_words(column.name, column.levels)
            else:
                roles.kinds[column.name] = "coerced" if column.coerce else "number"
        return roles

    def match_by_name(self, old: Self, can_shift: bool, notes: list[str]) -> Match | None:
        if not self._can_compare_names(old):
            return None
        earlier = {column.name: column for column in old.columns if column.width}
        names = match_names(self._names, list(earlier))
        if not names:
            raise OptionError(
                f"the problem has none of the result's columns, such as {next(iter(earlier))!r}; "
                + BY_POSITION
            )
        columns, of_old, of_new, start = [], {}, [], 0
        for column in self.columns:
            of_new.append(start + np.arange(column.width))
            if column.name in names:
                before = earlier[names[column.name]]
                column, places = self._join(before, column, notes)
                of_old[before.name] = np.where(places < 0, -1, start + places)
            columns.append(column)
            start += column.width
        for name, column in earlier.items():
            if name not in of_old:
                columns.append(column.as_optional(can_shift))
                of_old[name] = start + np.arange(column.width)
                start += column.width
                notes.append(f"the data lacks the result's column {name!r}, which counts as empty")
        sparse = self.sparse or (old.sparse and start > self.features)
        union = dataclasses.replace(self, features=start, columns=columns, sparse=sparse)
        in_old_order = [of_old[name] for name in earlier]
        return Match(union, np.concatenate(in_old_order), np.concatenate(of_new))

    def _can_compare_names(self, old: Self) -> bool:
        """Mere positions may count from 0 or from 1."""
        if not (old.has_names or self.has_names):
            return old._names[0] == self._names[0]
        return (old.has_names and self.has_names) or bool(match_names(old._names, self._names))

    def _join(self, old: Column, new: Column, notes: list[str]) -> tuple[Column, Array]:
        """A column for the features of both, and the place of each old one in it, or -1."""
        if isinstance(old, CategoryColumn) and isinstance(new, CategoryColumn):
            return new.joined(respelt(old.levels, new.levels) if self._is_csv else old.levels)
        if isinstance(old, NumberColumn) and isinstance(new, NumberColumn):
            return new, np.array([0])
        notes.append(
            f"column {new.name!r} holds numbers on one side of the warm start and "
            "categories on the other, so its old weights are dropped"
        )
        return new, np.full(old.width, -1)

    @property
    def has_names(self) -> bool:
        return not are_positions(self._names)

    def units(self) -> tuple[Array, Array]:
        widths = [column.width for column in self.columns]
        return (
            np.repeat([column.center for column in self.columns], widths),
            np.repeat([column.scale for column in self.columns], widths),
        )


def _fit_columns(frame: pd.DataFrame, how: Fitting) -> Iterator[Column]:
    if 0 in frame.shape:
        raise DataError(f"X is empty: it has {frame.shape[0]} rows and {frame.shape[1]} features")
    names = [str(name) for name in frame.columns]
    if len(set(names)) < len(names):
        raise DataError(f"two columns are named {max(names, key=names.count)!r}")
    categorical, numeric = how.types.resolve(names, "X")
    for name, cells in frame.set_axis(names, axis=1).items():
        if name in numeric or (name not in categorical and holds_quantities(cells)):
            yield NumberColumn.fit(cells, name in numeric, how)
        else:
            stated = name in categorical or isinstance(cells.dtype, pd.CategoricalDtype)
            yield CategoryColumn.fit(cells, stated, how)
