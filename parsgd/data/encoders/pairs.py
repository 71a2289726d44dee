"""The encoder of pairs of a user and an item that have no rating. It remembers which occurred."""

import dataclasses
import functools
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy.sparse as sp
from numpy.typing import ArrayLike

from parsgd.data.categories import factorize, look_up
from parsgd.data.encoders.base import Match
from parsgd.data.encoders.fitting import Fitting
from parsgd.data.encoders.ratings import RatingsEncoder, users_and_items
from parsgd.data.files import Source
from parsgd.data.names import ColumnTypes, find_ids
from parsgd.data.tables.rating_roles import PairRoles
from parsgd.errors import DataError, OptionError
from parsgd.kernels.compiler import Array


@dataclasses.dataclass
class PairsEncoder(RatingsEncoder):
    """`integers` says whether the items' ids were whole numbers."""

    kind = subject = "pairs"
    has_targets = False
    default_loss = None
    kind_of_roles = PairRoles

    # Each training pair, as two features.
    known: Array = dataclasses.field(default_factory=lambda: np.zeros((0, 2), np.int32))

    @classmethod
    def checked(cls, X: ArrayLike, types: ColumnTypes, standardize: bool) -> Any:
        X = _as_table(X)
        if isinstance(X, pd.DataFrame) and len(names := [str(name) for name in X.columns]) > 2:
            raise DataError(
                f"X has {len(names)} columns, and pairs have two; keep the rows that mean a "
                f"liking, and give their user and item, as in X[{find_ids(names)}]"
            )
        if isinstance(X, pd.DataFrame) and len(set(names)) == 2:
            X = X.iloc[:, [names.index(name) for name in find_ids(names)]]
        return super().checked(X, types, standardize)

    @classmethod
    def labels(cls, X: Any, y: Any) -> Array:
        if y is not None:
            raise OptionError(
                "a model of pairs takes no y, since every pair counts as liked; keep only the "
                "pairs that are, and give any confidence in them as sample_weight"
            )
        return np.ones(np.shape(X)[0] if np.ndim(X) else 0, np.float32)

    @classmethod
    def check_targets(cls, targets: str, loss: str) -> None:
        if targets != "none":
            raise OptionError(f"pairs have no targets, so they cannot use {loss} loss")

    @classmethod
    def fit(cls, X: ArrayLike, how: Fitting) -> tuple[Self, sp.csr_array]:
        encoder, matrix = super().fit(X, how)
        items = encoder.columns[1].levels
        if len(items) == 1:
            raise DataError("all pairs have the same item, so there is nothing to rank")
        encoder.known = encoder.as_given(matrix)
        # In a file, every id is text.
        were_numbers = (
            how.source or pd.api.types.infer_dtype(users_and_items(X, "X")[1]) != "string"
        )
        encoder.integers = bool(were_numbers) and all(map(_is_whole_number, items))
        return encoder, matrix

    def transform(self, X: ArrayLike, name: str = "X") -> sp.csr_array:
        return super().transform(_as_table(X), name)

    def bounds(self, y: Array) -> None:  # type: ignore[override]
        return None

    @property
    def item_features(self) -> Array:
        users, items = (column.width for column in self.columns)
        return users + 1 + np.arange(items)

    def counted(self, pairs: Array) -> sp.csr_array:
        """How often these pairs of features have each known user with each known item."""
        users, items = (column.width for column in self.columns)
        places = np.ones(len(pairs), np.int32), (pairs[:, 0], pairs[:, 1] - users - 1)
        return sp.csr_array(places, (users + 1, items + 1))[:users, :items]

    @functools.cached_property
    def by_user(self) -> sp.csr_array:
        return self.counted(self.known).astype(bool)

    def user_number(self, user: Any) -> int | None:
        if np.ndim(user) and not isinstance(user, tuple):
            raise OptionError("recommend takes one user at a time")
        [found] = look_up(pd.Series([user]), self.columns[0].levels)
        return None if found < 0 else int(found)

    def item_ids(self, numbers: Array) -> list[int | str]:
        ids = [self.columns[1].levels[k] for k in numbers]
        return [int(text) if self.integers else text for text in ids]

    def source_of_later_files(self) -> Source:
        return super().source_of_later_files() | {"pairs": True}

    def match_by_name(self, old: Self, can_shift: bool, notes: list[str]) -> Match:
        match = super().match_by_name(old, can_shift, notes)
        # If the two tables have their sides in another order, the user is still the lower feature.
        known = np.vstack([np.sort(match.old[old.known]), match.new[self.known]])
        known = pd.DataFrame(known).drop_duplicates().to_numpy(np.int32)
        union = dataclasses.replace(
            match.union,
            known=known,
            integers=self.integers and old.integers,  # type: ignore[call-arg]
        )
        return match._replace(union=union)

    def arrays(self) -> dict[str, Array]:
        return {"known": self.known}


def number_pairs(X: Any) -> Array:
    """For each row, a number from 0 that it shares with its copies."""
    (users, _), (items, levels) = map(factorize, users_and_items(X, "X"))
    return pd.factorize(users.astype(np.int64) * (len(levels) + 1) + items)[0]


def _as_table(X: Any) -> Any:
    """A sparse matrix is users by items. A negative entry stands for a dislike, so is no pair."""
    if sp.issparse(X):
        return np.column_stack((X.tocsr() > 0).nonzero())
    return pd.DataFrame(X) if isinstance(X, list | tuple) else X


def _is_whole_number(text: str) -> bool:
    digits = text.removeprefix("-")
    return digits.isascii() and digits.isdecimal() and len(text) < 40 and str(int(text)) == text
