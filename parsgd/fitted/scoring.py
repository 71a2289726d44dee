"""The three ways in which a fitted model scores rows: from its parts, compiled, or in Python."""

import abc
import functools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import scipy.sparse as sp

from parsgd.data.encoder import Encoder
from parsgd.data.matrix import column_type, prepare
from parsgd.kernels.compiler import Array
from parsgd.kernels.rows import PairRows, Rows, SparseRows
from parsgd.models import MLP, BatchModel, Data, Factorization, Linear, Model
from parsgd.models.batch_model import buffers_among
from parsgd.models.linear import Multinomial
from parsgd.problem.compiled.risk import compiled_scores, row_slices
from parsgd.problem.parameters import assemble
from parsgd.problem.python.arrays import RowForm, python_scores
from parsgd.problem.python.calls import EVALUATED_ROWS

Blocks = Iterator[tuple[slice, Array]]


class Scorer(abc.ABC):
    def __init__(
        self, model: Model, parts: Mapping[str, Array], encoder: Encoder, data: Data, dtype: str
    ) -> None:
        self.model, self.parts, self.encoder = model, parts, encoder
        self.data, self.dtype = data, dtype

    @abc.abstractmethod
    def scores(self, matrix: Any, offset: float) -> Blocks:
        """The scores of encoded rows, a few rows at a time."""

    @functools.cached_property
    def vector(self) -> Array:
        w, place = np.zeros(self.model.size(self.data)), np.arange(self.data.features)
        return assemble(
            self.model, self.model.split(self.data, np.arange(w.size), place), self.parts, w
        )


def scorer_class(model: Model) -> type[Scorer]:
    if type(model) in (Linear, Multinomial, MLP, Factorization):
        return _FromParts
    return _InPython if isinstance(model, BatchModel) else _Compiled


class _FromParts(Scorer):
    """For the built-in models. It reads only the weights that the rows hold."""

    def scores(self, matrix: Any, offset: float) -> Blocks:
        inner = getattr(self.model, "hidden", 0) + 2 * getattr(self.model, "factors", 0)
        widest = max(self.data.outputs, inner, 1 if sp.issparse(matrix) else matrix.shape[1])
        for block in row_slices(matrix.shape[0], int(widest)):
            with np.errstate(all="ignore"):  # the weights of a diverged run may overflow
                own = _built_in_scores(self.model, self.parts, matrix[block], self.data.intercept)
            yield block, own + offset


class _Compiled(Scorer):
    def scores(self, matrix: Any, offset: float) -> Blocks:
        data, rows = self.data._replace(X=self._rows(matrix)), matrix.shape[0]
        self.data = self.data._replace(X=self._rows(matrix[:1]))  # `split` may ask for their form
        return compiled_scores(self.model, self.dtype, data, self.vector, rows, offset)

    def _rows(self, matrix: Any) -> Rows:
        """Like `prepare`, without its counts, which cost as much as the matrix is wide."""
        if not sp.issparse(matrix):
            return prepare(matrix, self.dtype).rows
        columns = matrix.indices[: matrix.nnz].astype(column_type(matrix.shape[1]))
        if self.encoder.kind == "ratings":
            return PairRows(np.zeros(0, self.dtype), columns)
        return SparseRows(matrix.data[: matrix.nnz].copy(), columns, matrix.indptr.astype(np.int64))


class _InPython(Scorer):
    model: BatchModel

    def scores(self, matrix: Any, offset: float) -> Blocks:
        w = self.vector.astype(self.dtype)
        form = RowForm(self.encoder.row_shape, self.encoder.integers)
        self.model.use_buffers(buffers_among(self.parts))
        for first in range(0, matrix.shape[0], EVALUATED_ROWS):
            block = slice(first, first + EVALUATED_ROWS)
            X = form.restore(matrix[block], self.dtype)
            yield block, python_scores(self.model, w, X, self.data.outputs)


def _built_in_scores(model: Model, parts: Mapping[str, Array], X: Any, intercept: bool) -> Array:
    if isinstance(model, Factorization):
        users, items = X.indices[0::2], X.indices[1::2]
        factors, biases = parts["weights"], parts["biases"]
        products = (factors[users].astype(float) * factors[items]).sum(1)
        return (products + biases[users] + biases[items])[:, None]
    weights = np.atleast_2d(parts["weights"])
    if sp.issparse(X):
        held, columns = np.unique(X.indices, return_inverse=True)
        X = sp.csr_array((X.data, columns, X.indptr), (X.shape[0], held.size))
        weights = weights[:, held]
    scores = X.astype(float) @ weights.T
    if isinstance(model, MLP):
        scores = np.maximum(scores + parts["hidden_bias"], 0) @ parts["output_weights"].T
    return scores + parts["intercept"] if intercept else scores
