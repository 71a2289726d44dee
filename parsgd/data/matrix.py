"""Checks a feature matrix and puts it in the form that kernels read."""

import dataclasses
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse as sp

from parsgd.data.renumbering import count, renumber_by_count, translate
from parsgd.errors import DataError
from parsgd.kernels.compiler import Array, i64, kernel, u64
from parsgd.kernels.memory import large_zeros
from parsgd.kernels.rows import (
    STARTS_SENTENCE,
    BinaryRows,
    DenseRows,
    PairRows,
    Rows,
    SparseRows,
    TextRows,
)
from parsgd.kernels.sampling import MAX_ROWS
from parsgd.support.machine import require_memory
from parsgd.support.threads import in_parts, parts_for

Matrix: TypeAlias = Array | sp.csr_array  # rows × features

MAX_FEATURES = 2**31 - 1
BYTES_PER_WEIGHT = 64  # covers the weight, its copies, and its penalty, count and number


@dataclasses.dataclass(frozen=True)
class Prepared:
    rows: Rows
    counts: Array  # for each column, the number of rows in which it has an entry
    renumbering: Array  # the user's feature j is column renumbering[j]
    squares: Array  # each row's squared norm


def as_matrix(X: Any, name: str = "X") -> Any:
    """Return X as a two-dimensional array or a valid CSR matrix, copying it only if necessary."""
    if np.ma.is_masked(X):
        raise DataError(f"{name} has masked values; fill or drop them")
    try:
        X = X if sp.issparse(X) else np.asarray(X)
        if X.dtype.kind in "OUST":
            X = X.astype(np.float64)
    except (ValueError, TypeError) as error:
        raise DataError(f"{name} must be a table of numbers: {error}") from None
    if X.dtype.kind not in "fiub":
        raise DataError(f"{name} must hold real numbers, not {X.dtype}")
    if X.ndim != 2:
        raise DataError(f"{name} must have two dimensions, rows by features; it has {X.ndim}")
    if 0 in X.shape:
        raise DataError(f"{name} is empty: it has {X.shape[0]} rows and {X.shape[1]} features")
    if X.shape[0] > MAX_ROWS or X.shape[1] > MAX_FEATURES:
        raise DataError(f"{name} is {X.shape[0]:,} by {X.shape[1]:,}; the limit is 2**31 each way")
    if sp.issparse(X):
        require_memory(X.shape[1] * BYTES_PER_WEIGHT, f"{X.shape[1]:,} features")
        return _validated_csr(X, name)
    return X


def _validated_csr(X: Any, name: str) -> Any:
    """Check the index arrays of a sparse matrix, and return it as CSR with sorted indices.

    Neither our kernels nor SciPy's check bounds, so this must run before any of them.
    """
    if X.format not in ("csr", "csc"):
        X = X.tocsr()
    starts, stored = X.indptr, min(X.indices.size, X.data.size)
    lines, width = X.shape if X.format == "csr" else X.shape[::-1]
    ordered = starts.size == lines + 1 and starts[0] == 0 and (starts[1:] >= starts[:-1]).all()
    if not ordered or starts[-1] > stored or X.indices.size != X.data.size:
        raise DataError(f"{name} is a malformed sparse matrix: indptr does not fit its entries")
    found = in_parts(
        lambda a, b: _survey(starts[a : b + 1], X.indices), lines, parts_for(starts[-1])
    )
    falls, largest = np.max(np.array(found, np.uint64), axis=0)
    if starts[-1] and largest >= width:
        raise DataError(
            f"{name} is a malformed sparse matrix: an index is outside 0 to {width - 1}"
        )
    X = X.tocsr()
    if falls:
        X = sp.csr_array((X.data.astype(np.float64), X.indices.copy(), X.indptr.copy()), X.shape)
        X.sum_duplicates()
    return X


@kernel
def _survey(starts: Array, columns: Array) -> tuple[int, int]:
    """How often an index within a row fails to rise, and the largest. Negative ones are huge."""
    first, last, falls, largest = u64(starts[0]), u64(starts[-1]), 0, u64(0)
    if first < last:
        low = high = columns[first]
        for p in range(first + u64(1), last):
            falls += columns[p] <= columns[p - u64(1)]
            low, high = min(low, columns[p]), max(high, columns[p])
        largest = max(u64(i64(low)), u64(i64(high)))
    for i in range(1, starts.size - 1):
        p = u64(starts[i])
        if starts[i - 1] < starts[i] and p < last:
            falls -= columns[p] <= columns[p - u64(1)]
    return u64(falls), largest


@kernel
def row_squares(values: Array, starts: Array, out: Array) -> None:
    for i in range(out.size):
        total = 0.0
        for p in range(u64(starts[i]), u64(starts[i + 1])):
            total += np.float64(values[p]) ** 2
        out[i] = total


