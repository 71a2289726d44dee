"""A linear map from a row to several outputs, shared by softmax regression and the MLP.

For dense data the weights are grouped by output, and for sparse data by feature, so that the inner
loop always runs over contiguous memory.
"""

from typing import TYPE_CHECKING

import numpy as np

from parsgd.kernels.compiler import Array, Index, Real, inline, u64
from parsgd.kernels.intrinsics import like
from parsgd.kernels.rows import DenseRows, Rows
from parsgd.models.base import Sink

if TYPE_CHECKING:
    from parsgd.data.matrix import Matrix


@inline
def dot(a: Array, a_start: Index, b: Array, b_start: Index, count: Index) -> Real:
    total = like(a, 0)
    for k in range(u64(count)):
        total += a[u64(a_start) + k] * b[u64(b_start) + k]
    return total


@inline
def add_scaled(out: Array, scale: Real, source: Array, start: Index) -> None:
    for k in range(u64(out.size)):
        out[k] += scale * source[u64(start) + k]


@inline
def project(X: Rows, i: Index, w: Array, base: Index, out: Array) -> None:
    """Add row i times the matrix at `w[base:]` to `out`."""
    first, last = X.span(i)
    if X.is_dense():
        for k in range(u64(out.size)):
            out[k] += dot(w, u64(base) + k * (last - first), X.values, first, last - first)
    else:
        for p in range(first, last):
            add_scaled(out, X.value(p), w, u64(base) + X.column(p, first) * u64(out.size))


@inline
def spread(X: Rows, i: Index, rule: Sink, w: Array, base: Index, slopes: Array) -> None:
    """Write the gradient of the matrix at `w[base:]`: row i times `slopes`."""
    first, last = X.span(i)
    if X.is_dense():
        for k in range(u64(slopes.size)):
            at = u64(base) + k * (last - first)
            rule.update_run(w, at, last - first, slopes[k], X.values, first)
    else:
        for p in range(first, last):
            at = u64(base) + X.column(p, first) * u64(slopes.size)
            rule.update_run(w, at, slopes.size, X.value(p), slopes, 0)


def as_matrix(X: Rows, flat: Array, outputs: int, place: Array) -> Array:
    """The layer's weights as outputs × features, in the user's feature order."""
    if isinstance(X, DenseRows):
        return flat.reshape(outputs, -1)
    return flat.reshape(-1, outputs).take(place, axis=0).T


def layer_counts(X: Rows, feature_counts: Array, outputs: int) -> Array:
    return (np.tile if isinstance(X, DenseRows) else np.repeat)(feature_counts, outputs)


def times_rows(weights: Array, X: "Matrix") -> Array:
    """Rows × outputs, for the weights of `as_matrix`. It reads only those that the rows use."""
    if not isinstance(X, np.ndarray):
        import scipy.sparse as sp  # here, so that a worker never loads it

        held, columns = np.unique(X.indices, return_inverse=True)
        X = sp.csr_array((X.data, columns, X.indptr), (X.shape[0], held.size))
        weights = weights[:, held]
    return X.astype(float) @ weights.T
