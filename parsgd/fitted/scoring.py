"""The three ways in which a fitted model scores rows: from its parts, compiled, or in Python."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping
from typing import NamedTuple, Protocol

import numpy as np
import scipy.sparse as sp

from parsgd.data.encoders import Encoder
from parsgd.data.matrix import Matrix
from parsgd.kernels.compiler import Array
from parsgd.models import BatchModel, Data, Model
from parsgd.models.base import ScoreRows
from parsgd.models.batch_model import buffers_among
from parsgd.problem.compiled.risk import compiled_scores, row_slices
from parsgd.problem.parameters import assemble
from parsgd.problem.python.arrays import RowForm, python_scores
from parsgd.problem.python.calls import EVALUATED_ROWS

Blocks = Iterator[tuple[slice, Array]]
_PAIRS_AT_ONCE = 64


class Scorer(Protocol):
    def scores(self, matrix: Matrix, offset: float) -> Blocks:
        """The scores of encoded rows, a few rows at a time."""


def scorer_for(
    model: Model, parts: Mapping[str, Array], encoder: Encoder, data: Data, dtype: str
) -> Scorer:
    if (score_rows := model.scorer_of_parts(parts, data)) is not None:
        return _FromParts(score_rows, max(data.outputs, model.scratch_size(data)))
    if model.inputs == "pairs":
        return _OfPairs(model, parts)
    if isinstance(model, BatchModel):
        return _InPython(model, parts, encoder, data, dtype)
    return _Compiled(model, parts, encoder, data, dtype)


class _FromParts(NamedTuple):
    score_rows: ScoreRows
    numbers_per_row: int  # which the model needs on the way

    def scores(self, matrix: Matrix, offset: float) -> Blocks:
        widest = max(self.numbers_per_row, 1 if sp.issparse(matrix) else matrix.shape[1])
        for block in row_slices(matrix.shape[0], int(widest)):
            with np.errstate(all="ignore"):  # the weights of a diverged run may overflow
                own = self.score_rows(matrix[block])
            yield block, own + offset


class _OfPairs(NamedTuple):
    """A block's scores are the diagonal of those of its users by its items."""

    model: Model
    parts: Mapping[str, Array]

    def scores(self, matrix: Matrix, offset: float) -> Blocks:
        pairs = sp.csr_array(matrix).indices.reshape(-1, 2)
        for first in range(0, len(pairs), _PAIRS_AT_ONCE):
            block = slice(first, first + _PAIRS_AT_ONCE)
            with np.errstate(all="ignore"):
                own = self.model.scores_of_items(self.parts, *pairs[block].T).diagonal()
            yield block, own.astype(float)[:, None] + offset


@dataclasses.dataclass
class _FromVector:
    """Puts the parts together again, for the code that the model was trained with."""

    model: Model
    parts: Mapping[str, Array]
    encoder: Encoder
    data: Data
    dtype: str

    @functools.cached_property
    def vector(self) -> Array:
        w, place = np.zeros(self.model.size(self.data)), np.arange(self.data.features)
        return assemble(
            self.model, self.model.split(self.data, np.arange(w.size), place), self.parts, w
        )


class _Compiled(_FromVector):
    def scores(self, matrix: Matrix, offset: float) -> Blocks:
        data = self.data._replace(X=self.encoder.rows(matrix, self.dtype))
        # `split` may ask for the form of the rows.
        self.data = self.data._replace(X=self.encoder.rows(matrix[:1], self.dtype))
        return compiled_scores(self.model, self.dtype, data, self.vector, matrix.shape[0], offset)


class _InPython(_FromVector):
    model: BatchModel

    def scores(self, matrix: Matrix, offset: float) -> Blocks:
        w = self.vector.astype(self.dtype)
        form = RowForm(self.encoder.row_shape, self.encoder.integers)
        self.model.use_buffers(buffers_among(self.parts))
        for first in range(0, matrix.shape[0], EVALUATED_ROWS):
            block = slice(first, first + EVALUATED_ROWS)
            X = form.restore(matrix[block], self.dtype)
            yield block, python_scores(self.model, w, X, self.data.outputs)