def _copy_values(source: Array, dtype: Any, starts: Array, squares: Array) -> Array:
    """Copy a dense matrix or sparse values, in parts that stay cached until they are squared."""
    values = large_zeros(source.size, dtype)

    def copy(first: int, last: int) -> None:
        part = source[first:last] if source.ndim == 2 else source[starts[first] : starts[last]]
        with np.errstate(over="ignore"):
            values[starts[first] : starts[last]].reshape(part.shape)[...] = part
        row_squares(values, starts[first : last + 1], squares[first:last])

    in_parts(copy, squares.size, parts_for(source.size))
    return values


def prepare(
    X: Any,
    dtype: Any,
    *,
    renumber: bool = False,
    renumbering: Array | None = None,
    pairs: bool = False,
    name: str = "X",
) -> Prepared:
    """Copy a matrix that `as_matrix` has checked into the form that the kernels read.

    Sparse features are numbered by `renumbering` if it is given, or by frequency if `renumber`.
    """
    n, width = X.shape
    dtype = np.dtype(dtype)
    require_memory(X.size * (dtype.itemsize + 4 * sp.issparse(X)), f"a working copy of {name}")
    squares = np.empty(n)
    if not sp.issparse(X):
        values = _copy_values(X, dtype, np.arange(n + 1) * width, squares)
        _check_finite(X, squares, dtype, name)
        rows: Rows = DenseRows(values, np.uint64(width))
        return Prepared(rows, np.full(width, n, np.uint32), np.arange(width), squares)
    indices, data = X.indices[: X.indptr[-1]], X.data[: X.indptr[-1]]
    binary = pairs or bool((data[:64] == 1).all() and (data == 1).all())
    starts = X.indptr if pairs else X.indptr.astype(np.int64)
    if binary:
        values = np.zeros(0, dtype)
        squares = np.broadcast_to(2.0, n) if pairs else np.diff(starts).astype(float)
    else:
        values = _copy_values(data, dtype, starts, squares)
        _check_finite(X, squares, dtype, name)

    counts, seen = count(indices, width)
    if renumbering is None:
        renumbering = (
            renumber_by_count(counts, seen) if renumber else np.arange(width, dtype=np.uint32)
        )
    columns = large_zeros(indices.size, column_type(width))
    translate(renumbering.astype(columns.dtype, copy=False), indices, columns)
    counts[renumbering] = counts.copy()
    if pairs:
        return Prepared(PairRows(values, columns), counts, renumbering, squares)
    rows = (BinaryRows if binary else SparseRows)(values, columns, starts)
    return Prepared(rows, counts, renumbering, squares)


def column_type(width: int) -> Any:
    return np.uint16 if width <= 1 << 16 else np.uint32


def _check_finite(X: Any, squares: Array, dtype: np.dtype[Any], name: str) -> None:
    if np.isfinite(squares).all():
        return
    i = int(np.argmin(np.isfinite(squares)))
    row = X[[i]].toarray()[0] if sp.issparse(X) else X[i]
    j = int(np.argmax(np.where(np.isfinite(row), abs(row), np.inf)))
    what = "NaN" if np.isnan(row[j]) else "an infinite value"
    what = f"{row[j]:g}, too large for {dtype}," if np.isfinite(row[j]) else what
    raise DataError(f"{name} has {what} at row {i}, feature {j} (counting from 0)")


def to_scipy(rows: Rows, n: int, width: int, pick: Array | None = None) -> Any:
    """Return all rows, or those in `pick`, as a float64 matrix in the kernels' feature order."""
    if isinstance(rows, DenseRows):
        matrix = rows.values.reshape(n, width)
        return (matrix if pick is None else matrix[pick]).astype(np.float64)
    if isinstance(rows, TextRows):
        words = (rows.columns[:n] if pick is None else rows.columns[pick]) % STARTS_SENTENCE
        entries_of_rows = np.ones(words.size), words.astype(np.int32), np.arange(words.size + 1)
        return sp.csr_array(entries_of_rows, (words.size, width))
    starts = np.arange(n + 1) * 2 if isinstance(rows, PairRows) else rows.starts
    entries: Any = slice(None)
    if pick is not None:
        firsts, lengths = starts[pick], starts[pick + 1] - starts[pick]
        starts = np.concatenate([[0], np.cumsum(lengths)])
        entries = np.repeat(firsts - starts[:-1], lengths) + np.arange(starts[-1])
    index = np.int32 if starts[-1] < 2**31 else np.int64
    columns = rows.columns[entries].astype(index)
    values = rows.values[entries].astype(np.float64) if rows.values.size else np.ones(columns.size)
    return sp.csr_array((values, columns, starts.astype(index)), (starts.size - 1, width))
