"""The encoder of ratings: a feature for each user and each item, and one each for unseen ids."""

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import scipy.sparse as sp
from numpy.typing import ArrayLike, DTypeLike

from parsgd.data.categories import Levels, factorize, look_up
from parsgd.data.encoders.base import Encoder, Match
from parsgd.data.encoders.columns import CategoryColumn
from parsgd.data.encoders.fitting import Fitting
from parsgd.data.files import Source
from parsgd.data.frames import to_pandas
from parsgd.data.matrix import Prepared, column_type, prepare
from parsgd.data.names import SIDES, ColumnTypes, find_ids, find_role, match_names
from parsgd.data.tables.rating_roles import RatingRoles
from parsgd.data.tables.roles import Roles
from parsgd.errors import DataError, OptionError
from parsgd.kernels.compiler import Array
from parsgd.kernels.rows import PairRows, Rows

_USE_BPR = 'To recommend from clicks, purchases or likes, use model="bpr"'


class RatingsEncoder(Encoder):
    kind = subject = "ratings"
    default_loss: ClassVar[str | None] = "squared"
    kind_of_roles: ClassVar[type[RatingRoles]] = RatingRoles

    columns: Sequence[CategoryColumn]  # the users, and then the items

    @classmethod
    def checked(cls, X: ArrayLike, types: ColumnTypes, standardize: bool) -> ArrayLike:
        if standardize:
            raise OptionError(f"{cls.kind} have no features to standardize")
        if any(types):
            raise OptionError(f"categorical and numeric apply to tables, not to {cls.kind}")
        return X

    @classmethod
    def labels(cls, X: Any, y: Any) -> Array:
        if y is None:
            raise OptionError(f"there are no ratings in y. {_USE_BPR}")
        ratings = super().labels(X, y)
        if ratings.size > 1 and (ratings == ratings[0]).all():
            raise DataError(
                f"every rating is {ratings[0]}, which leaves nothing to learn. {_USE_BPR}"
            )
        return ratings

    @classmethod
    def check_targets(cls, targets: str, loss: str) -> None:
        if targets != "real":
            raise OptionError(f"factorization predicts ratings, so it cannot use {loss} loss")

    def bounds(self, y: Array) -> tuple[float, float]:
        return float(y.min()), float(y.max())

    def as_given(self, matrix: sp.csr_array) -> Array:
        return matrix.indices.reshape(-1, 2)

    @classmethod
    def fit(cls, X: ArrayLike, how: Fitting) -> tuple[Self, sp.csr_array]:
        found = [factorize(ids) for ids in users_and_items(X, "X")]
        headings = [str(name) for name in X.columns] if isinstance(X, pd.DataFrame) else []
        if len(set(headings)) != 2 or all(map(str.isdigit, headings)):
            headings = ["", ""]
        columns = []
        for side, heading, (codes, levels) in zip(SIDES, headings, found, strict=True):
            if codes.min() < 0:
                raise DataError(f"X has no {side} (NaN) at row {codes.argmin()}")
            columns.append(CategoryColumn(side, Levels(levels), heading))
        encoder = cls(sum(column.width + 1 for column in columns), True, how.source, columns)
        return encoder, encoder._one_hot([codes for codes, _ in found])

    def transform(self, X: ArrayLike, name: str = "X") -> sp.csr_array:
        X = to_pandas(X, name)
        # In a training file the user is known to come first, even if it has no headings.
        has_roles = self.source or any(column.heading for column in self.columns)
        if isinstance(X, pd.DataFrame) and has_roles:
            X = self._in_trained_order(X)
        sides = zip(users_and_items(X, name), self.columns, strict=True)
        return self._one_hot([look_up(ids, column.levels) for ids, column in sides])

    @property
    def _headings(self) -> list[str]:
        return [column.heading or column.name for column in self.columns]

    def _in_trained_order(self, frame: pd.DataFrame) -> pd.DataFrame:
        names = [str(label) for label in frame.columns]
        found = find_ids(names, self._headings)
        has_headings = len(match_names(self._headings, names)) == 2
        has_roles = all(find_role(side, names) for side in SIDES)
        if len(set(found)) == 2 and (len(names) == 2 or has_headings or has_roles):
            return frame.iloc[:, [names.index(heading) for heading in found]]
        return frame

    def _one_hot(self, codes: list[Array]) -> sp.csr_array:
        users, items = (column.width + 1 for column in self.columns)
        n = codes[0].size
        places = np.empty((n, 2), np.int32)
        for side, first, count in (0, 0, users), (1, users, items):
            np.add(codes[side], first, out=places[:, side], casting="unsafe")
            if codes[side].min(initial=0) < 0:
                places[codes[side] < 0, side] = first + count - 1
        starts = np.arange(0, 2 * n + 1, 2, dtype=np.int32 if n < 2**30 else np.int64)
        ones = np.ones(2 * n, np.float32)
        return sp.csr_array((ones, places.ravel(), starts), (n, users + items))

    def feature_names(self) -> list[str]:
        return [
            name
            for column in self.columns
            for name in (*column.feature_names(), f"{column.name}=(unseen)")
        ]

    def prepare(
        self,
        matrix: sp.csr_array,
        dtype: DTypeLike,
        *,
        renumber: bool = False,
        renumbering: Array | None = None,
        name: str = "X",
    ) -> Prepared:
        return prepare(
            matrix, dtype, renumber=renumber, renumbering=renumbering, pairs=True, name=name
        )

    def rows(self, matrix: sp.csr_array, dtype: DTypeLike) -> Rows:
        columns = matrix.indices[: matrix.nnz].astype(column_type(matrix.shape[1]))
        return PairRows(np.zeros(0, dtype), columns)

    def source_of_later_files(self) -> Source:
        return super().source_of_later_files() | {"ratings": True}

    def roles(self, source: Source) -> Roles:
        roles, ids = self.kind_of_roles(source), self._headings
        if "names" in source and not source["has_header"]:
            unused = (*source["ignore"], source["target"])
            ids = [name for name in source["names"] if name not in unused][:2]
        roles.set_ids(ids)
        return roles

    def match_by_name(self, old: Self, can_shift: bool, notes: list[str]) -> Match:
        order = -1 if find_ids(self._headings, old._headings) == self._headings[::-1] else 1
        columns, of_old, of_new, start = [], [], [], 0
        for before, column in zip(old.columns[::order], self.columns, strict=True):
            both, places = column.joined(before.levels)
            columns.append(both)
            # The last feature of each side stands for every id that is unseen.
            of_old.append(start + np.append(places, both.width))
            of_new.append(start + np.append(np.arange(column.width), both.width))
            start += both.width + 1
        union = dataclasses.replace(self, features=start, columns=columns)
        return Match(union, np.concatenate(of_old[::order]), np.concatenate(of_new))


def users_and_items(X: ArrayLike, name: str) -> list[Array | pd.Series]:
    if sp.issparse(X) or np.ndim(X) != 2 or np.shape(X)[1] != 2 or np.shape(X)[0] == 0:
        raise DataError(f"for this model, {name} must have rows of two columns: user and item")
    if isinstance(X, np.ndarray):
        return [X[:, 0], X[:, 1]]
    return [cells for _, cells in pd.DataFrame(X).items()]
