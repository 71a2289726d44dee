"""Copies the rows, with their columns centred, rotated and scaled."""

import numpy as np

from parsgd.kernels.compiler import Array
from parsgd.kernels.rows import DenseRows, Rows, SparseRows
from parsgd.problem.compiled.conditioning import row_blocks
from parsgd.problem.compiled.risk import CompiledRisk
from parsgd.steps.variables import Columns
from parsgd.support.machine import require_memory

_PURPOSE = "a rescaled copy of X (`Auto(precondition=False)` needs none)"
_FARTHEST = 1e15  # only a row of weight 0 can be so far out


def changed_rows(risk: CompiledRisk, columns: Columns) -> tuple[Rows, Array]:
    """The new rows, and for each column the number of rows that hold it."""
    rows = risk.rows.data.X
    if not isinstance(rows, DenseRows):
        return _sparse_rows(risk, columns)
    require_memory(rows.values.nbytes, _PURPOSE)
    values, every = np.empty_like(rows.values), np.arange(risk.rows.data.features)
    for block in row_blocks(risk.rows, np.arange(risk.rows.y.size)):
        values.reshape(-1, every.size)[block] = _changed(risk.rows.matrix(block), every, columns)
    return rows._replace(values=values), risk.rows.feature_counts


def _changed(X: Array, held: Array, columns: Columns) -> Array:
    """X has the columns `held`, among which are all that are centred or rotated."""
    X -= columns.center[held]
    if rotation := columns.rotation:
        at = np.searchsorted(held, rotation.columns)
        X[:, at] = X[:, at] @ rotation.basis
    X /= columns.scale[held]
    return X.clip(-_FARTHEST, _FARTHEST, out=X)


def _sparse_rows(risk: CompiledRisk, columns: Columns) -> tuple[Rows, Array]:
    """Each row starts with all the centred or rotated columns, since those lose their zeros."""
    rows, count = risk.rows.data.X, risk.rows.y.size
    is_filled = columns.center != 0
    if columns.rotation:
        is_filled[columns.rotation.columns] = True
    filled = np.flatnonzero(is_filled)
    size = count * filled.size + np.count_nonzero(~is_filled[rows.columns])
    require_memory(size * (rows.values.itemsize + rows.columns.itemsize), _PURPOSE)
    values, indices = np.empty(size, rows.values.dtype), np.empty(size, rows.columns.dtype)
    starts, done = np.zeros(count + 1, np.int64), 0
    for block in row_blocks(risk.rows, np.arange(count)):
        X = risk.rows.matrix(block)
        stays = ~is_filled[X.indices]
        ends = np.append(0, np.cumsum(stays))[X.indptr] + filled.size * np.arange(block.size + 1)
        own_values, own_indices = values[done : done + ends[-1]], indices[done : done + ends[-1]]
        first = ends[:-1, None] + np.arange(filled.size)
        own_values[first] = _changed(X[:, filled].toarray(), filled, columns)
        own_indices[first] = filled
        is_later = np.ones(ends[-1], bool)
        is_later[first] = False
        scaled = X.data[stays] / columns.scale[X.indices[stays]]
        own_values[is_later] = scaled.clip(-_FARTHEST, _FARTHEST)
        own_indices[is_later] = X.indices[stays]
        starts[block + 1], done = done + ends[1:], done + int(ends[-1])
    counts = np.where(is_filled, risk.count, risk.rows.feature_counts).astype(np.uint32)
    return SparseRows(values, indices, starts), counts
