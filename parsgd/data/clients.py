"""Numbers the clients that a column names, by its cells as they were given and not as features."""

from decimal import Decimal

import numpy as np
import pandas as pd

from parsgd.data.categories import factorize
from parsgd.data.cells import is_identifier, matches
from parsgd.errors import DataError
from parsgd.kernels.compiler import Array

_PLAIN_NUMBER = r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,3})?"
_MOST_CLIENTS = 20_000  # as many as a run can have workers
_SAFE_GAP = 2.0**-20  # float32 keeps numbers apart that differ by this share of the largest


def number_clients(cells: pd.Series) -> Array:
    """Each row's place among the sorted names, or -1 if it has none. 007 and 7 are two names."""
    if cells.dtype.kind in "fiu":  # numbers need no spelling, which is slow
        return pd.factorize(cells, sort=True)[0]
    codes, names = factorize(cells)
    if matches(pd.Series(names, dtype="string"), _PLAIN_NUMBER).all():
        order = sorted(range(len(names)), key=lambda k: (Decimal(names[k]), names[k]))
    else:
        order = sorted(range(len(names)), key=names.__getitem__)
    return np.append(np.argsort(order), -1)[codes]


def require_named(clients: Array, column: str) -> Array:
    if (clients < 0).any():
        raise DataError(
            f"shards: column {column!r} is empty in {(clients < 0).sum():,} rows; "
            "every row needs the name of its worker"
        )
    return clients


def fragile_columns(frame: pd.DataFrame) -> dict[str, Array]:
    """Number each column that may name clients, if its feature might not tell them apart.

    A feature is rounded, and its empty cells are filled in.
    """
    return {
        str(name): number_clients(cells).astype(np.int16)
        for name, cells in frame.items()
        if not isinstance(cells.dtype, pd.CategoricalDtype) and _is_fragile(cells)
    }


def _is_fragile(cells: pd.Series) -> bool:
    if cells.dtype.kind == "f":  # fractions that hardly repeat are measurements, and not names
        first = cells.to_numpy(np.float64, na_value=np.nan)[:1000]
        if is_identifier(np.unique(first[first > np.floor(first)]).size, first.size):
            return False
    if cells.iloc[: 2 * _MOST_CLIENTS].nunique() > _MOST_CLIENTS:  # which is quick on long columns
        return False
    if (distinct := cells.drop_duplicates()).count() > _MOST_CLIENTS:
        return False
    values = np.sort(pd.to_numeric(distinct.dropna(), errors="coerce").to_numpy(np.float64))
    if not values.size or np.isnan(values).all():  # words become categories, which lose nothing
        return False
    return distinct.hasnans or not (np.diff(values) > _SAFE_GAP * abs(values).max()).all()
