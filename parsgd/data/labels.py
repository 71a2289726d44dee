"""Converts between the user's labels and the numbers that a loss takes."""

import contextlib
import math
import numbers
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from parsgd.errors import DataError, OptionError
from parsgd.kernels.compiler import Array

MAX_CLASSES = 10_000
LARGEST_EXACT = 2**53  # from here on, float64 cannot hold every whole number


def _from_objects(y: Array, name: str) -> Array:
    import pandas as pd

    if (missing := pd.isna(y)).any():
        raise DataError(f"{name} has a missing label (NaN) at row {np.argmax(missing)}")
    values = y.tolist()
    if any(issubclass(kind, list | tuple | dict | np.ndarray) for kind in set(map(type, values))):
        raise DataError(f"{name} must hold one label for each row, not lists")
    y = np.array(values)
    if y.dtype.kind == "O":
        # NumPy has no type for a Decimal or a Fraction, but they are quantities all the same.
        y = y.astype(float if all(isinstance(x, numbers.Number) for x in values) else str)
    return _unrounded(values, y) if _may_be_rounded(y) else y


def _may_be_rounded(y: Array) -> bool:
    return y.dtype.kind == "f" and LARGEST_EXACT <= float(abs(y).max(initial=0)) < math.inf


def _unrounded(values: list[Any], floats: Array) -> Array:
    """Long whole numbers as integers. If none fits them, they are text sooner than merged."""
    if all(isinstance(x, float) for x in values):
        return floats
    if all(x == int(x) for x in values):
        values = list(map(int, values))
        for kind in (np.int64, np.uint64):
            with contextlib.suppress(OverflowError):
                return np.array(values, kind)
    is_merged = np.unique(floats).size < len(set(values))
    return np.array(list(map(str, values))) if is_merged else floats


def as_labels(y: Any, name: str = "y") -> Array:
    """Return y as a vector of numbers, booleans or text. A missing label is an error."""
    if np.ma.is_masked(y):
        raise DataError(f"{name} has masked values; drop those rows")
    given, y = y, np.asarray(y)
    if isinstance(given, list | tuple) and _may_be_rounded(y):
        y = np.array(given, object)
    if y.ndim == 2 and y.shape[1] == 1:
        y = y[:, 0]
    if y.ndim != 1:
        raise DataError(f"{name} must hold one label for each row; its shape is {y.shape}")
    if y.dtype.kind in "OT":  # T is NumPy's StringDType
        y = _from_objects(y.astype(object), name)
    if y.dtype.kind == "S":
        y = np.char.decode(y, errors="backslashreplace")
    if y.dtype.kind not in "fiubU":
        raise DataError(f"{name} must hold numbers or text, not {y.dtype}")
    if y.dtype.kind == "f" and not np.isfinite(y).all():
        i = int(np.argmin(np.isfinite(y)))
        raise DataError(f"{name} has {'NaN' if np.isnan(y[i]) else 'an infinite value'} at row {i}")
    return y


class Clues(NamedTuple):
    """What helps to tell numbered classes from quantities, apart from the labels themselves."""

    rows: int
    density: float  # the share of X's entries that are stored
    categorical: bool = False  # the labels came as a pandas Categorical

    @classmethod
    def of(cls, X: Any, y: Any) -> "Clues":
        density = X.nnz / math.prod(X.shape) if sp.issparse(X) else 1.0
        return cls(len(y), density, str(getattr(y, "dtype", "")) == "category")


def choose_loss(distinct: Array, clues: Clues) -> tuple[str, str]:
    """Return the name of a loss that suits these sorted, distinct labels, and the reason."""
    rows, density, categorical = clues
    if distinct.size == 2:
        return "logistic", "there are two labels"
    if distinct.dtype.kind in "Ub":
        return "softmax", f"the labels are {distinct.size} words"
    whole = 2 < distinct.size <= MAX_CLASSES and bool((distinct % 1 == 0).all())
    if whole and categorical:
        return "softmax", "the labels are categorical"
    numbered = distinct[0] in (0, 1) and (np.diff(distinct) == 1).all()
    if numbered and 2 < distinct.size <= 26:
        return "softmax", f"the labels look like classes {distinct[0]:g} to {distinct[-1]:g}"
    if not whole or rows < 5 * distinct.size:
        return "squared", "the labels look like quantities"
    # Sparse collections of documents often number hundreds of topics, a few of them unused.
    if density < 0.5 and distinct[0] in (0, 1) and distinct.size > max(26, 0.9 * distinct[-1]):
        raise OptionError(
            f"the labels are whole numbers from {distinct[0]:g} to {distinct[-1]:g}, which may be "
            "classes or quantities; set loss to softmax for classes, or to squared for quantities"
        )
    return "squared", "the labels look like quantities; if they are classes, say --loss softmax"


def find_classes(distinct: Array, targets: str, loss: str) -> Array | None:
    if targets in ("real", "none"):
        if distinct.dtype.kind == "U":
            raise DataError(f"{loss} loss needs numbers as labels, not text ({show(distinct)})")
        return None
    if targets == "binary" and distinct.size != 2:
        advice = "; use softmax for classes, or squared for quantities" if distinct.size > 2 else ""
        raise DataError(
            f"{loss} loss needs exactly two labels, not {distinct.size} ({show(distinct)}){advice}"
        )
    fractions = distinct.dtype.kind == "f" and distinct.size > 2 and (distinct % 1 != 0).any()
    if fractions or not 2 <= distinct.size <= MAX_CLASSES:
        raise DataError(
            f"{loss} loss needs 2 to {MAX_CLASSES:,} class labels, as words or whole numbers; "
            f"there are {distinct.size:,} ({show(distinct)})"
        )
    whole = (
        distinct.dtype.kind == "f" and (distinct % 1 == 0).all() and not _may_be_rounded(distinct)
    )
    return distinct.astype(np.int64) if whole else distinct


def encode(y: Array, classes: Array | None, targets: str, dtype: Any, name: str = "y") -> Array:
    """Keep real targets as they are. Encode two classes as -1 and 1, and more as 0, 1, 2, …"""
    if classes is None:
        find_classes(y[:3], "real", "this")
        with np.errstate(over="ignore"):
            values = y.astype(dtype)
        if not np.isfinite(values).all():
            raise DataError(f"{name} has {abs(y).max():g}, too large for {np.dtype(dtype)}")
        return values
    if not (known := is_known(y, classes)).all():
        raise DataError(
            f"{name} has labels ({show(np.unique(y[~known]))}) "
            f"that the training data lacks ({show(classes)})"
        )
    index = np.searchsorted(classes, y)
    return (2 * index - 1 if targets == "binary" else index).astype(dtype)


def is_known(y: Array, classes: Array) -> Array:
    if (y.dtype.kind == "U") != (classes.dtype.kind == "U"):
        return np.zeros(y.size, bool)
    return np.isin(y, classes)


def decode(scores: Array, classes: Array | None) -> Array:
    """Turn an array of scores, with one row for each sample, into predictions."""
    if classes is None:
        return scores[:, 0]
    return classes[(scores[:, 0] > 0).astype(int) if scores.shape[1] == 1 else scores.argmax(1)]


def show(labels: Array) -> str:
    shown = [f"{x:.15g}" if isinstance(x, float) else repr(x) for x in labels[:5].tolist()]
    return ", ".join(shown) + (", …" if labels.size > 5 else "")
